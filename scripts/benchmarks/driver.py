"""What `claude-envoy run` adds to bare `claude -p`: the real Claude Code, a stand-in model."""

from benchmarks.harness import time_command
from support.driving import Workspace, bash, write
from support.installed import SHIM
from support.model_standin import Text

LIMIT_MS = 1000


def run(bench):
    with bench.sandbox() as sandbox:
        workspace = Workspace(sandbox)
        workspace.model.on("short task", bash("date +%s%N > stamp"), Text("done"))
        steps = [step for n in range(50) for step in (write(f"f{n}"), bash(f"seq 5000; rm f{n}"))]
        workspace.model.on("long task", *steps, Text("done"))
        hub = workspace.hub

        def compare(label, brief, *, ours=(), bare=(), before=None, rounds=20, limit=LIMIT_MS):
            claude = [workspace.claude.path, "-p", brief, "--allowedTools=Bash,Write", *bare]

            def time_ours():
                if before:
                    before()
                return time_command(sandbox, [SHIM, "run", *ours, brief])

            cases = {"ours": time_ours, "bare": lambda: time_command(sandbox, claude)}
            times = bench.interleave(cases, rounds=rounds)
            added = [a - b for a, b in zip(times["ours"], times["bare"], strict=True)]
            bench.row(f"{label}: bare `claude -p`", "ms", times["bare"])
            bench.row(f"{label}: added by `run`", "ms", added, limit=limit)

        compare("Short task", "short task")
        compare("Short task that starts the hub", "short task", before=hub.stop, rounds=10)
        hub.start()
        compare("Task of 100 steps", "long task", rounds=5, limit=None)
        # Bare `claude -p` has no sandbox, so the rows above also count the time that it takes.
        unconfined = ["--approve=all"]
        compare("Short task, no sandbox", "short task", ours=unconfined, rounds=10)
        compare("100 steps, no sandbox", "long task", ours=unconfined, rounds=5, limit=None)
        compare("Toolless job", "a title", ours=["--toolless"], bare=["--tools="])
