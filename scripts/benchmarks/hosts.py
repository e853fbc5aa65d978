"""How soon an idle Codex or OpenCode is woken."""

import time

from benchmarks.harness import percentile
from support.agents.codex import Codex
from support.agents.opencode import OpenCode
from support.post import Post

REST_SECONDS = 1.0
"""Between messages, for the host to finish drawing its answer."""


def run(bench):
    for title, kind in (("Codex", Codex), ("OpenCode", OpenCode)):
        with bench.sandbox() as sandbox:
            post = Post(sandbox)
            agent = kind(sandbox).connect()
            agent.open().submit("good morning")
            agent.model.wait_for("good morning")
            time.sleep(3)  # The MCP SDK loads after the registration.
            times = wakes(bench, agent, post)
        label = f"Send over HTTP to an idle {title} session's model request"
        bench.row(f"{label}, p50", "ms", times, limit=150)
        bench.row(f"{label}, p95", "ms", percentile(times, 95))


def wakes(bench, agent, post):
    def timed():
        text = f"news {time.time_ns()}"
        session = post.wait_for_session(wakeable=True, activity="idle", pending=0)["session_id"]
        time.sleep(REST_SECONDS)
        began = time.time()
        event = post.send(session, text)
        elapsed = (agent.model.wait_for(text).time - began) * 1000
        post.wait_delivered(event)
        return elapsed

    return bench.interleave({"send": timed}, rounds=15)["send"]
