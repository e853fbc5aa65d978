"""Asking, answering, and following an ask."""

import uuid

from envoy_channel.hub.asks import index, journal, rules
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.events import Audience
from envoy_channel.hub.asks.fields import session_id
from envoy_channel.hub.asks.refusal import Refusal, not_found
from envoy_channel.protocol.http import Json

endpoints = Endpoints()


def followers(call: ApiCall, ask_id: str) -> list[str]:
    return call.store.column("SELECT session_id FROM followers WHERE ask_id = ?", ask_id)


def add_follower(call: ApiCall, ask_id: str, session: str | None) -> bool:
    """Whether the session is new to the ask."""
    sql = "INSERT OR IGNORE INTO followers VALUES (?, ?, ?)"
    return session is not None and call.store.run(sql, ask_id, session, call.now).rowcount > 0


def replies(call: ApiCall, ask_id: str) -> list[Json]:
    return call.store.records("SELECT doc FROM comments WHERE ask_id = ? ORDER BY rowid", ask_id)


def shown(ask: Json, thread: list[Json]) -> Json:
    if ask["state"] != "open":
        return ask
    return {**ask, "waiting_on": rules.waiting_on(thread[-1] if thread else None)}


def of_issue(call: ApiCall, key: str, state: str | None) -> list[Json]:
    where, values = ("AND state = ?", [key, state]) if state else ("", [key])
    sql = f"SELECT doc FROM asks WHERE issue_key = ? {where} ORDER BY rowid"
    return [shown(ask, replies(call, ask["id"])) for ask in call.store.records(sql, *values)]


def change(call: ApiCall, ask: Json, kind: str, **more: object) -> Json:
    """Save `ask` and tell its followers."""
    call.store.save("asks", ask)
    index.add(call.store, "ask", ask)
    issue = call.load("issues", ask["issue_key"])
    journal.record(call, issue, kind, {**ask, **more}, Audience(followers(call, ask["id"])))
    return ask


@endpoints.add("POST /issues/*/asks", "INVALID_ASK")
def create(call: ApiCall, key: str) -> Json:
    issue = call.open_issue(key)
    call.body.refuse_unserved(anchor="documents")
    ask = {
        "id": str(uuid.uuid4()),
        "issue_key": key,
        "author": call.actor,
        "kind": "question",
        **rules.wording(call.body),
        "anchor": None,
        "state": "open",
        "answer": None,
        "opened_event_id": journal.next_event_id(call),
        "created_at": call.now,
        "edited_at": None,
    }
    related = index.suggestions(call.store, ask["question"], issue["project"])
    add_follower(call, ask["id"], rules.session_of(call.actor))
    change(call, ask, "ask.opened")
    call.status = 201
    return {**ask, "advice": {"issue_status": issue["status"], "suggestions": related}}


@endpoints.add("GET /issues/*/asks")
def list_asks(call: ApiCall, key: str) -> list[Json]:
    call.load("issues", key)
    state = call.query.get("state") or "all"
    if state not in ("all", "open", "answered"):
        raise Refusal(400, "INVALID_ASK_STATE", "state must be one of all, open, answered")
    return of_issue(call, key, None if state == "all" else state)


@endpoints.add("GET /asks/*")
def read(call: ApiCall, ask_id: str) -> Json:
    ask = call.load("asks", ask_id)
    issue = call.load("issues", ask["issue_key"])
    thread = replies(call, ask["id"])
    history = call.store.records("SELECT doc FROM events WHERE about = ? ORDER BY id", ask["id"])
    following = call.store.run(
        "SELECT session_id, since FROM followers WHERE ask_id = ? ORDER BY since", ask["id"]
    )
    return {
        "ask": shown(ask, thread),
        "replies": thread,
        "edits": [
            {"previous": e["payload"]["previous"], "edited_by": e["actor"], "at": e["created_at"]}
            for e in history
            if e["type"] == "ask.edited"
        ],
        "answers": [e["payload"]["answer"] for e in history if e["type"] == "ask.answered"],
        "followers": [{"session_id": session, "since": since} for session, since in following],
        "claimant": issue["claim"] and issue["claim"]["actor"],
        **call.routing(issue["route"]),
    }


@endpoints.add("PATCH /asks/*", "INVALID_ASK")
def edit(call: ApiCall, ask_id: str) -> Json:
    ask = call.load("asks", ask_id)
    allowed = bool(call.person) or call.is_caller(ask["author"])
    edited = rules.edit(ask, call.body, call.now, allowed=allowed)
    previous = {key: ask[key] for key in rules.WORDING}
    return change(call, edited, "ask.edited", previous=previous, edited_by=call.actor)


@endpoints.add("POST /asks/*/resolve", "INVALID_RESOLUTION")
def resolve(call: ApiCall, ask_id: str) -> Json:
    kind = call.body.choice("kind", ("retracted", "resolved"))
    reason = call.body.text("reason", rules.MAX_BODY)
    ask = rules.resolve(call.load("asks", ask_id), kind, reason, call.actor, call.now)
    return change(call, ask, "ask.resolved")


@endpoints.add("POST /asks/*/answer", "INVALID_ANSWER", person_only=True)
def answer(call: ApiCall, ask_id: str) -> Json:
    ask = call.load("asks", ask_id)
    answered = rules.answer(ask, call.body, call.actor["id"], call.now)
    earlier = {"previous_answer": ask["answer"]} if ask["answer"] else {}
    return change(call, answered, "ask.answered", **earlier)


@endpoints.add("PUT /asks/*/followers/*")
def follow(call: ApiCall, ask_id: str, session: str) -> Json:
    ask = _followed(call, ask_id, session)
    if add_follower(call, ask["id"], session):
        _announce_follower(call, ask, session, "ask.follower_added")
    return {"ask_id": ask["id"], "session_id": session}


@endpoints.add("DELETE /asks/*/followers/*")
def unfollow(call: ApiCall, ask_id: str, session: str) -> Json:
    ask = _followed(call, ask_id, session)
    sql = "DELETE FROM followers WHERE ask_id = ? AND session_id = ?"
    if not sum(call.store.run(sql, ask["id"], name).rowcount for name in call.roster.line(session)):
        raise not_found(f"{session} among the ask's followers", "FOLLOWER_NOT_FOUND")
    _announce_follower(call, ask, session, "ask.follower_removed")
    return {"ask_id": ask["id"], "session_id": session}


def _followed(call: ApiCall, ask_id: str, session: str) -> Json:
    if rules.session_of(call.actor) not in (None, session_id(session)):
        raise Refusal(403, "FOLLOWER_FORBIDDEN", "a session follows and unfollows for itself only")
    return call.load("asks", ask_id)


def _announce_follower(call: ApiCall, ask: Json, session: str, kind: str) -> None:
    payload = {"ask_id": ask["id"], "session_id": session, "by": call.actor}
    journal.record(call, call.load("issues", ask["issue_key"]), kind, payload, Audience([session]))
