"""The session hooks, from spawn to exit, beside the baseline's answers hook."""

import json
import resource
from functools import partial

from benchmarks.harness import percentile, time_command
from support.dispatch_standin import HANG, Answer, DispatchStandin
from support.hub import Hub
from support.installed import SHIM
from support.sandbox import ROOT

MODES = ("open-asks", "dispatch-first", "answers")
TEXT = "After 14:00, please, and tell the on-call engineer first."


def run(bench):
    with bench.sandbox() as sandbox:
        dispatch = sandbox.keep(DispatchStandin())
        for session, count in (("small", 5), ("large", 200)):
            for number in range(count):
                dispatch.world.add_ask("OPS-1", f"Rotate key {number} today?", session=session)
                dispatch.world.write_to(session, TEXT)
        peers_list = {"answers": [{"id": "a", "author": "user", "text": TEXT}] * 5}
        dispatch.fail("GET", "^/sessions/", Answer(200, peers_list), always=True)
        sandbox.env.update(CLAUDE_PLUGIN_ROOT=str(ROOT), CLAUDE_ENV_FILE=str(sandbox.tmp / "env"))

        def timed(argv, token=dispatch.token, session="small"):
            """With no token, there are no settings at all."""
            settings = sandbox.tmp / f"envoy-{len(token or '')}.json"
            if token:
                section = {"serverUrl": dispatch.url, "token": token}
                settings.write_text(json.dumps({"dispatch": section}))
            event = json.dumps({"session_id": session, "hook_event_name": "SessionStart"})
            env = {"ENVOY_CONFIG_FILE": settings, "CLAUDE_PROJECT_DIR": sandbox.project}
            return partial(time_command, sandbox, argv, env=env, input=event)

        hook = {mode: [SHIM, "hook", mode] for mode in MODES}
        cases = {f"`{mode}`": timed(hook[mode]) for mode in MODES}
        Hub(sandbox)  # A session with no settings starts it.
        cases |= {f"`{mode}`, no settings": timed(hook[mode], None) for mode in MODES}
        for mode in ("open-asks", "answers"):
            cases[f"`{mode}`, 200 items"] = timed(hook[mode], session="large")
        slow_command = f"!sleep 0.2; echo {dispatch.token}"
        cases["`open-asks`, token from a 200 ms command"] = timed(hook["open-asks"], slow_command)
        peer = {"peer": timed(bench.baseline.command("answers-hook"))} if bench.baseline else {}
        times = bench.interleave(cases | peer, rounds=40)
        for label in cases:
            bench.row(label, "ms", times[label], times.get("peer"), at_most=2)

        def cpu_of(modes):
            (sandbox.tmp / "env").write_text("")  # As in a new session.
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            for mode in modes:
                cases[f"`{mode}`, no settings"]()
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)

        starts = {"session": partial(cpu_of, MODES), "subagent": partial(cpu_of, MODES[1:])}
        used = bench.interleave(starts, rounds=40)
        for start, limit in (("session", 20), ("subagent", 3)):
            label = f"CPU of these hooks at a {start}'s start, with nothing to say"
            bench.row(label, "ms", used[start], limit=limit)

        dispatch.fail("GET", "^/agents/", HANG, always=True)
        hung = bench.interleave({"hung": timed(hook["answers"])}, rounds=10, warm_up=False)
        label = "`answers`, Dispatch hanging, slowest run"
        bench.row(label, "ms", percentile(hung["hung"], 100), limit=900)
