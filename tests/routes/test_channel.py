"""The channel on the wire. Claude Code refuses channels offline, so a stand-in plays it."""

import os
import time

import pytest

from envoy_channel.hosts.claude_code.routes.channel import CHANNEL_SECONDS
from support.claude_standin import ALLOWLIST, CHANNEL_FLAG, ClaudeStandin
from support.sandbox import eventually
from support.server import Server, ToolFailed


@pytest.fixture
def claude(sandbox, post):
    standin = ClaudeStandin(sandbox, "one", *CHANNEL_FLAG, managed=ALLOWLIST).start()
    post.wait_for_session(route="channel")
    return standin


def framed(card):
    return f'<channel source="plugin:claude-envoy:envoy">\n{card["content"]}\n</channel>'


def test_a_write_is_confirmed_only_when_the_model_has_answered(claude, post):
    first = post.send("one", "first news")
    card = claude.server.wait_for("first news")
    assert card["meta"]["event_id"] == first
    claude.write("queue-operation", operation="enqueue", content=framed(card))
    second = post.send("one", "second news")
    later = claude.server.wait_for("second news")
    claude.write("user", message={"content": framed(card)})
    assert claude.hook("PostToolBatch") is None
    assert post.state(first) == "stored"
    claude.answer()
    post.wait_delivered(first)
    assert post.state(second) == "stored"
    claude.write("attachment", attachment={"type": "queued_command", "prompt": framed(later)})
    claude.answer()
    post.wait_delivered(second)
    assert len(claude.server.shown) == 2


def test_a_record_of_an_unknown_kind_is_evidence_all_the_same(claude, post):
    event = post.send("one", "some news")
    claude.write("channel-event", payload=claude.server.wait_for("some news"))
    claude.answer()
    post.wait_delivered(event)


def test_a_record_that_comes_as_the_wake_up_does_brings_no_repeat(claude, post):
    event = post.send("one", "some news")
    card = claude.server.wait_for("some news")
    eventually((claude.folder / "v1.wake").exists)
    assert claude.hook("UserPromptSubmit", prompt=framed(card)) is None
    assert claude.hook("UserPromptSubmit", prompt="<task-notification><envoy-wake>") is None
    claude.write("user", message={"content": framed(card)})
    claude.answer()
    post.wait_delivered(event)
    assert len(claude.server.shown) == 1
    assert claude.server.call("envoy_status")["route"] == "channel"


def test_a_silent_channel_is_given_up_for_hooks(claude, post):
    began = time.monotonic()
    events = [post.send("one", "first news")]
    claude.server.wait_for("first news")
    events.append(post.send("one", "second news"))
    context = claude.wake()
    assert time.monotonic() - began >= CHANNEL_SECONDS
    assert context.index("first news") < context.index("second news")
    claude.answer(context)
    post.wait_delivered(*events)
    assert len(claude.server.shown) == 1


@pytest.mark.parametrize(
    ("managed", "why"),
    [
        ({**ALLOWLIST, "channelsEnabled": False}, "channelsEnabled"),
        ({"allowedChannelPlugins": ["other@envoy"]}, "allowedChannelPlugins"),
    ],
)
def test_an_organisation_can_close_every_route(sandbox, post, managed, why):
    claude = ClaudeStandin(sandbox, "one", *CHANNEL_FLAG, managed=managed).start()
    assert why in post.wait_for_session(route="off", wakeable=False, capabilities=[])["note"]
    event = post.send("one", "unwanted news")
    eventually(lambda: claude.server.call("envoy_status")["pending"])
    assert claude.hook("UserPromptSubmit", prompt="hello") is None
    with pytest.raises(ToolFailed, match=why):
        claude.server.call("envoy_read")
    assert (claude.server.shown, post.state(event)) == ([], "stored")


def test_a_bare_configuration_uses_the_channel_if_it_may_be_loaded_and_trusts_no_write(
    sandbox, post
):
    unknown = Server(
        sandbox, "unknown", env={"ENVOY_CHANNEL_LOADED": None, "CLAUDE_PID": os.getppid()}
    ).ready()
    event = post.send("unknown", "written news")
    assert unknown.wait_for("written news")
    assert post.hub.receipt(event, wait=1)["state"] == "stored"

    unloaded = ClaudeStandin(sandbox, "unloaded", env={"CLAUDE_PLUGIN_ROOT": None}).server.ready()
    event = post.send("unloaded", "pending news")
    eventually(lambda: unloaded.call("envoy_status")["pending"])
    assert (unloaded.shown, post.state(event)) == ([], "stored")
    assert post.wait_for_session(session_id="unloaded", wakeable=False)["capabilities"] == []
