"""Slack's events with no public address: Slack's own SDK, in the real hub."""

import json

from support import webhook_payloads as made
from support.hub import Hub
from support.sandbox import eventually
from support.server import Server
from support.slack_standin import APP_TOKEN, SlackStandin


def test_events_come_once_across_connections_and_a_revoked_token_is_told(sandbox):
    slack = sandbox.keep(SlackStandin())
    hub, session = Hub(sandbox), Server(sandbox, "follower")

    def follow_with(token):
        settings = sandbox.folder("home/.config/legion") / "envoy.json"
        settings.write_text(json.dumps({"slack": {"appToken": token, "apiUrl": slack.url}}))
        return session.call("envoy_subscribe", topics=["slack.T1.C1.>"]).get("warnings")

    assert "invalid_auth" in follow_with("xoxb-the-wrong-kind")[0]
    assert follow_with(f"!echo {APP_TOKEN}") is None
    first = made.slack("FIRST &amp; cut \ud83d")
    eventually(lambda: slack.connections)
    slack.deliver(first)

    slack.connections[0].send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))
    eventually(lambda: len(slack.connections) == 2)
    slack.deliver(first)
    hub.kill()
    eventually(lambda: len(slack.connections) == 3)
    slack.deliver(made.slack("SECOND"))
    session.wait_for("SECOND")
    assert len(session.cards("FIRST & cut \ufffd")) == 1

    session.call("envoy_unsubscribe")
    eventually(lambda: not slack.open)
    slack.open += 1  # The person's other machine.
    assert "another connection" in hub.get("/v1/sources").text
    eventually(lambda: slack.open == 1)
    assert "another connection" in follow_with(APP_TOKEN)[0]

    slack.error = "token_revoked"
    slack.connections[-1].close()
    assert "token_revoked" in session.wait_for("has stopped")["content"]
    tried = len(slack.tickets)
    eventually(lambda: len(slack.tickets) > tried)
    assert len(session.cards("has stopped")) == 1
    logs = "".join(path.read_text() for path in sandbox.state.rglob("*.log"))
    assert ("token_revoked" in logs, APP_TOKEN in logs, "ticket" in logs) == (True, False, False)
