"""Answering a message, waiting for the answer, and taking a message back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.hub import new_id, ok
from support.sandbox import eventually

SEND = "/v1/messages/send"
OPEN, HELD = ("received",), ("held", "done")


def answer(hub, session, question, text):
    """As a model does, with the start of the id that a card shows."""
    body = {"in_reply_to": question["event_id"][:8], "message": text, "source_session": session.id}
    return ok(hub.post(SEND, body))


def replies(hub, question, **query):
    return ok(hub.get(f"/v1/messages/{question['event_id']}/replies", **query))


def cancel(hub, sent, **origin):
    cancelled = ok(hub.post(f"/v1/messages/{sent['event_id'][:8]}/cancel", origin))
    return cancelled["result"], cancelled["receipt"]["state"]


def asked(hub, word, **fields):
    """A session that answers `word` when it is asked to withdraw a message."""
    session = hub.receiver(withdraws=True, **fields)

    async def hear(message):
        if "Envoy-Withdraw" in (message.headers or {}):
            await session.connection.client.publish(message.reply, word.encode())

    session.connection.subscribe(f"notifications.envoy.deliver.{session.id}", hear)
    return session


def test_a_script_is_answered_and_gets_only_the_answers_to_its_question(hub):
    builder = hub.receiver()
    question, other = (hub.send(builder.id, text) for text in ("which branch?", "and you?"))
    assert replies(hub, question)["replies"] == []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(replies, hub, question, wait=30)
        unread = answer(hub, builder, other, "fine")
        sent = answer(hub, builder, question, "main")
        first = waiting.result(15)
    assert (sent["outcome"], sent["in_reply_to"]) == ("person", question["event_id"])
    assert [reply["payload_summary"] for reply in first["replies"]] == ["main"]
    assert [hub.receipt(s["event_id"])["state"] for s in (sent, unread)] == ["delivered", "stored"]
    hub.send("script", "no, dev", in_reply_to=question["event_id"][:8])
    later = replies(hub, question, after=first["next_after"])["replies"]
    assert [reply["payload_summary"] for reply in later] == ["no, dev"]


def test_mail_to_the_person_waits_until_the_person_has_read_it(hub):
    session = hub.receiver()
    question = hub.person.send(session.id, "how far are you?", source="human")
    assert session.wait_for("how far are you?").envelope["from_address"] == "person"
    event_id = answer(hub, session, question, "half way")["event_id"]
    assert hub.post("/v1/person/read", {"event_ids": [event_id]}).status_code == 403
    assert hub.receipt(event_id)["state"] == "stored"
    ok(hub.person.post("/v1/person/read", {"event_ids": [event_id]}))
    assert hub.receipt(event_id)["state"] == "delivered"


def test_a_reply_follows_its_senders_name(hub):
    project = {"id": new_id(), "name": "api"}
    old, builder = hub.receiver(name="reviewer", project=project), hub.receiver(project=project)
    question = hub.send(builder.id, "why?", source_session=old.id)
    hub.receipt(question["event_id"], wait=20)
    old.vanish()
    new = hub.receiver(name="reviewer", project=project)
    assert answer(hub, builder, question, "because")["to"] == "reviewer"
    assert new.settled() == ["because"]
    unknown = hub.post(SEND, {"in_reply_to": "0123abcd", "message": "m"})
    assert (unknown.status_code, "0123abcd" in unknown.json()["error"]) == (404, True)


@pytest.mark.parametrize("goodbye", [True, False])
def test_mail_that_reached_no_session_is_withdrawn_in_time(hub, goodbye):
    session = hub.receiver()
    session.vanish()
    if goodbye:
        hub.delete(f"/v1/sessions/{session.id}")
    eventually(lambda: hub.sessions()[session.id]["activity"] == "stopped")
    sent = [hub.send(session.id, text) for text in "abc"]
    for _ in range(2):
        eventually(lambda: cancel(hub, sent[1]) == ("in_time", "cancelled"))
    assert hub.sessions()[session.id]["pending"] == 2
    assert hub.receiver(session.id).settled() == ["a", "c"]


@pytest.mark.parametrize("answers", [OPEN, HELD])
@pytest.mark.parametrize(
    ("word", "outcome"),
    [("withdrawn", ("in_time", "cancelled")), ("shown", ("too_late", "stored"))],
)
def test_a_running_session_says_whether_it_is_in_time(hub, answers, word, outcome):
    session = asked(hub, word, answers=answers)
    sent = hub.send(session.id, "m")
    session.wait_for("m")
    assert cancel(hub, sent) == outcome


def test_it_is_too_late_for_delivered_mail_and_for_a_session_that_cannot_be_asked(hub):
    reader, deaf = asked(hub, "withdrawn"), hub.receiver(answers=OPEN)
    delivered, unconfirmed = (hub.send(session.id, "m") for session in (reader, deaf))
    hub.receipt(delivered["event_id"], wait=20)
    deaf.wait_for("m")
    assert cancel(hub, delivered) == ("too_late", "delivered")
    assert cancel(hub, unconfirmed) == ("too_late", "stored")


@pytest.mark.parametrize(("goodbye", "result"), [(True, "in_time"), (False, "maybe_seen")])
def test_a_stopped_session_is_told_what_to_drop_from_its_spool(hub, goodbye, result):
    session = hub.receiver(answers=HELD, withdraws=True)
    sent, kept = (hub.send(session.id, text) for text in ("cancelled", "kept"))
    session.wait_for("kept")
    session.vanish()
    if goodbye:
        hub.delete(f"/v1/sessions/{session.id}")
    eventually(lambda: hub.sessions()[session.id]["activity"] == "stopped")
    assert cancel(hub, sent) == (result, "cancelled")
    report = {"holding": [sent["event_id"], kept["event_id"]]}
    assert ok(hub.post(f"/v1/sessions/{session.id}/report", report))["drop"] == [sent["event_id"]]


@pytest.mark.parametrize(
    ("word", "outcome"),
    [("withdrawn", ("in_time", "cancelled")), ("stopped", ("stopped", "delivered"))],
)
def test_a_seat_is_asked_about_a_task_that_it_has_taken(hub, word, outcome):
    seat = asked(hub, word, presence={"tasks": []})
    task = hub.send(seat.id, "task")
    hub.receipt(task["event_id"], wait=20)
    assert cancel(hub, task) == outcome


def test_a_session_can_cancel_only_its_own_mail(hub):
    sender, stranger = hub.receiver(), hub.receiver()
    sent = hub.send(f"role:{new_id()}", "for the next holder", source_session=sender.id)
    path = f"/v1/messages/{sent['event_id']}/cancel"
    assert hub.post(path, {"source_session": stranger.id}).status_code == 403
    assert cancel(hub, sent, source_session=sender.id) == ("in_time", "cancelled")
    ok(hub.post("/v1/roles/set", {"session_id": stranger.id, "role": sent["to"][5:]}))
    assert stranger.settled() == []
