"""`dispatch`, from spawn to exit, against the stand-in Dispatch.

The baseline has no command, so its answers hook stands for one: settings, one request, output. For
the large cases it is given as much to parse and print. Large answers are encoded beforehand, which
keeps the stand-in's own time out of the figures.
"""

import json

from benchmarks.harness import time_command
from support.dispatch_standin import Answer, DispatchStandin
from support.sandbox import ROOT

DISPATCH = ROOT / "bin" / "dispatch"
SESSION = "bench"
CEILING = 2.5
ISSUES = 10_000
PARAGRAPH = "The staging key — and production's after it — rotates every 90 days. " * 3 + "\n\n"


def run(bench):
    with bench.sandbox() as sandbox:
        dispatch = sandbox.keep(DispatchStandin())
        settings = sandbox.home / "envoy.json"
        server = {"serverUrl": dispatch.url, "token": dispatch.token}
        settings.write_text(json.dumps({"dispatch": server}))
        sandbox.env.update(
            DISPATCH_HOST="claude", CLAUDE_CODE_SESSION_ID=SESSION, ENVOY_CONFIG_FILE=str(settings)
        )

        def compare(calls, peer_rows, rounds, at_most=None):
            cases = {
                label: lambda words=words: time_command(sandbox, [DISPATCH, *words])
                for label, words in calls.items()
            }
            if bench.baseline:
                serve(dispatch, f"/sessions/{SESSION}/answers$", {"answers": peer_rows})
                hook = bench.baseline.command("answers-hook")
                event = json.dumps({"session_id": SESSION, "hook_event_name": "SessionStart"})
                cases["peer"] = lambda: time_command(sandbox, hook, input=event)
            times = bench.interleave(cases, rounds=rounds)
            for label in calls:
                bench.row(label, "ms", times[label], times.get("peer"), at_most=at_most)
            dispatch.heal()

        compare(*small_calls(dispatch), rounds=40, at_most=CEILING)
        compare(*many_issues(dispatch), rounds=15)
        compare(*large_document(dispatch, sandbox), rounds=15)


def serve(dispatch, path, body):
    dispatch.fail("GET", path, Answer(200, json.dumps(body).encode()), always=True)


def peer_row(text):
    return {"id": "1", "author": "user@example.com", "text": text}


def small_calls(dispatch):
    world = dispatch.world
    for _ in range(3):
        ask = world.add_ask("OPS-1", "Rotate the staging key today?", session=SESSION)
        world.answer(ask["id"], "Today", text="After 14:00, please.")
    busy = world.add_issue("OPS", "Somewhere to post", status="todo")["key"]
    calls = {
        "dispatch answers": ["answers"],
        "dispatch message, a write": ["message", "--issue", busy, "--body", "Staging is done."],
        "dispatch read of an issue, six requests": ["read", "--issue", "OPS-1"],
    }
    return calls, [peer_row("After 14:00, please.")] * 3


def many_issues(dispatch):
    issue = dispatch.world.issues["OPS-1"] | {"open_asks": 1, "priority": 2}
    rows = [
        issue | {"key": f"OPS-{number}", "title": f"Rotate the key of service {number}"}
        for number in range(ISSUES)
    ]
    serve(dispatch, "/issues$", rows)
    calls = {f"dispatch issues, {ISSUES:,} rows": ["issues", "--project", "OPS", "--all"]}
    return calls, [row | peer_row(row["title"]) for row in rows]


def large_document(dispatch, sandbox):
    markdown = PARAGRAPH * ((1 << 20) // len(PARAGRAPH.encode()))
    document = dispatch.world.store("OPS-1", "large.md", markdown)
    serve(dispatch, "/text$", {"markdown": markdown, "version": 1, "token": "sha256:0"})
    stored = Answer(201, {"artifact": document, "version": document["versions"][0]})
    dispatch.fail("POST", "/artifacts$", stored, always=True)
    (sandbox.project / "large.md").write_text(markdown)
    issue = ["--issue", "OPS-1"]
    calls = {
        "dispatch doc-read, 1 MiB": ["doc-read", *issue, "--artifact", "large.md"],
        "dispatch artifact, 1 MiB": [
            "artifact",
            *issue,
            "--name",
            "large.md",
            "--path",
            "large.md",
        ],
    }
    return calls, [peer_row(markdown)]
