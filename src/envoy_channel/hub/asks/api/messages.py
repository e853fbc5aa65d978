"""Messages on an issue, and direct conversations between a person and a session."""

import uuid

from envoy_channel.hub.asks import index, journal, rules
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.events import Audience
from envoy_channel.hub.asks.fields import quoted, session_id
from envoy_channel.hub.asks.refusal import Refusal, not_found
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import URGENCIES
from envoy_channel.protocol.http import Json
from envoy_channel.util.text import head

endpoints = Endpoints()


@endpoints.add("POST /issues/*/messages", "MESSAGE_INPUT")
def post_on_issue(call: ApiCall, key: str) -> Json:
    issue = call.open_issue(key)
    message = _post(call, issue, _parent(call, key), call.address("target"))
    return {**message, "advice": {"issue_status": issue["status"]}}


@endpoints.add("POST /agents/*/messages", "MESSAGE_INPUT", person_only=True)
def post_direct(call: ApiCall, session: str) -> Json:
    if call.heir(session_id(session)) not in call.sessions:
        raise not_found(f"session {quoted(session)}")
    return _post(call, None, _parent(call, None), f"session:{session}")


def _parent(call: ApiCall, issue_key: str | None) -> Json | None:
    call.body.refuse_unserved(in_reply_to_block="documents")
    if not (name := call.body.get("in_reply_to", str)):
        return None
    parent = call.load("messages", name)
    if parent["issue_key"] != issue_key:
        where = parent["issue_key"] or "no issue"
        raise call.body.invalid(f"message {parent['id']} is on {where}; reply to it there")
    return parent


def _post(call: ApiCall, issue: Json | None, parent: Json | None, target: str | None) -> Json:
    name = str(uuid.uuid4())
    message: Json = {
        "id": name,
        "issue_key": issue["key"] if issue else None,
        "author": call.actor,
        "body": call.body.text("body", rules.MAX_BODY),
        "target": target,
        "in_reply_to": parent["id"] if parent else None,
        "thread_id": parent["thread_id"] if parent else name,
        "deliveries": [],
        "created_at": call.now,
    }
    payload = dict(message)
    if "urgency" in call.body:
        payload["urgency"] = call.body.choice("urgency", URGENCIES, "med")
    audience = Audience()
    if parent:
        payload["reply_body"] = head(parent["body"], 160)
        if author := rules.session_of(parent["author"]):
            audience = Audience(authors={author: "replied_to_your_message"})
    kind = "message.answered" if parent and not target else "message.created"
    event = journal.record(call, issue, kind, payload, audience)
    if target:
        message["deliveries"] = [_deliver(call, event, target, audience)]
    call.store.save("messages", message)
    if issue:  # Search is open to every session, so it leaves direct conversations out.
        index.add(call.store, "message", message)
    call.status = 201
    return message


def _deliver(call: ApiCall, event: Json, target: str, audience: Audience) -> Json:
    mode = call.body.choice("delivery", ("aside", "btw", "steer"), "aside")
    session, error = call.holder(target), None
    if session is None:
        error = f"no session for {target}"
    # An aside is ordinary mail here, which waits for a session that is stopped or has no channel.
    elif mode != "aside" and mode not in call.sessions[session].get("capabilities", ()):
        error = f"session {session} does not take {mode} messages"
    delivery = {
        "message_id": event["payload"]["id"],
        "attempt": 1,
        "delivery": mode,
        "session_id": session or "",
        "envelope_id": None if error else f"dispatch-{event['payload']['id']}",
        "state": "failed" if error else "sent",
        "error": error,
        "reply_id": None,
        "created_at": call.now,
    }
    if session and not error:
        journal.send(call, event, subjects.inbox(session), audience, delivery)
    return delivery


@endpoints.add("POST /messages/*/reply", "MESSAGE_INPUT")
def reply(call: ApiCall, message_id: str) -> Json:
    message = call.load("messages", message_id)
    attempt = call.body.get("attempt", int)
    delivery = next((each for each in message["deliveries"] if each["attempt"] == attempt), None)
    if delivery is None:
        raise not_found(
            f"delivery {attempt} of that message; to reply on an issue, name the issue",
            "MESSAGE_NOT_FOUND",
        )
    if not call.is_caller({"kind": "session", "id": delivery["session_id"]}):
        raise Refusal(403, "REPLY_FORBIDDEN", "that message was sent to another session")
    if ("body" in call.body) == ("error" in call.body):
        raise Refusal(403, "REPLY_FORBIDDEN", "give exactly one of body and error")
    issue = call.open_issue(message["issue_key"]) if message["issue_key"] else None
    if "error" in call.body:
        delivery.update(state="failed", error=call.body.text("error", 2000))
        call.store.save("messages", message)
        journal.record(call, issue, "message.delivery", delivery)
        return dict(delivery)
    if delivery["reply_id"]:
        return _follow_up(call, issue, call.load("messages", delivery["reply_id"]))
    posted = _post(call, issue, message, None)
    delivery.update(state="sent", error=None, reply_id=posted["id"])
    call.store.save("messages", message)
    return posted


def _follow_up(call: ApiCall, issue: Json | None, first: Json) -> Json:
    if call.query.get("follow_up") not in (None, "true"):
        raise call.body.invalid("follow_up must be true or left out")
    body = call.body.text("body", rules.MAX_BODY)
    if not call.query.get("follow_up"):
        return {**first, "duplicate": True}
    for each in _thread(call, first["thread_id"]):
        if first["id"] in (each["id"], each["in_reply_to"]) and each["body"] == body:
            return {**each, "duplicate": True}
    return _post(call, issue, first, None)


def _thread(call: ApiCall, root: str) -> list[Json]:
    return call.store.records("SELECT doc FROM messages WHERE thread = ? ORDER BY rowid", root)


def _conversation(call: ApiCall, root: str) -> Json:
    first, *replies = _thread(call, root)
    return {"message": first, "replies": replies}


@endpoints.add("GET /issues/*/messages/*")
def read_on_issue(call: ApiCall, key: str, message_id: str) -> Json:
    message = call.load("messages", message_id)
    if message["issue_key"] != key:
        raise not_found(f"that message on {quoted(key)}")
    ids, replies = {message["id"]}, []
    for each in _thread(call, message["thread_id"]):
        if each["in_reply_to"] in ids:
            ids.add(each["id"])
            replies.append(each)
    return {"message": message, "replies": replies}


@endpoints.add("GET /messages/*")
def read(call: ApiCall, message_id: str) -> Json:
    conversation = _conversation(call, call.load("messages", message_id)["thread_id"])
    root = conversation["message"]
    if root["issue_key"] is None and not call.person:
        if not (session := call.query.get("session")):
            raise Refusal(400, "SESSION_REQUIRED", "name the session that reads a direct message")
        if call.heir(session) != call.heir(root["target"].removeprefix("session:")):
            raise Refusal(403, "THREAD_FORBIDDEN", "that conversation is with another session")
    return conversation


@endpoints.add("GET /agents/*/messages", person_only=True)
def list_direct(call: ApiCall, session: str) -> list[Json]:
    roots = call.store.column(
        "SELECT id FROM messages WHERE target = ? AND id = thread ORDER BY rowid DESC",
        f"session:{session}",
    )
    return [_conversation(call, root) for root in roots]
