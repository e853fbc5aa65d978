import json

from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.launcher.installing import HOLD_SECONDS, interim_reply
from envoy_channel.launcher.stdio import LauncherStdio
from envoy_channel.protocol.handshake import Handshake
from support.sandbox import ENTRY

CATALOG = ENTRY.parent / "mcp_server" / "catalog.json"


def answer(message, *, waited=0.0, failure=None, patient=False):
    line = message if isinstance(message, bytes) else json.dumps(message).encode()
    reply = interim_reply(line, waited=waited, failure=failure, patient=patient)
    return json.loads(reply) if reply else reply


def call(name):
    return {"id": 7, "method": "tools/call", "params": {"name": name}}


def test_a_tool_call_waits_for_the_install_and_then_is_told_of_it():
    assert answer(call("envoy_send"), waited=HOLD_SECONDS - 1) is None
    result = answer(call("envoy_send"), waited=HOLD_SECONDS)["result"]
    assert result["isError"]
    assert "still installing" in result["content"][0]["text"]


def test_in_a_pane_every_call_waits_until_the_install_fails():
    assert answer(call("envoy_send"), waited=3600, patient=True) is None
    assert answer(call("envoy_send"), failure="no disk", patient=True)["result"]["isError"]


def test_a_cancellation_is_kept_for_as_long_as_its_call():
    cancel = {"method": "notifications/cancelled", "params": {"requestId": 7}}
    assert answer(cancel) is None
    assert answer(cancel, failure="no disk") == b""


def test_other_requests_are_refused_at_once():
    assert answer({"id": 1, "method": "resources/list"})["error"]["code"] == -32601


_values = st.recursive(
    st.none() | st.integers() | st.sampled_from(["tools/call", "envoy_send"]),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(st.sampled_from(["id", "method", "params", "name"]), inner)
    ),
    max_leaves=8,
)


@given(st.binary() | _values)
def test_after_a_failure_nothing_is_kept_and_only_requests_are_answered(message):
    reply = answer(message, failure="no disk")
    if isinstance(message, dict) and {"id", "method"} <= message.keys():
        assert reply["id"] == message["id"]
    else:
        assert reply == b""


def test_another_client_keeps_its_own_tools_across_the_exec_after_an_install(monkeypatch):
    monkeypatch.delenv("ENVOY_CHANNEL_LOADED", raising=False)
    before, after = (LauncherStdio(Handshake(CATALOG)) for _ in range(2))
    hello = {"id": 0, "method": "initialize", "params": {"clientInfo": {"name": "opencode"}}}
    before.handshake.answer(hello)
    after.restore(before.save())
    assert b"envoy_name" in after.handshake.answer({"id": 1, "method": "tools/list"})
