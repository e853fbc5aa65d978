import argparse
import sys
import time

from support.faults.channel_run import ChannelRun
from support.faults.claude_run import ROUTES, ClaudeRun
from support.faults.scripted_run import ScriptedRun
from support.sandbox import Sandbox

RUNS = {
    "channel": (ChannelRun, 100_000, 200),
    "scripted": (ScriptedRun, 20_000, 100),
    "claude": (ClaudeRun, 600, 75),
}
"""Each run, with its number of messages and of faults."""

parser = argparse.ArgumentParser("scripts/faults", description="Exits 1 if the promise is broken.")
parser.add_argument("run", nargs="?", choices=RUNS, default="channel")
parser.add_argument("--messages", type=int)
parser.add_argument("--faults", type=int)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--only", nargs="+", metavar="KIND", help="use just these faults, in turn")
parser.add_argument("--routes", nargs="+", choices=ROUTES, help="for `claude`; default: all")
options = parser.parse_args()

make_run, messages, faults = RUNS[options.run]
messages = options.messages or messages
faults = options.faults or faults
if not set(options.only or ()) <= set(make_run.KINDS):
    parser.error(f"the faults of this run are {', '.join(make_run.KINDS)}")
if options.routes and make_run is not ClaudeRun:
    parser.error("only the `claude` run has a choice of routes")

with Sandbox() as sandbox:
    began = time.monotonic()
    run = make_run(sandbox, options.seed, *filter(None, [options.routes]))
    plan = (options.only or []) * faults or run.plan(faults)
    try:
        for number, kind in enumerate(plan[:faults], 1):
            print(f"{time.monotonic() - began:6.1f} s  {number:3}  {kind}", flush=True)
            run.strike(kind, max(messages // faults, 4))
        verdict = run.settle()
    except (AssertionError, TimeoutError):
        print(run.logs())
        raise
    print(*(f"{name.replace('_', ' ')}: {n}" for name, n in verdict._asdict().items()), sep="\n")
    print(f"faults: {run.faults.total()}")
    print(*(f"  {kind}: {count}" for kind, count in run.faults.items()), sep="\n")
    if make_run is ChannelRun:
        print(f"longest time on a frozen path: {run.longest_freeze:.1f} s")
    print(f"seconds: {time.monotonic() - began:.0f}")
    if not verdict.kept_the_promise:
        sys.exit(run.logs())
