"""Delivery with no channel: how soon the real Claude Code wakes, and what its hooks cost."""

import itertools
import json
import statistics
import time

from benchmarks.harness import percentile, time_command
from support.claude import Claude
from support.installed import SHIM
from support.model_standin import Call
from support.post import Post
from support.sandbox import ROOT, eventually

HOOK = str(ROOT / "hooks" / "envoy-hook.sh")


def run(bench):
    with bench.sandbox() as sandbox:
        claude, post = Claude(sandbox), Post(sandbox)
        terminal = claude.open()
        session = post.wait_for_session(route="mod")["session_id"]
        wakes(bench, sandbox, claude, post, session)
        clears(bench, post, terminal)
        hooks(bench, sandbox, {"CLAUDE_PLUGIN_DATA": claude.data, "CLAUDE_PID": terminal.pid})
    print_mode(bench)
    tool_calls(bench)


def wakes(bench, sandbox, claude, post, session):
    def timed(send):
        text = f"news {time.time_ns()}"
        post.wait_for_session(activity="idle", pending=0)
        time.sleep(0.8)
        began = time.time()
        send(text)
        elapsed = (claude.model.wait_for(text).time - began) * 1000
        eventually(lambda: not post.sessions()[session]["pending"])
        return elapsed

    times = bench.interleave(
        {
            "Send over HTTP": lambda: timed(lambda text: post.send(session, text)),
            "`claude-envoy send`": lambda: timed(
                lambda text: time_command(sandbox, [SHIM, "send", session, text])
            ),
        },
        rounds=15,
    )
    for name, samples in times.items():
        bench.row(f"{name} to an idle session's model request, p50", "ms", samples, limit=300)
        bench.row(f"{name} to an idle session's model request, p95", "ms", percentile(samples, 95))


def clears(bench, post, terminal):
    def timed():
        before = post.sessions().keys()
        terminal.type("/clear")
        began = time.time()
        terminal.press("Enter")
        [row] = eventually(lambda: [r for k, r in post.sessions().items() if k not in before])
        time.sleep(0.3)
        return row["updated_at"] - began * 1000

    times = bench.interleave({"clear": timed}, rounds=10)["clear"]
    bench.row("`/clear` to the new id's registration", "ms", times, limit=250)


def hooks(bench, sandbox, env):
    def event(**fields):
        return json.dumps({"session_id": "s", "hook_event_name": "UserPromptSubmit", **fields})

    for size, length in (("short", 100), ("100 kB", 100_000)):
        prompt = event(prompt="word " * (length // 5), session_title="Review")
        commands = {"ours": [HOOK, "prompt"]}
        if bench.baseline:
            commands["peer"] = bench.baseline.command("title-hook")
        times = bench.interleave(
            {
                name: lambda argv=argv, text=prompt: time_command(
                    sandbox, argv, env=env, input=text
                )
                for name, argv in commands.items()
            },
            rounds=100,
        )
        bench.row(f"Hook on a {size} prompt", "ms", times["ours"], times.get("peer"), at_most=0.5)
    times = [
        time_command(sandbox, [HOOK, "tools"], env=env, input=event())
        for _ in range(bench.scaled(100))
    ]
    bench.row("Hook after a tool call", "ms", times)


def print_mode(bench):
    with bench.sandbox() as sandbox:
        claude, _ = Claude(sandbox), Post(sandbox)
        plain = [str(claude.path), "--permission-mode", "default", "-p", "hello"]
        times = bench.interleave(
            {
                "with": lambda: time_command(sandbox, claude.argv("-p", "hello")),
                "without": lambda: time_command(sandbox, plain),
            },
            rounds=10,
        )
    added = statistics.median(times["with"]) - statistics.median(times["without"])
    label = "Added to a run of `claude -p`, by starting the server, the hooks and the mod"
    bench.row(label, "ms", added, limit=150)


def tool_calls(bench):
    """The time between the model's requests, in sessions with the plugin and without."""

    def median_gap(plugin):
        with bench.sandbox() as sandbox:
            claude = Claude(sandbox, plugin=plugin)
            for number in range(80):
                (sandbox.project / str(number)).write_text("text")
            reads = [Call("Read", {"file_path": str(f)}) for f in sandbox.project.iterdir()]
            # The first answer waits until the server and its hub have finished starting.
            claude.model.on("read them", Call("Read", reads[0].input, delay=3), *reads[1:])
            claude.print("read them")
            times = [request.time for request in claude.turns()[1:]]
        return statistics.median(1000 * (b - a) for a, b in itertools.pairwise(times))

    gaps = bench.interleave(
        {"with": lambda: median_gap(ROOT), "without": lambda: median_gap(None)},
        rounds=5,
        warm_up=False,
    )
    # The difference is smaller than what other work on the machine adds, so take the calmest runs.
    added = min(gaps["with"]) - min(gaps["without"])
    bench.row("Added to each tool call in Claude Code", "ms", added)
