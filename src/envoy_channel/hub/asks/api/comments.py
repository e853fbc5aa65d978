"""Comments on an issue, and replies under an ask."""

import uuid

from envoy_channel.hub.asks import index, journal, rules
from envoy_channel.hub.asks.api import asks
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.events import Audience
from envoy_channel.hub.asks.refusal import Refusal
from envoy_channel.protocol.http import Json

endpoints = Endpoints()


@endpoints.add("POST /issues/*/comments", "INVALID_COMMENT")
def create(call: ApiCall, key: str) -> Json:
    issue = call.open_issue(key)
    call.body.refuse_unserved(
        anchor="documents",
        suggestion="documents",
        reply_to_block="documents",
        mentions="mentions",
        delivery="mentions",
    )
    root, ask = _thread(call, key)
    comment: Json = {
        "id": str(uuid.uuid4()),
        "issue_key": key,
        "author": call.actor,
        "body": call.body.text("body", rules.MAX_BODY),
        "reply_to": root,
        "ask_id": ask["id"] if ask else None,
        "turn": _turn(call, ask),
        "resolved": False,
        "created_at": call.now,
        "mentions": [],
        "deliveries": [],
        **dict.fromkeys(("anchor", "resolved_by", "resolved_at", "edited_at", "suggestion")),
    }
    if ask:
        asks.add_follower(call, ask["id"], rules.session_of(call.actor))
    _change(call, comment, "comment.created")
    call.status = 201
    turn = {"ask_waiting_on": comment["turn"]} if comment["turn"] else {}
    return {**comment, **turn, "advice": {"issue_status": issue["status"]}}


def _thread(call: ApiCall, key: str) -> tuple[str | None, Json | None]:
    """The first comment of the thread that a new one joins, or else the ask that it is under."""
    reply_to, ask_id = call.body.get("reply_to", str), call.body.get("ask_id", str)
    if reply_to and ask_id:
        raise call.body.invalid("give reply_to or ask_id, not both")
    if not (name := reply_to or ask_id):
        return None, None
    parent = call.load("comments" if reply_to else "asks", name)
    if parent["issue_key"] != key:
        raise call.body.invalid(f"{parent['id']} is on {parent['issue_key']}, not on {key}")
    if ask_id:
        return None, parent
    if parent["ask_id"]:
        return None, call.load("asks", parent["ask_id"])
    return parent["reply_to"] or parent["id"], None


def _turn(call: ApiCall, ask: Json | None) -> str | None:
    if not ask and call.body.get("turn", str) is not None:
        raise Refusal(400, "TURN_REQUIRES_ASK", "turn applies only to a reply under an ask")
    turn = call.body.choice("turn", ("agent", "human"), "human")
    if not ask or ask["state"] != "open":
        return None
    return "agent" if call.person else turn


def _change(call: ApiCall, comment: Json, kind: str) -> Json:
    call.store.save("comments", comment)
    index.add(call.store, "comment", comment)
    payload = {**comment, "artifact_name": ""}
    if ask_id := comment["ask_id"]:
        ask = call.load("asks", ask_id)
        payload.update(ask_question=ask["question"], ask_state=ask["state"])
        if turn := asks.shown(ask, asks.replies(call, ask_id)).get("waiting_on"):
            payload["ask_waiting_on"] = turn
        audience = Audience(asks.followers(call, ask_id))
    else:
        root = comment["reply_to"] or comment["id"]
        thread = [call.load("comments", root), *_replies(call, root)]
        authors = filter(None, (rules.session_of(each["author"]) for each in thread))
        audience = Audience(authors=dict.fromkeys(authors, "replied_in_a_comment_thread"))
    journal.record(call, call.load("issues", comment["issue_key"]), kind, payload, audience)
    return comment


def _replies(call: ApiCall, root: str) -> list[Json]:
    return call.store.records("SELECT doc FROM comments WHERE reply_to = ? ORDER BY rowid", root)


@endpoints.add("GET /issues/*/comments")
def list_comments(call: ApiCall, key: str) -> list[Json]:
    call.load("issues", key)
    return call.store.records("SELECT doc FROM comments WHERE issue_key = ? ORDER BY rowid", key)


@endpoints.add("GET /comments/*")
def read(call: ApiCall, comment_id: str) -> Json:
    comment = call.load("comments", comment_id)
    return {"comment": comment, "replies": _replies(call, comment["id"])}


@endpoints.add("POST /comments/*/resolve", "INVALID_COMMENT")
def resolve(call: ApiCall, comment_id: str) -> Json:
    comment = _editable(call, comment_id)
    if comment["resolved"]:
        return comment
    comment.update(resolved=True, resolved_by=call.actor, resolved_at=call.now)
    return _change(call, comment, "comment.resolved")


@endpoints.add("POST /comments/*/reopen", "INVALID_COMMENT", person_only=True)
def reopen(call: ApiCall, comment_id: str) -> Json:
    comment = _editable(call, comment_id)
    if not comment["resolved"]:
        return comment
    comment.update(resolved=False, resolved_by=None, resolved_at=None)
    return _change(call, comment, "comment.reopened")


@endpoints.add("PATCH /comments/*", "INVALID_COMMENT", person_only=True)
def edit(call: ApiCall, comment_id: str) -> Json:
    comment = _editable(call, comment_id)
    if not call.is_caller(comment["author"]):
        raise Refusal(403, "NOT_AUTHOR", "only its author can edit a comment")
    comment.update(body=call.body.text("body", rules.MAX_BODY), edited_at=call.now)
    return _change(call, comment, "comment.edited")


def _editable(call: ApiCall, comment_id: str) -> Json:
    comment = call.load("comments", comment_id)
    call.open_issue(comment["issue_key"])
    return comment
