"""Each MCP tool and each command, on a local hub: with little in it, and then with a lot."""

import contextlib
import itertools
import os
import pty
import subprocess
import time
import uuid

from benchmarks.harness import time_call, time_command
from envoy_channel.net import blocking, local_hub
from envoy_channel.protocol.hub_api import HubApi
from support.hub import Hub
from support.installed import SHIM
from support.post import Post
from support.sandbox import ROOT
from support.server import Server

SIZES = {"small": (80, 1, 0), "large": (200_000, 100, 500)}
"""Characters in a message, topics in a call, and other sessions on the hub."""
THINKING_SECONDS = 1
"""A quick model, between being given a message and answering it."""
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def run(bench):
    with bench.sandbox() as sandbox:
        ours, theirs = (
            Server(sandbox, str(uuid.uuid4()), argv=[SHIM, "server"], env=title).ready()
            for title in ({"ENVOY_SESSION_TITLE": "ours"}, {"ENVOY_SESSION_TITLE": "theirs"})
        )
        for size, (characters, topics, sessions) in SIZES.items():
            register(sandbox, sessions)
            text = ("The build is green.\n" * characters)[:characters]
            calls = bench.interleave(tools(ours, theirs, text, topics), rounds=30)
            commands = bench.interleave(cli(sandbox, theirs, text), rounds=10)
            for name, times in (calls | commands).items():
                bench.row(f"{name}, {size}", "ms", times)

        first_calls(bench, sandbox)
        once = {
            "claude-envoy --help": lambda: time_command(sandbox, [SHIM, "--help"]),
            "claude-envoy setup, nothing to do": lambda: time_command(sandbox, [SHIM, "setup"]),
            "claude-envoy doctor": lambda: time_command(sandbox, [SHIM, "doctor"]),
            "claude-envoy demo": lambda: time_command(sandbox, [SHIM, "demo"]),
        }
        for name, times in bench.interleave(once, rounds=3, warm_up=False).items():
            bench.row(name, "ms", times)


def first_calls(bench, sandbox):
    """A server loads the MCP SDK at its first mail or its first call, whichever comes first."""
    post = Post(sandbox)

    def first_send(*, is_reply):
        server = Server(sandbox, str(uuid.uuid4()), argv=[SHIM, "server"])
        post.wait_for_session(session_id=server.id)
        if is_reply:
            post.send(server.id, "a question")
            server.wait_for("a question")
        time.sleep(THINKING_SECONDS)
        took = time_call(server.call, "envoy_send", to="theirs", message="an answer")
        server.stop()
        return took

    cases = {
        "envoy_send, in reply to a session's first mail": lambda: first_send(is_reply=True),
        "envoy_send, as a session's first use of Envoy": lambda: first_send(is_reply=False),
    }
    for name, times in bench.interleave(cases, rounds=4, warm_up=False).items():
        bench.row(name, "ms", times)


def register(sandbox, count):
    hub = local_hub.ensure(sandbox.env)
    for number in range(count):
        session = {"session_id": f"other-{number}", "title": f"Other {number}", "dir": "/srv/app"}
        blocking.run(HubApi(hub.url, hub.token).register({**session, "self_subscribed": True}))


def tools(ours, theirs, text, count):
    numbers = itertools.count()
    sent = ours.call("envoy_send", session_id=theirs.id, message=text)["event_id"]
    ours.call("envoy_role_set", role="builder")

    def timed(tool, server=ours, **arguments):
        return lambda: time_call(server.call, tool, **arguments)

    def following(measured, family="github.acme.app.pr"):
        topics = [f"notifications.{family}.{next(numbers)}.>" for _ in range(count)]
        return {
            tool: timed(tool, topics=topics)() for tool in ("envoy_subscribe", "envoy_unsubscribe")
        }[measured]

    return {
        "envoy_send": timed("envoy_send", session_id=theirs.id, message=text),
        "envoy_publish": timed("envoy_publish", topic="notifications.team.ci", message=text),
        "envoy_subscribe": lambda: following("envoy_subscribe"),
        "envoy_subscribe, not to GitHub": lambda: following("envoy_subscribe", "team.builds"),
        "envoy_unsubscribe": lambda: following("envoy_unsubscribe"),
        "envoy_role_set": timed("envoy_role_set", role="builder"),
        "envoy_role_get": timed("envoy_role_get", role="builder"),
        "envoy_ask": timed("envoy_ask", question=text[:2000]),
        "envoy_status": timed("envoy_status", event_id=sent),
        **{name: timed(name, theirs) for name in ("envoy_inbox", "envoy_read")},
        **{name: timed(name) for name in ("envoy_list", "envoy_sessions", "envoy_whoami")},
    }


def cli(sandbox, theirs, text):
    def timed(*argv, input=""):
        return lambda: time_command(sandbox, argv, input=input)

    def ask_and_answer():
        question = f"question {uuid.uuid4()}"
        asking = sandbox.start([SHIM, "send", "theirs", question, "--reply"], **QUIET)
        asked = theirs.wait_for(question)["meta"]["event_id"]
        hub.send("person", text, in_reply_to=asked, source_session=theirs.id)
        assert asking.wait() == 0

    def cancel():
        return time_command(sandbox, [SHIM, "cancel", hub.send("closed", text)["event_id"]])

    hub = Hub(sandbox)
    hub.register("closed")
    hub.delete("/v1/sessions/closed")

    return {
        "claude-envoy send, by id": timed(SHIM, "send", theirs.id, input=text),
        "claude-envoy send, by name": timed(SHIM, "send", "theirs", input=text),
        "claude-envoy send --wait": timed(SHIM, "send", "--wait", theirs.id, input=text),
        "claude-envoy send, to two": timed(SHIM, "send", "ours,theirs", input=text),
        "claude-envoy send --reply": lambda: time_call(ask_and_answer),
        "claude-envoy wait": timed(SHIM, "wait", "theirs"),
        "claude-envoy cancel": cancel,
        "claude-envoy publish": timed(SHIM, "publish", "team.ci", input=text),
        "claude-envoy sessions": timed(SHIM, "sessions"),
        "claude-envoy sessions, at a terminal": lambda: at_terminal(sandbox, "sessions"),
        "claude-envoy asks": timed(SHIM, "asks"),
        "claude-envoy hub status": timed(SHIM, "hub", "status"),
        # One argument holds at most 128 KiB.
        "envoy-send": timed(ROOT / "bin" / "envoy-send", theirs.id, text[:100_000]),
    }


def at_terminal(sandbox, *arguments):
    def show():
        screen, terminal = pty.openpty()
        process = sandbox.start([SHIM, *arguments], stdout=terminal)
        os.close(terminal)
        with open(screen, "rb") as output, contextlib.suppress(OSError):  # How Linux says "closed".
            output.read()
        assert process.wait() == 0

    return time_call(show)
