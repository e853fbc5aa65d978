"""Asking, answering, and following an ask."""

import uuid
from typing import Literal, TypedDict

from envoy_channel.hub.asks import journal, records, rules, search
from envoy_channel.hub.asks.call import ApiCall, Endpoints, Routing
from envoy_channel.hub.asks.events import Audience
from envoy_channel.hub.asks.inputs import Query, not_found
from envoy_channel.hub.asks.records import Ask, Comment, session_of
from envoy_channel.hub.asks.tables import ASKS, COMMENTS, EVENTS, ISSUES
from envoy_channel.protocol.dispatch_records import Actor, Advice, AskAnswer
from envoy_channel.protocol.http import Json
from envoy_channel.util.errors import Refusal

endpoints = Endpoints()


class _Waiting(Ask):
    waiting_on: str


class _CreatedAsk(Ask):
    advice: Advice


class _Edit(TypedDict):
    previous: Json
    """The wording before it."""
    edited_by: Actor
    at: str


class _Follower(TypedDict):
    session_id: str
    since: str


class _AskThread(Routing):
    ask: Ask
    replies: list[Comment]
    edits: list[_Edit]
    answers: list[AskAnswer]
    followers: list[_Follower]
    claimant: Actor | None
    route: str | None


class _Following(TypedDict):
    ask_id: str
    session_id: str


class _ByState(Query):
    code = "INVALID_ASK_STATE"
    state: Literal["all", "open", "answered"] = "all"


def followers(call: ApiCall, ask: Ask) -> list[str]:
    return call.tables.column("SELECT session_id FROM followers WHERE ask_id = ?", ask["id"])


def add_follower(call: ApiCall, ask: Ask, session: str | None) -> bool:
    """Whether the session is new to the ask."""
    sql = "INSERT OR IGNORE INTO followers VALUES (?, ?, ?)"
    return session is not None and call.tables.run(sql, ask["id"], session, call.now).rowcount > 0


def replies(call: ApiCall, ask: Ask) -> list[Comment]:
    return call.select(COMMENTS, "ask_id = ?", ask["id"])


def of_issue(call: ApiCall, key: str, state: str | None) -> list[Ask]:
    if state:
        found = call.select(ASKS, "issue_key = ? AND state = ?", key, state)
    else:
        found = call.select(ASKS, "issue_key = ?", key)
    return [_shown(ask, replies(call, ask)) for ask in found]


def save(call: ApiCall, ask: Ask, event: str, **more: object) -> Ask:
    """Store `ask` and tell its followers. `more` goes into the event."""
    call.tables.save(ASKS, ask)
    if ask["answer"]:
        words = [ask["question"], rules.answer_text(ask["answer"])]
    else:
        words = [ask["question"], *(option["label"] for option in ask["options"])]
    search.add(call, "ask", ask["id"], ask["issue_key"], " ".join(words), ask.get("member", ""))
    issue = call.load(ISSUES, ask["issue_key"])
    journal.record(call, issue, event, {**ask, **more}, Audience(followers(call, ask)))
    return ask


def _shown(ask: Ask, thread: list[Comment]) -> Ask:
    return _Waiting(**ask, waiting_on=rules.waiting_on(thread)) if ask["state"] == "open" else ask


@endpoints.add("POST /issues/{key}/asks")
def create(call: ApiCall, key: str) -> _CreatedAsk:
    issue = call.open_issue(key)
    new = call.body(rules.NewAsk)
    ask = records.new_ask(str(uuid.uuid4()), key, new.question, call.actor, call.now)
    ask = rules.reworded(ask, new)
    ask["opened_event_id"] = journal.next_event_id(call)
    if call.member:
        ask["member"] = call.member
    related = search.suggestions(call, ask["question"], issue["project"])
    add_follower(call, ask, session_of(call.actor))
    save(call, ask, "ask.opened")
    call.status = 201
    return {**ask, "advice": {"issue_status": issue["status"], "suggestions": related}}


@endpoints.add("GET /issues/{key}/asks")
def list_asks(call: ApiCall, key: str) -> list[Ask]:
    call.load(ISSUES, key)
    state = call.query(_ByState).state
    return of_issue(call, key, None if state == "all" else state)


@endpoints.add("GET /asks/{ask_id}")
def read(call: ApiCall, ask_id: str) -> _AskThread:
    ask = call.load(ASKS, ask_id)
    issue = call.load(ISSUES, ask["issue_key"])
    thread = replies(call, ask)
    history = call.select(EVENTS, "about = ?", ask["id"])
    following = call.tables.run(
        "SELECT session_id, since FROM followers WHERE ask_id = ? ORDER BY since", ask["id"]
    )
    return {
        "ask": _shown(ask, thread),
        "replies": thread,
        "edits": [
            {"previous": e["payload"]["previous"], "edited_by": e["actor"], "at": e["created_at"]}
            for e in history
            if e["type"] == "ask.edited"
        ],
        "answers": [e["payload"]["answer"] for e in history if e["type"] == "ask.answered"],
        "followers": [{"session_id": session, "since": since} for session, since in following],
        "claimant": issue["claim"]["actor"] if issue["claim"] else None,
        "route": issue["route"],
        **call.routing(issue["route"]),
    }


@endpoints.add("PATCH /asks/{ask_id}")
def edit(call: ApiCall, ask_id: str) -> Ask:
    ask = call.load(ASKS, ask_id)
    wording = call.body(rules.Wording)
    allowed = call.by_person or call.is_caller(ask["author"])
    edited = rules.edit(ask, wording, call.now, allowed=allowed)
    previous = {key: value for key, value in ask.items() if key in rules.WORDING}
    return save(call, edited, "ask.edited", previous=previous, edited_by=call.actor)


@endpoints.add("POST /asks/{ask_id}/resolve")
def resolve(call: ApiCall, ask_id: str) -> Ask:
    new = call.body(rules.NewResolution)
    ask = rules.resolve(call.load(ASKS, ask_id), new.kind, new.reason, call.actor, call.now)
    return save(call, ask, "ask.resolved")


@endpoints.add("POST /asks/{ask_id}/answer", person_only=True)
def answer(call: ApiCall, ask_id: str) -> Ask:
    ask = call.load(ASKS, ask_id)
    answered = rules.answer(ask, call.body(rules.NewAnswer), call.actor["id"], call.now)
    earlier = {"previous_answer": ask["answer"]} if ask["answer"] else {}
    return save(call, answered, "ask.answered", **earlier)


@endpoints.add("PUT /asks/{ask_id}/followers/{session}")
def follow(call: ApiCall, ask_id: str, session: str) -> _Following:
    ask = _followed(call, ask_id, session)
    if add_follower(call, ask, session):
        _announce_follower(call, ask, session, "ask.follower_added")
    return {"ask_id": ask["id"], "session_id": session}


@endpoints.add("DELETE /asks/{ask_id}/followers/{session}")
def unfollow(call: ApiCall, ask_id: str, session: str) -> _Following:
    ask = _followed(call, ask_id, session)
    sql = "DELETE FROM followers WHERE ask_id = ? AND session_id = ?"
    removed = [call.tables.run(sql, ask["id"], each).rowcount for each in call.roster.line(session)]
    if not any(removed):
        raise not_found(f"{session} among the ask's followers", "FOLLOWER_NOT_FOUND")
    _announce_follower(call, ask, session, "ask.follower_removed")
    return {"ask_id": ask["id"], "session_id": session}


def _followed(call: ApiCall, ask_id: str, session: str) -> Ask:
    call.own_session(session)
    if session_of(call.actor) not in (None, session):
        text = "a session follows and unfollows for itself only"
        raise Refusal(403, text, code="FOLLOWER_FORBIDDEN")
    return call.load(ASKS, ask_id)


def _announce_follower(call: ApiCall, ask: Ask, session: str, event: str) -> None:
    about = {"ask_id": ask["id"], "session_id": session, "by": call.actor}
    if "member" in ask:
        about["member"] = ask["member"]
    journal.record(call, call.load(ISSUES, ask["issue_key"]), event, about, Audience([session]))
