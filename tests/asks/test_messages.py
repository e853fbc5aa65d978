import json

import pytest

PERSON = "user@example.com"


@pytest.fixture
def direct(api):
    api.sessions = [{"session_id": "worker", "activity": "stopped"}]
    return api("POST /agents/worker/messages", PERSON, body="Is staging done?", delivery="aside")


def test_a_direct_message_is_a_targeted_frame_even_for_a_stopped_session(api, direct):
    (envelope,) = api.outbox()
    frame = json.loads(envelope["payload"])
    assert envelope["topic"] == "notifications.agent.worker"
    assert envelope["event_id"] == direct["deliveries"][0]["envelope_id"]
    assert frame["delivery"] == {"attempt": 1, "mode": "aside"}
    assert (frame["event"]["type"], frame["event"]["issue_key"]) == ("message.created", None)
    required = {"id", "issue_key", "author", "body", "target", "in_reply_to", "deliveries"}
    assert frame["event"]["payload"].keys() >= required
    (item,) = api("GET /agents/worker/answers")["items"]
    assert (item["relation"], item["owner"]) == ("sent_you_a_message", None)


def test_a_message_that_cannot_be_sent_says_so(api, direct):
    api.outbox()
    assert api.refusal("POST /agents/nobody/messages", PERSON, body="hello") == (404, "NOT_FOUND")
    steer = api("POST /agents/worker/messages", PERSON, body="stop", delivery="steer")
    unheld = api("POST /issues/INBOX-1/messages", PERSON, body="hello", target="role:nobody")
    assert [each["deliveries"][0]["state"] for each in (steer, unheld)] == ["failed", "failed"]
    assert api.woken() == []


def test_a_session_replies_once_and_then_follows_up(api, direct):
    route = f"POST /messages/{direct['id']}/reply"
    assert api.refusal(route, "other", attempt=1, body="me") == (403, "REPLY_FORBIDDEN")
    assert api.refusal(route, "worker", attempt=2, body="x") == (404, "MESSAGE_NOT_FOUND")
    first = api(route, "worker", attempt=1, body="Nearly")
    assert api(route, "worker", attempt=1, body="Done") == {**first, "duplicate": True}
    later = api(f"{route}?follow_up=true", "worker", attempt=1, body="Done")
    assert later["in_reply_to"] == first["id"]
    assert api(f"{route}?follow_up=true", "worker", attempt=1, body="Done")["duplicate"]
    (thread,) = api("GET /agents/worker/messages", PERSON)
    assert [reply["body"] for reply in thread["replies"]] == ["Nearly", "Done"]


def test_a_rejected_frame_marks_its_delivery_failed(api, direct):
    api(f"POST /messages/{direct['id']}/reply", "worker", attempt=1, error="Invalid frame")
    (delivery,) = api(f"GET /messages/{direct['id']}", PERSON)["message"]["deliveries"]
    assert (delivery["state"], delivery["error"]) == ("failed", "Invalid frame")


def test_a_direct_conversation_is_not_shown_to_other_sessions(api, direct):
    route = f"GET /messages/{direct['id']}"
    assert api.refusal(route) == (400, "SESSION_REQUIRED")
    assert api.refusal(f"{route}?session=other") == (403, "THREAD_FORBIDDEN")
    assert api(f"{route}?session=worker")["message"]["body"] == "Is staging done?"
    assert api("GET /search?q=staging")["total"] == 0


def test_a_reply_on_an_issue_reaches_the_session_that_wrote(api):
    first = api("POST /issues/INBOX-1/messages", body="Deployed")["id"]
    api("POST /issues/INBOX-1/messages", PERSON, body="Thanks", in_reply_to=first)
    assert api.woken() == ["asker"]
    assert api("GET /agents/asker/answers")["items"][0]["relation"] == "replied_to_your_message"
    assert len(api(f"GET /issues/INBOX-1/messages/{first}")["replies"]) == 1
