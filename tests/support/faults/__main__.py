import argparse
import sys
import time

from support.faults.run import KINDS, Run
from support.sandbox import Sandbox

parser = argparse.ArgumentParser("scripts/faults", description="Exits 1 if the promise is broken.")
parser.add_argument("--messages", type=int, default=100_000)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--only", nargs="+", choices=KINDS, help="use just these kinds, in turn")
options = parser.parse_args()

with Sandbox() as sandbox:
    began, run = time.monotonic(), Run(sandbox, options.seed)
    plan = (options.only or []) * options.faults or run.plan(options.faults)
    try:
        for number, kind in enumerate(plan[: options.faults], 1):
            print(f"{time.monotonic() - began:6.1f} s  {number:3}  {kind}", flush=True)
            run.strike(kind, max(options.messages // options.faults, 4))
    except AssertionError:
        print(run.logs())
        raise
    verdict = run.settle()
    print(*(f"{name.replace('_', ' ')}: {n}" for name, n in verdict._asdict().items()), sep="\n")
    print(
        f"faults: {run.faults.total()}", *(f"  {k}: {n}" for k, n in run.faults.items()), sep="\n"
    )
    print(f"longest time on a frozen path: {run.longest_freeze:.1f} s")
    if not verdict.kept_the_promise:
        sys.exit(run.logs())
