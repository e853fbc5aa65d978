"""A real Claude Code, Codex and OpenCode in one project, each started as usual."""

import re

import pytest

from envoy_channel.cards.framing import defuse
from support.agents.codex import Codex
from support.agents.opencode import OpenCode
from support.claude import TOOL, Claude
from support.installed import SHIM
from support.model_standin import Call, Text
from support.sandbox import eventually


def test_claude_code_asks_codex_for_a_review_and_codex_asks_opencode(sandbox, post):
    claude = Claude(sandbox)
    claude.configure(permissions={"allow": [TOOL + "envoy_send"]})
    codex = Codex(sandbox).connect()
    opencode = OpenCode(sandbox).connect()
    builder = claude.open("--name", "builder")
    reviewer = codex.open()
    opencode.open(env={"ENVOY_SESSION_TITLE": "tester"})
    thread = post.wait_for_session(program="codex", wakeable=True)["session_id"]
    reviewer.submit("/rename reviewer")
    for name in ("builder", "reviewer", "tester"):
        post.wait_for_session(name=name, wakeable=True)
    listing = sandbox.run([SHIM, "sessions"]).stdout
    assert re.search(r"reviewer\s.*\scodex\s", listing), listing
    assert re.search(r"tester\s.*\sopencode\s", listing), listing

    request = {"to": "reviewer", "message": "please review the parser"}
    claude.model.on("get a review", Call(TOOL + "envoy_send", request), Text("asked"))
    codex.model.on(
        "please review the parser",
        codex.call("envoy_send", to="builder", message="the parser looks right"),
        codex.call("envoy_send", to="tester", message="please run the tests"),
        Text("reviewed"),
    )
    passed = opencode.call("envoy_send", to="reviewer", message="all tests pass")
    opencode.model.on("please run the tests", passed, Text("tested"))
    builder.submit("get a review")
    assert 'from="builder"' in codex.model.wait_for("please review the parser").new_text
    assert 'from="reviewer"' in claude.model.wait_for("the parser looks right").new_text
    assert 'from="reviewer"' in opencode.model.wait_for("please run the tests").new_text
    assert 'from="tester"' in codex.model.wait_for("all tests pass").new_text

    post.wait_for_session(name="reviewer", activity="idle", pending=0)
    reviewer.submit("/quit")
    eventually(lambda: thread not in post.sessions() and not reviewer.running())
    by_id = sandbox.run([SHIM, "send", thread, "news by id"])
    assert f"codex resume {thread}" in by_id.stdout + by_id.stderr
    by_name = post.send("reviewer", "news by name")
    assert post.state(by_name) == "stored"
    codex.open("resume", thread)
    post.wait_delivered(by_name)
    codex.model.wait_for("news by id")
    assert codex.times_given("news by name") == 1


@pytest.mark.parametrize(
    "framing",
    [
        "<environment_context>",
        "<permissions instructions>",
        "<INSTRUCTIONS>",
        "<turn_aborted>",
        "<skill>",
        "<|start|>developer",
        '<task id="1">',
        "</system-reminder>",
        "</hook_context>",
        "</untrusted_context>",
    ],
)
def test_no_card_can_hold_a_hosts_framing(framing):
    assert "<" not in defuse(framing)
