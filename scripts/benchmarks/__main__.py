"""Runs benchmark suites and prints a Markdown table for each."""

import argparse
import importlib
import json
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Baseline, Bench


def suites():
    sources = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    return [path.stem for path in sources if "\ndef run(bench" in path.read_text()]


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites())}; all by default")
    parser.add_argument("--baseline", metavar="DIR", help="the Bun project to compare with")
    parser.add_argument("--quick", action="store_true", help="few rounds: to try a suite out")
    parser.add_argument("--json", metavar="FILE", help="also write the rows to this file")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites()):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")

    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f}"
    )
    results = {}
    with tempfile.TemporaryDirectory(prefix="envoy-bench-") as scratch:
        baseline = Baseline(options.baseline, scratch) if options.baseline else None
        for name in options.suites or suites():
            print(f"Running {name}", file=sys.stderr)
            bench = Bench(baseline, quick=options.quick)
            began = time.monotonic()
            importlib.import_module(f"benchmarks.{name}").run(bench)
            print(f"\n## {name} ({time.monotonic() - began:.0f} s)\n\n{bench.table()}", flush=True)
            results[name] = [row._asdict() for row in bench.rows]
            if options.json:  # After each suite, so that a later failure loses nothing.
                Path(options.json).write_text(json.dumps(results, indent=2) + "\n")


main()
