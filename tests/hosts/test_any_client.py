import threading

from support.asks import api
from support.person import at_terminal
from support.server import Server

NOTHING_SET = dict.fromkeys(
    ("CLAUDE_CODE_SESSION_ID", "CLAUDE_PLUGIN_DATA", "CLAUDE_PROJECT_DIR", "ENVOY_CHANNEL_LOADED")
)


def test_a_client_with_no_variable_set_has_a_name_sends_and_waits_for_the_answer(sandbox, post):
    client = Server(sandbox, "unused", env=NOTHING_SET, client="some-client").ready()
    assert "envoy_read" in client.hello["instructions"]
    assert "envoy_name" in [
        tool["name"] for tool in client.request("tools/list")["result"]["tools"]
    ]
    row = post.wait_for_session(program="some-client")
    assert row["name"]

    other = Server(sandbox, "other").ready()
    assert "envoy_name" not in str(other.request("tools/list"))
    client.call("envoy_name", name="helper")
    post.wait_for_session(name="helper")
    client.call("envoy_send", to="other", message="which branch?")
    other.wait_for("which branch?")

    events = []
    threading.Timer(0.5, lambda: events.append(post.send("helper", "use main"))).start()
    read = client.request("tools/call", {"name": "envoy_read", "arguments": {"wait": 20}})
    assert "use main" in read["result"]["content"][0]["text"]
    post.wait_delivered(*events)

    # It has no `dispatch` command, with which Claude Code replies under an ask.
    ask = client.call("envoy_ask", question="Ship today?")["ask_id"]
    api(post.hub.person, "POST", "/issues/INBOX-1/comments", ask_id=ask, body="Ship what?")
    read = client.request("tools/call", {"name": "envoy_read", "arguments": {"wait": 20}})
    assert "tool: envoy_ask" in read["result"]["content"][0]["text"]
    client.call("envoy_ask", issue="INBOX-1", ask_id=ask, question="The parser")
    assert "The parser" in at_terminal(sandbox, "asks").stdout
