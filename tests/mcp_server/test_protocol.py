"""The server as an MCP peer, and its tools, through real stdio."""

import json
import subprocess
import sys

import pytest

from support.dispatch_standin import DispatchStandin
from support.sandbox import eventually
from support.server import CLIENT, Server, ToolFailed

PR = "notifications.github.acme.app.pr.7"


@pytest.fixture
def server(sandbox, legion_listener):
    return Server(sandbox, "s", env={**legion_listener.env, "ENVOY_MACHINE_ID": "box"})


def configure(sandbox, text):
    (sandbox.folder("home/.config/legion") / "envoy.json").write_text(text)


def test_it_settles_on_a_revision_with_channels(server):
    assert server.request("server/discover")["error"]["code"] == -32601
    newer = server.request("initialize", {**CLIENT, "protocolVersion": "2026-07-28"})["result"]
    assert newer["protocolVersion"] == server.hello["protocolVersion"] == "2025-11-25"
    assert server.hello["capabilities"] == {"tools": {}, "experimental": {"claude/channel": {}}}
    tools = server.request("tools/list")["result"]["tools"]
    assert [tool["name"].removeprefix("envoy_") for tool in tools] == [
        "subscribe",
        "unsubscribe",
        "list",
        "inbox",
        "send",
        "publish",
        "role_set",
        "role_get",
        "whoami",
        "sessions",
        "slack_post",
        "read",
        "status",
        "ask",
        "log",
    ]


def test_bad_lines_and_calls_get_errors_and_the_server_goes_on(server):
    server.process.stdin.write(b'not json\n\xff\n[]\n{"id":1}\n' + b"[" * 100_000 + b"\n\r\n")
    server.process.stdin.write(b"x" * (33 << 20) + b"\n")
    assert server.request("resources/list")["error"]["code"] == -32601
    assert server.request("tools/call", ["envoy_whoami"])["error"]["code"] == -32600
    with pytest.raises(ToolFailed, match="Unsupported Envoy tool: dispatch_ask"):
        server.call("dispatch_ask")
    with pytest.raises(ToolFailed, match=r"message: Field required.*mesage: Extra inputs"):
        server.call("envoy_send", session_id="s", mesage="typo")
    with pytest.raises(ToolFailed, match="no live session nobody"):
        server.call("envoy_send", session_id="nobody", message="m")
    assert server.request("tools/call", {"name": "envoy_whoami"})["result"]["isError"] is False


def test_the_tools_on_a_deployment(sandbox, legion_listener, server):
    call = server.call
    assert call("envoy_whoami") == {
        "session_id": "s",
        "machine_id": "box",
        "dir": str(sandbox.project),
    }
    followed = call("envoy_subscribe", topics=[f"{PR}.>", f"{PR}.typo"])
    assert followed["topics"] == ["notifications.agent.s", PR, f"{PR}.>", f"{PR}.typo"]
    assert "unknown GitHub kind" in followed["warnings"][0]
    assert call("envoy_unsubscribe", topics=[f"{PR}.>", "never.followed"]) == {
        "removed": [PR, f"{PR}.>"]
    }
    assert "notifications.role.qa" in call("envoy_role_set", role="qa")["topics"]
    assert call("envoy_role_get", role="qa") == {
        "role": "qa",
        "holder": "s",
        "last_seen": 1,
        "state": "live",
    }
    assert [row["source"] for row in call("envoy_list")["interests"]] == [
        "both",
        "both",
        "registry",
    ]
    assert [row["session_id"] for row in call("envoy_sessions", machine="box")] == ["s"]
    assert call("envoy_sessions", machine="elsewhere") == []

    sent = call("envoy_send", session_id="s", message="héllo \ud83d", expects_reply=False)
    assert sent == {
        "message": f"sent {sent['event_id']} to s",
        "event_id": sent["event_id"],
        "recipient": "s",
        "confirmed": True,
    }
    assert server.wait_for("héllo")["meta"]["expects_reply"] == "none"
    published = call("envoy_publish", topic=f"{PR}.typo", message="second")
    assert published["message"] == f"published {published['envelope']['event_id']}"
    server.wait_for("second")
    assert [row["summary"] for row in call("envoy_inbox")] == ["second", "héllo ?"]
    assert not any(b"second" in path.read_bytes() for path in sandbox.data.rglob("*.*"))


def test_an_invalid_dispatch_frame_is_answered_at_dispatch_and_not_shown(sandbox, legion_listener):
    dispatch = sandbox.keep(DispatchStandin())
    server = Server(sandbox, "s", env={**legion_listener.env, **dispatch.env}).ready()
    item = "5d0c7a52-1f3e-4b6a-9c1d-2e8f7a6b5c4d"
    event = {"type": "message.created", "issue_key": None, "payload": {"id": item}}
    frame = {"event": event, "delivery": {"attempt": 1, "mode": "aside"}}
    legion_listener.send("s", "x", source="dispatch", payload=json.dumps(frame))
    (request,) = eventually(lambda: dispatch.requests)
    assert request.path.endswith(f"/messages/{item}/reply")
    assert request.body == {
        "actor": {"kind": "session", "id": "s"},
        "attempt": 1,
        "error": "Invalid Dispatch targeted delivery frame",
    }
    assert server.shown == []


def test_switched_off_it_offers_nothing(sandbox):
    configure(sandbox, '{"envoy": {"enabled": false}}')
    server = Server(sandbox, "s")
    assert server.hello["capabilities"] == {"tools": {}}
    assert server.request("tools/list")["result"]["tools"] == []
    with pytest.raises(ToolFailed, match="Envoy is off for this session"):
        server.call("envoy_whoami")
    assert server.stop() == 0
    assert not (sandbox.state / "hub").exists()


def test_broken_settings_are_explained_and_mending_them_needs_no_restart(sandbox, legion_listener):
    configure(sandbox, '{"envoy": {"ulr": "secret-value"}}')
    server = Server(sandbox, "s")
    with pytest.raises(ToolFailed, match=r"envoy\.json.*ulr") as failure:
        server.call("envoy_sessions")
    assert "secret-value" not in str(failure.value) + server.log.read_text()
    section = {"url": legion_listener.url, "natsUrls": [legion_listener.env["ENVOY_NATS_URL"]]}
    configure(sandbox, json.dumps({"envoy": section}))
    assert server.call("envoy_status")["connected"] is True


def test_with_inbound_off_sending_still_works(sandbox, legion_listener, server):
    sender = Server(sandbox, "out", env={"ENVOY_URL": legion_listener.url})
    server.ready()
    sender.call("envoy_send", session_id="s", message="one way")
    assert server.wait_for("one way")["meta"]["from_session"] == "out"
    with pytest.raises(
        ToolFailed, match="inbound messages are off for this session: Envoy has no NATS"
    ):
        sender.call("envoy_subscribe", topics=[PR])
    assert sender.call("envoy_unsubscribe") == {"removed": []}
    assert list(legion_listener.entries) == ["s"]


def test_it_goes_when_its_parent_dies_though_stdin_stays_open(sandbox, legion_listener):
    argv = ["sh", "-c", '"$@"; true', "sh", *sandbox.command("server")]
    server = Server(sandbox, "s", env=legion_listener.env, argv=argv).ready()
    server.process.kill()
    server.process.wait()
    eventually(lambda: not legion_listener.entries, 3)


def test_it_goes_at_once_with_nothing_on_stdin(sandbox, legion_listener):
    process = sandbox.start(
        sandbox.command("server"), env=legion_listener.env, stdout=subprocess.PIPE
    )
    assert process.communicate(timeout=20) == (b"", None)
    assert process.returncode == 0


def test_a_commands_secret_is_not_left_behind_at_the_end(sandbox, legion_listener):
    settings = {"dispatch": {"serverUrl": legion_listener.url, "token": "!echo t0k"}}
    (path := sandbox.tmp / "envoy.json").write_text(json.dumps(settings))
    env = {**legion_listener.env, "ENVOY_CONFIG_FILE": path, "CLAUDE_CODE_SESSION_ID": "s"}
    server = Server(sandbox, "s", env=env).ready()
    sandbox.run(sandbox.command("dispatch", "read", "--issue", "A-1"), env=env)

    def shared():
        return [
            p for p in sandbox.tmp.glob("claude-envoy-commands-*/*") if b"t0k" in p.read_bytes()
        ]

    assert bool(shared()) == (sys.platform == "linux")
    server.stop()
    assert shared() == []
