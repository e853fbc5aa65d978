"""Messages on an issue, and direct conversations between a person and a session."""

import uuid
from typing import Annotated, Literal, TypedDict

from envoy_channel.hub.asks import journal, search
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.events import Audience
from envoy_channel.hub.asks.inputs import (
    Body,
    NoDocuments,
    Prose,
    Query,
    SessionOrRole,
    Text,
    limit,
    not_found,
    quoted,
)
from envoy_channel.hub.asks.records import Delivery, Event, Issue, Message, session_of
from envoy_channel.hub.asks.tables import MESSAGES
from envoy_channel.protocol.dispatch_records import Advice
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.records import Urgency
from envoy_channel.util.errors import Refusal
from envoy_channel.util.text import head

endpoints = Endpoints()


class _Posted(Message):
    advice: Advice


class _Repeated(Message):
    duplicate: bool


class _Conversation(TypedDict):
    message: Message
    replies: list[Message]


class _Words(Body):
    code = "MESSAGE_INPUT"
    body: Prose = ""
    urgency: Urgency = "med"


class _NewMessage(_Words):
    body: Prose
    in_reply_to: str | None = None
    in_reply_to_block: NoDocuments = None
    delivery: Literal["aside", "btw", "steer"] = "aside"


class _NewMessageOnIssue(_NewMessage):
    target: SessionOrRole = None


class _Reply(_Words):
    """A session's reply to a message, or else its reason for not taking it."""

    attempt: int | None = None
    error: Annotated[Text, limit(2000)] = ""


class _ReplyQuery(Query):
    code = "MESSAGE_INPUT"
    follow_up: Literal["true"] | None = None


class _Reader(Query):
    session: str | None = None


@endpoints.add("POST /issues/{key}/messages")
def post_on_issue(call: ApiCall, key: str) -> _Posted:
    issue = call.open_issue(key)
    new = call.body(_NewMessageOnIssue)
    message = _post(call, issue, new, _parent(call, key, new), new.target, new.delivery)
    return {**message, "advice": {"issue_status": issue["status"]}}


@endpoints.add("POST /agents/{session}/messages", person_only=True)
def post_direct(call: ApiCall, session: str) -> Message:
    if call.current_id(call.own_session(session)) not in call.sessions:
        raise not_found(f"session {quoted(session)}")
    new = call.body(_NewMessage)
    return _post(call, None, new, _parent(call, None, new), f"session:{session}", new.delivery)


def _parent(call: ApiCall, issue_key: str | None, new: _NewMessage) -> Message | None:
    if not new.in_reply_to:
        return None
    parent = call.load(MESSAGES, new.in_reply_to)
    if parent["issue_key"] != issue_key:
        where = parent["issue_key"] or "no issue"
        raise new.invalid(f"message {parent['id']} is on {where}; reply to it there")
    return parent


def _post(
    call: ApiCall,
    issue: Issue | None,
    words: _Words,
    parent: Message | None,
    target: str | None = None,
    mode: str = "aside",
) -> Message:
    message_id = str(uuid.uuid4())
    message: Message = {
        "id": message_id,
        "issue_key": issue["key"] if issue else None,
        "author": call.actor,
        "body": words.body,
        "target": target,
        "in_reply_to": parent["id"] if parent else None,
        "thread_id": parent["thread_id"] if parent else message_id,
        "deliveries": [],
        "created_at": call.now,
    }
    if call.member and not issue:
        message["member"] = call.member
    about: Json = dict(message)
    if words.has("urgency"):
        about["urgency"] = words.urgency
    audience = Audience()
    if parent:
        about["reply_body"] = head(parent["body"], 160)
        if author := session_of(parent["author"]):
            audience = Audience(authors={author: "replied_to_your_message"})
    kind = "message.answered" if parent and not target else "message.created"
    event = journal.record(call, issue, kind, about, audience)
    if target:
        message["deliveries"] = [_deliver(call, event, target, mode, audience)]
    call.tables.save(MESSAGES, message)
    if issue:  # Search is open to every session, so it leaves direct conversations out.
        search.add(call, "message", message_id, issue["key"], words.body)
    call.status = 201
    return message


def _deliver(call: ApiCall, event: Event, target: str, mode: str, audience: Audience) -> Delivery:
    session = call.holder(target)
    error = None
    if session is None:
        error = f"no session for {target}"
    # An aside is ordinary mail here, which waits for a session that is stopped or has no channel.
    elif mode != "aside" and mode not in call.sessions[session].get("capabilities", ()):
        error = f"session {session} does not take {mode} messages"
    delivery: Delivery = {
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
        journal.send(call, event, session, audience, delivery)
    return delivery


@endpoints.add("POST /messages/{message_id}/reply")
def reply(call: ApiCall, message_id: str) -> Message | Delivery:
    message = call.load(MESSAGES, message_id)
    new = call.body(_Reply)
    deliveries = (each for each in message["deliveries"] if each["attempt"] == new.attempt)
    delivery = next(deliveries, None)
    if delivery is None:
        what = f"delivery {new.attempt} of that message; to reply on an issue, name the issue"
        raise not_found(what, "MESSAGE_NOT_FOUND")
    if not call.is_caller({"kind": "session", "id": delivery["session_id"]}):
        raise Refusal(403, "that message was sent to another session", code="REPLY_FORBIDDEN")
    if new.has("body") == new.has("error"):
        raise Refusal(403, "give exactly one of body and error", code="REPLY_FORBIDDEN")
    issue = call.open_issue(message["issue_key"]) if message["issue_key"] else None
    if new.error:
        delivery.update({"state": "failed", "error": new.error})
        call.tables.save(MESSAGES, message)
        journal.record(call, issue, "message.delivery", delivery)
        return delivery
    if delivery["reply_id"]:
        return _follow_up(call, issue, new, call.load(MESSAGES, delivery["reply_id"]))
    posted = _post(call, issue, new, message)
    delivery.update({"state": "sent", "error": None, "reply_id": posted["id"]})
    call.tables.save(MESSAGES, message)
    return posted


def _follow_up(call: ApiCall, issue: Issue | None, new: _Reply, first: Message) -> Message:
    """A second reply is taken for a repeat, unless it says that it follows up with other words."""
    if not call.query(_ReplyQuery).follow_up:
        return _Repeated(**first, duplicate=True)
    for each in call.select(MESSAGES, "thread = ?", first["thread_id"]):
        if first["id"] in (each["id"], each["in_reply_to"]) and each["body"] == new.body:
            return _Repeated(**each, duplicate=True)
    return _post(call, issue, new, first)


def _conversation(call: ApiCall, root: Message) -> _Conversation:
    replies = call.select(MESSAGES, "thread = ? AND id != thread", root["id"])
    return {"message": root, "replies": replies}


@endpoints.add("GET /issues/{key}/messages/{message_id}")
def read_on_issue(call: ApiCall, key: str, message_id: str) -> _Conversation:
    message = call.load(MESSAGES, message_id)
    if message["issue_key"] != key:
        raise not_found(f"that message on {quoted(key)}")
    below = {message["id"]}
    replies = []
    for each in call.select(MESSAGES, "thread = ?", message["thread_id"]):
        if each["in_reply_to"] in below:
            below.add(each["id"])
            replies.append(each)
    return {"message": message, "replies": replies}


@endpoints.add("GET /messages/{message_id}")
def read(call: ApiCall, message_id: str) -> _Conversation:
    root = call.load(MESSAGES, call.load(MESSAGES, message_id)["thread_id"])
    if root["issue_key"] is None and not call.by_person:
        reader = call.query(_Reader).session
        if not reader:
            text = "name the session that reads a direct message"
            raise Refusal(400, text, code="SESSION_REQUIRED")
        recipient = (root["target"] or "").removeprefix("session:")
        if call.current_id(reader) != call.current_id(recipient):
            text = "that conversation is with another session"
            raise Refusal(403, text, code="THREAD_FORBIDDEN")
    return _conversation(call, root)


@endpoints.add("GET /agents/{session}/messages", person_only=True)
def list_direct(call: ApiCall, session: str) -> list[_Conversation]:
    target = f"session:{call.own_session(session)}"
    roots = call.select(MESSAGES, "target = ? AND id = thread", target, order="rowid DESC")
    return [_conversation(call, root) for root in roots]
