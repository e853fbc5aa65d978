"""Comments on an issue, and replies under an ask."""

import uuid
from typing import Annotated, Literal, TypedDict

from envoy_channel.hub.asks import journal, rules, search
from envoy_channel.hub.asks.api import asks
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.events import Audience
from envoy_channel.hub.asks.inputs import Body, NoDocuments, Prose, unserved
from envoy_channel.hub.asks.records import Ask, Comment, session_of
from envoy_channel.hub.asks.tables import ASKS, COMMENTS, ISSUES
from envoy_channel.protocol.dispatch_records import Advice
from envoy_channel.protocol.http import Json
from envoy_channel.util.errors import Refusal

endpoints = Endpoints()


class _Created(Comment):
    advice: Advice


class _Reply(_Created):
    ask_waiting_on: str


class _Thread(TypedDict):
    comment: Comment
    replies: list[Comment]


class _CommentText(Body):
    code = "INVALID_COMMENT"
    body: Prose


class _NewComment(_CommentText):
    reply_to: str | None = None
    ask_id: str | None = None
    turn: Literal["agent", "human"] | None = None
    anchor: NoDocuments = None
    suggestion: NoDocuments = None
    reply_to_block: NoDocuments = None
    mentions: Annotated[object, unserved("mentions")] = None
    delivery: Annotated[object, unserved("mentions")] = None


@endpoints.add("POST /issues/{key}/comments")
def create(call: ApiCall, key: str) -> _Created:
    issue = call.open_issue(key)
    new = call.body(_NewComment)
    root, ask = _thread(call, key, new)
    comment: Comment = {
        "id": str(uuid.uuid4()),
        "issue_key": key,
        "author": call.actor,
        "body": new.body,
        "reply_to": root,
        "ask_id": ask["id"] if ask else None,
        "turn": _turn(call, ask, new),
        "resolved": False,
        "resolved_by": None,
        "resolved_at": None,
        "created_at": call.now,
        "edited_at": None,
        "mentions": [],
        "deliveries": [],
        "anchor": None,
        "suggestion": None,
    }
    if ask:
        asks.add_follower(call, ask, session_of(call.actor))
    if ask and "member" in ask:
        comment["member"] = ask["member"]
    _save(call, comment, "comment.created")
    call.status = 201
    created = _Created(**comment, advice={"issue_status": issue["status"]})
    return _Reply(**created, ask_waiting_on=comment["turn"]) if comment["turn"] else created


def _thread(call: ApiCall, key: str, new: _NewComment) -> tuple[str | None, Ask | None]:
    """The first comment of the thread that a new one joins, or else the ask that it is under."""
    if new.reply_to and new.ask_id:
        raise new.invalid("give reply_to or ask_id, not both")
    parent = call.load(COMMENTS, new.reply_to) if new.reply_to else None
    ask_id = parent["ask_id"] if parent else new.ask_id
    ask = call.load(ASKS, ask_id) if ask_id else None
    named = parent or ask
    if named and named["issue_key"] != key:
        raise new.invalid(f"{named['id']} is on {named['issue_key']}, not on {key}")
    if parent and not ask:
        return parent["reply_to"] or parent["id"], None
    return None, ask


def _turn(call: ApiCall, ask: Ask | None, new: _NewComment) -> str | None:
    if new.turn and not ask:
        raise Refusal(400, "turn applies only to a reply under an ask", code="TURN_REQUIRES_ASK")
    if not ask or ask["state"] != "open":
        return None
    return "agent" if call.by_person else new.turn or "human"


def _save(call: ApiCall, comment: Comment, event: str) -> Comment:
    key = comment["issue_key"]
    call.tables.save(COMMENTS, comment)
    search.add(call, "comment", comment["id"], key, comment["body"], comment.get("member", ""))
    about: Json = {**comment, "artifact_name": ""}
    if comment["ask_id"]:
        ask = call.load(ASKS, comment["ask_id"])
        about.update(ask_question=ask["question"], ask_state=ask["state"])
        if ask["state"] == "open":
            about["ask_waiting_on"] = rules.waiting_on(asks.replies(call, ask))
        audience = Audience(asks.followers(call, ask))
    else:
        root = comment["reply_to"] or comment["id"]
        thread = call.select(COMMENTS, "id = ? OR reply_to = ?", root, root)
        authors = filter(None, (session_of(each["author"]) for each in thread))
        audience = Audience(authors=dict.fromkeys(authors, "replied_in_a_comment_thread"))
    journal.record(call, call.load(ISSUES, key), event, about, audience)
    return comment


@endpoints.add("GET /issues/{key}/comments")
def list_comments(call: ApiCall, key: str) -> list[Comment]:
    call.load(ISSUES, key)
    return call.select(COMMENTS, "issue_key = ?", key)


@endpoints.add("GET /comments/{comment_id}")
def read(call: ApiCall, comment_id: str) -> _Thread:
    comment = call.load(COMMENTS, comment_id)
    return {"comment": comment, "replies": call.select(COMMENTS, "reply_to = ?", comment["id"])}


@endpoints.add("POST /comments/{comment_id}/resolve")
def resolve(call: ApiCall, comment_id: str) -> Comment:
    comment = _editable(call, comment_id)
    if comment["resolved"]:
        return comment
    comment.update({"resolved": True, "resolved_by": call.actor, "resolved_at": call.now})
    return _save(call, comment, "comment.resolved")


@endpoints.add("POST /comments/{comment_id}/reopen", person_only=True)
def reopen(call: ApiCall, comment_id: str) -> Comment:
    comment = _editable(call, comment_id)
    if not comment["resolved"]:
        return comment
    comment.update({"resolved": False, "resolved_by": None, "resolved_at": None})
    return _save(call, comment, "comment.reopened")


@endpoints.add("PATCH /comments/{comment_id}", person_only=True)
def edit(call: ApiCall, comment_id: str) -> Comment:
    comment = _editable(call, comment_id)
    new = call.body(_CommentText)
    if not call.is_caller(comment["author"]):
        raise Refusal(403, "only its author can edit a comment", code="NOT_AUTHOR")
    comment.update({"body": new.body, "edited_at": call.now})
    return _save(call, comment, "comment.edited")


def _editable(call: ApiCall, comment_id: str) -> Comment:
    comment = call.load(COMMENTS, comment_id)
    call.open_issue(comment["issue_key"])
    return comment
