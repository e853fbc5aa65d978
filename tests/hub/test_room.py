"""A store that fills up: what is refused, what makes way, and what never does."""

import pytest

from support.hub import Hub
from support.sandbox import eventually

TOPIC = "notifications.github.acme.app.pr.7"
PAYLOAD = "x" * 40_000
ROOM = {"ENVOY_HUB_STORE_BYTES": 1_000_000}


@pytest.fixture
def hub(sandbox):
    return Hub(sandbox, ROOM)


def post(hub, to, text="big", payload=PAYLOAD, **fields):
    path, name = ("publish", "topic") if "." in to else ("send", "target_session")
    body = {name: to, "message": text, "payload": payload, **fields}
    return hub.post(f"/v1/messages/{path}", body)


def fill(hub, to, **fields):
    """Post until a refusal, and return the texts that were stored."""
    for number in range(100):
        if (answer := post(hub, to, str(number), **fields)).status_code != 200:
            assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
            assert "its stream is full" in answer.json()["error"]
            return [str(stored) for stored in range(number)]
    raise AssertionError("the store never filled")


def stopped(hub, **fields):
    receiver = hub.receiver(**fields)
    receiver.vanish()
    return receiver.id


@pytest.mark.parametrize("flooded", [TOPIC, "notifications.team.core", "its inbox"])
def test_a_flood_that_waits_is_kept_and_leaves_room_for_other_mail(hub, flooded):
    away, other = stopped(hub, topics=[TOPIC, "notifications.team.core"]), stopped(hub)
    stored = fill(hub, away if flooded == "its inbox" else flooded)
    hub.send(other, "gets in", payload=PAYLOAD)
    back = hub.receiver(away)
    back.wait_for(stored[-1])
    assert back.texts == stored
    assert hub.receiver(other).settled() == ["gets in"]


def test_events_that_nobody_waits_for_make_way(hub):
    away, reader = stopped(hub, topics=[TOPIC]), hub.receiver(topics=[f"{TOPIC}.>"])
    hub.publish(TOPIC, "waits")
    for topic in (f"{TOPIC}.review", f"{TOPIC}0") * 15:
        eventually(lambda topic=topic: post(hub, topic).is_success)
    assert hub.receiver(away).settled() == ["waits"]
    assert reader.settled() == ["big"] * 15


def test_delivered_mail_makes_way_even_behind_a_message_that_is_held(hub):
    receiver = hub.receiver(answers=("held", "done"))
    held = hub.send(receiver.id, "held")
    receiver.wait_for("held")
    receiver.answers = ("done",)
    for _ in range(30):
        eventually(lambda: post(hub, receiver.id).is_success)
    hub.stop()
    hub.start()
    assert hub.receipt(held["event_id"])["state"] == "stored"


def test_mail_that_fills_the_store_still_expires_and_its_sender_is_told(sandbox):
    hub = Hub(sandbox, ROOM)
    sender, inboxes = hub.receiver(), [stopped(hub) for _ in range(5)]
    for name in inboxes * 4:
        hub.send(name, "big", payload=PAYLOAD, source_session=sender.id)
    for size in (10_000, 1_000, 1):
        fill(hub, inboxes[size % 3], payload="x" * size, source_session=sender.id)
    hub.stop()
    hub = Hub(sandbox, {**ROOM, "ENVOY_HUB_MAIL_SECONDS": 1})
    eventually(lambda: all(any(name in text for text in sender.texts) for name in inboxes))
    eventually(lambda: post(hub, sender.id).is_success)
