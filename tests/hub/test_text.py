"""What senders write reaches the reader whole, however odd it is."""

import json

import pytest

from support.hub import Hub
from support.sandbox import Sandbox
from support.server import Server

HALF = "cut \ud83d"
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def hub():
    with Sandbox() as sandbox:
        yield Hub(sandbox)


@pytest.fixture(scope="module")
def reader(hub):
    return Server(hub.sandbox, "reader").ready()


def post(hub, path, body):
    return hub.http.post(path, content=json.dumps(body), headers=JSON)


@pytest.mark.parametrize("message", ["Deploy it\nbut NOT to production", "Deploy " * 40 + "NOT"])
def test_a_message_that_comes_with_a_payload_is_shown_whole(hub, reader, message):
    sent = hub.send("reader", message, payload='{"build": 7}')
    card = reader.wait_for(sent["event_id"])["content"]
    assert message.replace("\n", "\\n") in card
    assert "build: 7" in card
    assert sent["payload"] == '{"build": 7}'


def test_half_a_surrogate_pair_is_replaced_at_every_door(hub, reader):
    session = {"session_id": "odd", "self_subscribed": True, "title": HALF, "capabilities": [HALF]}
    session |= {"presence": {"activity": "idle", "route": HALF}}
    for path, body in [
        ("/v1/interests/subscribe", session),
        ("/v1/interests/unsubscribe", {"session_id": "odd", "topics": [HALF]}),
        ("/v1/replay", {"session_id": "odd", "subjects": [{"subject": HALF, "after": 0}]}),
        ("/v1/messages/publish", {"topic": "notifications.team.x", "message": HALF}),
    ]:
        assert post(hub, path, body).status_code in (200, 400), path
    assert hub.sessions()["odd"]["title"] == "cut \ufffd"

    inner = json.dumps({"in the payload": HALF, "whole": "😀 \\ud83d"})
    post(hub, "/v1/messages/send", {"target_session": "reader", "message": "m", "payload": inner})
    card = reader.wait_for("in the payload")["content"]
    assert "cut \ufffd" in card
    assert "😀 \\\\ud83d" in card

    raw = {"source": "agent", "event_id": HALF, "payload_summary": f"straight on NATS, {HALF}"}
    hub.admin().publish("notifications.agent.reader", json.dumps(raw).encode())
    assert "NATS, cut \ufffd" in reader.wait_for("straight on NATS")["content"]
