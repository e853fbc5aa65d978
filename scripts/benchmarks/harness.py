"""What a suite measures with.

A suite is a module of this package with a function `run`, which is given a `Bench`. It times its
cases with `interleave` and reports each with `row`; `hooks.py` is a short example.
"""

import random
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from support import installed
from support.sandbox import Sandbox


class Baseline:
    """The peer: a Bun stand-in for the TypeScript plugin's cost, built in a scratch copy."""

    def __init__(self, source, scratch):
        self.folder = Path(shutil.copytree(source, Path(scratch) / "baseline", symlinks=True))
        self.bun = self.folder / "node_modules" / ".bin" / "bun"
        steps = [] if self.bun.exists() else [["install", "--no-audit", "--no-fund"]]
        subprocess.run(["chmod", "-R", "u+w", self.folder], check=True)
        for step in [*steps, ["run", "build"]]:
            subprocess.run(
                ["npm", "--silent", *step], cwd=self.folder, stdout=sys.stderr, check=True
            )

    def command(self, name):
        """`name` is `server`, `title-hook` or `answers-hook`."""
        return [str(self.bun.resolve()), str(self.folder / "dist" / f"{name}.js")]


class Row(NamedTuple):
    label: str
    unit: str
    ours: float
    peer: float | None
    ratio: float | None
    target: str
    met: bool | None


class Bench:
    def __init__(self, baseline, *, quick):
        self.baseline = baseline
        """None without --baseline."""
        self.quick = quick
        self.rows = []
        self._random = random.Random(0)

    def sandbox(self):
        """A scratch machine on which the shims in `bin/` run as they do after `setup`."""
        sandbox = Sandbox()
        installed.set_up(sandbox)
        return sandbox

    def scaled(self, count):
        """A tenth of `count` under --quick."""
        return max(1, count // 10) if self.quick else count

    def interleave(self, cases, *, rounds, warm_up=True):
        """Each case's results. Every round runs them all in a new order, so noise is shared."""
        results = {name: [] for name in cases}
        for number in range(-int(warm_up), self.scaled(rounds)):
            for name in self._random.sample(list(cases), len(cases)):
                result = cases[name]()
                if number >= 0:
                    results[name].append(result)
        return results

    def row(
        self, label, unit, ours, peer=None, *, at_most=None, at_least=None, limit=None, floor=None
    ):
        """A figure is a number, or samples whose median is taken.

        `at_most` and `at_least` bound ours / peer; `limit` and `floor` bound our own figure.
        """
        ours, peer = (statistics.median(x) if isinstance(x, list) else x for x in (ours, peer))
        ratio = ours / peer if peer else None
        target, met = "", None
        if limit is not None:
            target, met = f"≤ {limit:g} {unit}", ours <= limit
        elif floor is not None:
            target, met = f"≥ {floor:g} {unit}", ours >= floor
        elif at_most is not None:
            target, met = f"≤ {at_most:g}x", ratio and ratio <= at_most
        elif at_least is not None:
            target, met = f"≥ {at_least:g}x", ratio and ratio >= at_least
        self.rows.append(Row(label, unit, ours, peer, ratio, target, met))

    def table(self):
        lines = [["Measure", "Ours", "Baseline", "Ours / baseline", "Target"], ["---"] * 5]
        for row in self.rows:
            figures = [_figure(row.ours), _figure(row.peer), _figure(row.ratio, "x")]
            verdict = {True: ", met", False: ", missed"}.get(row.met, "")
            lines.append([f"{row.label} ({row.unit})", *figures, row.target + verdict])
        used = [any(line[column] for line in lines[2:]) for column in range(5)]
        return "\n".join(
            "| " + " | ".join(cell for cell, keep in zip(line, used, strict=True) if keep) + " |"
            for line in lines
        )


def time_call(call, *arguments, **options):
    """Milliseconds."""
    began = time.perf_counter()
    call(*arguments, **options)
    return (time.perf_counter() - began) * 1000


def time_command(sandbox, argv, *, env=None, input=""):
    """Milliseconds from spawn to exit, which must be a success."""
    options = {"env": sandbox.environment(env), "cwd": sandbox.project, "capture_output": True}
    began = time.perf_counter()
    # No timeout: with one, `subprocess` polls for the exit and so rounds the time up.
    done = subprocess.run(argv, input=input.encode(), check=False, **options)
    elapsed = (time.perf_counter() - began) * 1000
    assert done.returncode == 0, f"{argv} failed: {done.stderr.decode()}"
    return elapsed


def percentile(samples, percent):
    ordered = sorted(samples)
    return ordered[min(len(ordered) - 1, len(ordered) * percent // 100)]


def _figure(value, suffix=""):
    if value is None:
        return ""
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}") + suffix
