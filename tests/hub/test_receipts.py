"""What a sender can learn: the state of a session, and the fate of a message."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.hub import Hub, new_id, ok
from support.sandbox import eventually


def report(hub, session_id, **body):
    return ok(hub.post(f"/v1/sessions/{session_id}/report", body))


def test_a_message_is_stored_until_done_and_a_waiting_sender_hears_of_it(hub):
    receiver = hub.receiver(answers=("received", "progress"))
    event_id = hub.send(receiver.id, "hello")["event_id"]
    frame = receiver.wait_for("hello")
    before = hub.receipt(event_id, wait=0.1)
    assert (before["state"], before["recipient"]) == ("stored", receiver.id)
    assert "settled_at" not in before
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(hub.receipt, event_id, 30)
        receiver.answer(frame, "done")
        after = waiting.result(15)
    assert after["state"] == "delivered"
    assert after["settled_at"] >= after["stored_at"] == before["stored_at"]


def test_only_direct_mail_has_a_receipt(hub):
    event = hub.publish("notifications.github.acme.app.pr.1", "event")
    for event_id in (event["event_id"], "no such.id >"):
        assert hub.get(f"/v1/receipts/{event_id}").status_code == 404


def test_held_mail_stays_stored_and_pending_until_it_is_reported_taken(hub):
    receiver = hub.receiver(answers=("received", "held", "done"))
    event_id = hub.send(receiver.id, "held")["event_id"]
    receiver.wait_for("held")
    receiver.answers = ("done",)
    hub.receipt(hub.send(receiver.id, "marker after it")["event_id"], wait=20)
    assert hub.sessions()[receiver.id]["pending"] == 1  # Also if it is killed before any report.
    report(hub, receiver.id, presence={"held": 3})
    report(hub, hub.receiver().id, taken=[event_id])
    assert hub.sessions()[receiver.id]["pending"] == 3
    assert hub.receipt(event_id)["state"] == "stored"
    receiver.register(new_epoch=True)
    assert receiver.settled() == ["held"]
    report(hub, receiver.id, taken=[event_id, "unknown"])
    assert hub.receipt(event_id)["state"] == "delivered"


def test_the_sender_is_told_of_mail_that_expired_in_a_spool(hub):
    sender, receiver = hub.receiver(), hub.receiver(answers=("held", "done"))
    event_id = hub.send(receiver.id, "too late", source_session=sender.id)["event_id"]
    receiver.wait_for("too late")
    report(hub, receiver.id, expired=[event_id])
    assert hub.receipt(event_id)["state"] == "expired"
    assert eventually(lambda: sender.frames)[0].envelope["in_reply_to"] == event_id


def test_a_repeated_key_is_stored_once_and_answered_with_the_first_copy(hub):
    receiver, key = hub.receiver(), str(uuid.uuid4())
    first, again = (hub.send(receiver.id, "once", idempotency_key=key) for _ in range(2))
    assert again == {**first, "duplicate": True}
    assert receiver.settled() == ["once"]


@pytest.mark.parametrize("kind", ["session", "role", "github", "team"])
def test_a_key_that_comes_again_with_other_content_is_refused(hub, kind):
    word = new_id()
    topic = f"notifications.{kind}.{word}"
    receiver = hub.receiver(topics=[topic])
    ok(hub.post("/v1/roles/set", {"session_id": receiver.id, "role": word}))
    path = "/v1/messages/send" if kind == "session" else "/v1/messages/publish"
    body = {"target_session": receiver.id, "topic": topic, "idempotency_key": str(uuid.uuid4())}
    ok(hub.post(path, {**body, "message": "build passed"}))
    for other in ({"message": "build FAILED"}, {"message": "build passed", "urgency": "high"}):
        refused = hub.post(path, {**body, **other})
        assert (refused.status_code, refused.json().get("reason")) == (409, "key_reused")
    assert ok(hub.post(path, {**body, "message": "build passed"}))["duplicate"]
    assert receiver.settled() == ["build passed"]


def test_a_free_form_key_drops_nothing(hub):
    receiver = hub.receiver()
    for text in ("one", "two"):
        hub.send(receiver.id, text, idempotency_key="1")
    assert receiver.settled() == ["one", "two"]


def test_a_killed_session_counts_as_stopped_at_once_and_its_mail_waits(hub):
    receiver = hub.receiver(presence={"activity": "busy", "wakeable": True, "route": "hooks"})
    row = hub.sessions()[receiver.id]
    assert (row["activity"], row["wakeable"], row["route"]) == ("busy", True, "hooks")
    receiver.vanish()
    eventually(lambda: hub.sessions()[receiver.id]["activity"] == "stopped", timeout=5)
    answer = hub.send(receiver.id, "waits")
    assert (answer["state"], answer["kept_days"]) == ("stopped", 30)
    assert hub.sessions()[receiver.id]["pending"] == 1
    assert receiver.id not in [row["session_id"] for row in ok(hub.get("/v1/sessions"))]
    assert hub.receiver(receiver.id).wait_for("waits").headers["Envoy-Delivered"] == "1"


def test_a_report_replaces_presence_and_needs_a_known_session(hub):
    name = new_id()
    assert hub.post(f"/v1/sessions/{name}/report", {}).status_code == 404
    hub.register(name, presence={"activity": "idle", "note": "old"})
    report(hub, name, presence={"activity": "dialog"})
    row = hub.sessions()[name]
    assert (row["activity"], "note" in row) == ("dialog", False)


def test_mail_outlasts_topic_events_and_its_sender_is_told_when_it_expires(sandbox):
    hub = Hub(sandbox, {"ENVOY_HUB_EVENT_SECONDS": 1, "ENVOY_HUB_MAIL_SECONDS": 5})
    sender, away = hub.receiver(), hub.receiver(topics=["notifications.github.>"])
    admin = hub.admin()

    def kept():
        info = admin.api("STREAM.INFO.ENVOY_NOTIFICATIONS", {"subjects_filter": ">"})
        return info["state"].get("subjects", {})

    away.vanish()
    sent = hub.send(away.id, "never taken", source_session=sender.id)
    hub.send(sender.id, "taken")
    hub.publish("notifications.github.acme.app.pr.1", "event")
    eventually(lambda: kept() == {f"notifications.agent.{away.id}": 1})
    assert hub.receipt(sent["event_id"], wait=20)["state"] == "expired"
    notice = eventually(lambda: sender.frames[1:])[0].envelope
    assert (notice["source"], notice["in_reply_to"]) == ("envoy", sent["event_id"])
    assert "never taken" in notice["payload"]
    eventually(lambda: away.id not in hub.sessions())
    late = hub.post("/v1/messages/send", {"target_session": away.id, "message": "hello"})
    assert late.status_code == 404
    eventually(lambda: not kept())
    hub.stop()
    hub.start()
    assert hub.receipt(sent["event_id"])["state"] == "expired"
    assert hub.receiver(away.id).settled() == []


def test_a_session_that_was_away_for_longer_than_events_are_kept_is_told(sandbox):
    hub = Hub(sandbox, {"ENVOY_HUB_EVENT_SECONDS": 1})
    away = hub.receiver(topics=["notifications.github.>"])
    away.vanish()
    hub.publish("notifications.github.acme.app.pr.1", "event")
    hub.send(away.id, "mail")
    admin = hub.admin()
    eventually(lambda: admin.api("STREAM.INFO.ENVOY_NOTIFICATIONS")["state"]["messages"] == 1)
    back = hub.receiver(away.id)
    assert back.registration["delivery"]["gap"] is True
    assert back.settled() == ["mail"]
    assert away.registration["delivery"]["gap"] is False
