"""What waits for a person, and what people have written to a session."""

import sys
from collections import defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple, TypedDict

from pydantic import Field

from envoy_channel.hub.asks import rules
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.inputs import Moment, Query
from envoy_channel.hub.asks.records import Ask, Comment, stamp
from envoy_channel.hub.asks.tables import ASKS, COMMENTS, ISSUES, MESSAGES, PROJECTS
from envoy_channel.protocol import dispatch_records
from envoy_channel.protocol.dispatch_records import Actor, AnswersListing, Owner, PersonsWords
from envoy_channel.util import jsontext
from envoy_channel.util.errors import Refusal
from envoy_channel.util.text import utf16_length

endpoints = Endpoints()

_IN_LIST = "IN (SELECT value FROM json_each(?))"
_IN_PROJECT = "issue_key GLOB ? || '-*'"


class OpenAsk(Ask):
    """An ask as the inbox lists it."""

    waiting_on: str
    owner: Owner
    priority: int | None
    snoozed_until: None
    thread: list[Comment]


class _LastReply(TypedDict):
    author: Actor
    created_at: str


class _SummaryRow(dispatch_records.OpenAsk):
    kind: str
    urgency: str
    created_at: str
    human_replied: bool
    last_reply: _LastReply | None


class _Summary(TypedDict):
    session_id: str
    as_of: str
    opened_since: bool
    count: int
    waiting_on_human: int
    waiting_on_agent: int
    asks: list[_SummaryRow]


class _Answers(AnswersListing):
    session_id: str
    since: str


class _Heard(NamedTuple):
    """A row of the table `heard`."""

    kind: str
    id: str
    relation: str
    replaced: int
    at: str


class _InboxQuery(Query):
    id_prefix: str | None = None
    project: str | None = None
    newest: int = Field(-1, ge=1, le=sys.maxsize)


class _OpenQuery(Query):
    author_session: str | None = None
    project: str | None = None
    since: Moment = None


class _AnswersQuery(Query):
    since: Moment = None
    max_chars: int = Field(sys.maxsize, ge=1, le=100_000)


def open_asks(call: ApiCall, where: str = "1", *values: object, newest: int = -1) -> list[OpenAsk]:
    """Open asks with their replies: by the issue's priority, then the oldest first.

    A limit keeps the newest, so that a new ask shows even above a pile that nobody will answer.
    """
    asks = call.select(
        ASKS, f"state = 'open' AND {where}", *values, order="rowid DESC", limit=newest
    )
    threads = defaultdict(list)
    ids = jsontext.compact([ask["id"] for ask in asks])
    for reply in call.select(COMMENTS, f"ask_id {_IN_LIST}", ids):
        threads[reply["ask_id"]].append(reply)
    keys = jsontext.compact(list({ask["issue_key"] for ask in asks}))
    rows = call.tables.run(f"SELECT key, title, priority FROM issues WHERE key {_IN_LIST}", keys)
    issues = {key: (title or "", priority) for key, title, priority in rows}

    found: list[OpenAsk] = []
    for ask in reversed(asks):
        title, priority = issues.get(ask["issue_key"], ("", None))
        thread = threads[ask["id"]]
        found.append(
            {
                **ask,
                "waiting_on": rules.waiting_on(thread),
                "owner": {"issue": {"key": ask["issue_key"], "title": title}},
                "priority": priority,
                "snoozed_until": None,
                "thread": thread,
            }
        )
    return sorted(found, key=lambda ask: (ask["priority"] is None, ask["priority"] or 0))


@endpoints.add("GET /inbox")
def inbox(call: ApiCall) -> list[OpenAsk]:
    # An ask goes to its session's own person, so `assignee` narrows nothing.
    query = call.query(_InboxQuery)
    if query.id_prefix:
        by_id = "rowid IN (SELECT rowid FROM asks WHERE id BETWEEN ? AND ?)"
        return open_asks(call, by_id, query.id_prefix, query.id_prefix + "~")
    if query.project:
        call.load(PROJECTS, query.project)
        return open_asks(call, _IN_PROJECT, query.project, newest=query.newest)
    return open_asks(call, newest=query.newest)


@endpoints.add("GET /asks/open")
def summary(call: ApiCall) -> _Summary:
    query = call.query(_OpenQuery)
    if query.project and not query.author_session:
        call.load(PROJECTS, query.project)
        asks = open_asks(call, _IN_PROJECT, query.project)
    elif query.author_session and not query.project:
        ids = jsontext.compact(call.roster.line(query.author_session))
        by_author = f"SELECT rowid FROM asks WHERE author {_IN_LIST} AND state = 'open'"
        asks = open_asks(call, f"rowid IN ({by_author})", ids)
    else:
        code = "AUTHOR_SESSION_OR_PROJECT_" + ("CONFLICT" if query.project else "REQUIRED")
        raise Refusal(400, "give exactly one of author_session and project", code=code)
    for_people = sum(ask["waiting_on"] == "human" for ask in asks)
    since = query.since
    return {
        "session_id": query.author_session or "",
        "as_of": call.now,
        "opened_since": since is not None and any(ask["created_at"] >= since for ask in asks),
        "count": len(asks),
        "waiting_on_human": for_people,
        "waiting_on_agent": len(asks) - for_people,
        "asks": [_summary_row(ask, call.moment) for ask in asks],
    }


def _summary_row(ask: OpenAsk, now: datetime) -> _SummaryRow:
    last_reply: _LastReply | None = None
    if ask["thread"]:
        last = ask["thread"][-1]
        last_reply = {"author": last["author"], "created_at": last["created_at"]}
    return {
        "id": ask["id"],
        "kind": ask["kind"],
        "question": ask["question"],
        "urgency": ask["urgency"],
        "created_at": ask["created_at"],
        "waiting_on": ask["waiting_on"],
        "owner": ask["owner"],
        "priority": ask["priority"],
        "ref": f"/issues/{ask['issue_key']}/asks/{ask['id']}",
        "age_seconds": int((now - datetime.fromisoformat(ask["created_at"])).total_seconds()),
        "human_replied": any(reply["author"]["kind"] == "user" for reply in ask["thread"]),
        "last_reply": last_reply,
    }


@endpoints.add("GET /agents/{session}/answers")
def answers(call: ApiCall, session: str) -> _Answers:
    """For a session to read back after its context was compacted."""
    query = call.query(_AnswersQuery)
    since = query.since or stamp(call.moment - timedelta(hours=72))
    if not stamp(call.moment - timedelta(days=7)) <= since <= call.now:
        raise query.invalid("since must be within the last 7 days")
    rows = call.tables.run(
        "SELECT kind, id, relation, replaced, at FROM heard WHERE session_id = ? AND at >= ? "
        "ORDER BY at DESC, id DESC",
        call.own_session(session),
        since,
    ).fetchall()
    room = query.max_chars
    items = []
    for heard in map(_Heard._make, rows):
        words = _persons_words(call, session, heard)
        if words is None:
            continue
        if heard.replaced:
            words["replaced"] = True
        items.append(words)
        room -= utf16_length(words["text"])
        if room < 0:
            break
    return {"session_id": session, "since": since, "total": len(rows), "items": items}


def _persons_words(call: ApiCall, session: str, heard: _Heard) -> PersonsWords | None:
    """None if the record is damaged."""
    if heard.kind == "ask":
        return _answer(call, session, heard)
    if heard.kind == "comment":
        return _comment(call, session, heard)
    message = call.find(MESSAGES, heard.id)
    if message is None:
        return None
    return _placed(call, session, heard, message["issue_key"], message["author"], message["body"])


def _answer(call: ApiCall, session: str, heard: _Heard) -> PersonsWords | None:
    ask = call.find(ASKS, heard.id)
    if ask is None or ask["answer"] is None:
        return None
    answer = ask["answer"]
    author: Actor = {"kind": "user", "id": answer["user"]}
    words = _placed(call, session, heard, ask["issue_key"], author, answer["text"] or "")
    words["kind"] = "answer"
    words["ask"] = {"id": ask["id"], "question": ask["question"]}
    if answer["selected"]:
        words["selected"] = answer["selected"]
    return words


def _comment(call: ApiCall, session: str, heard: _Heard) -> PersonsWords | None:
    comment = call.find(COMMENTS, heard.id)
    if comment is None:
        return None
    words = _placed(call, session, heard, comment["issue_key"], comment["author"], comment["body"])
    if comment["edited_at"]:
        words["edited_at"] = comment["edited_at"]
    if comment["ask_id"] and (ask := call.find(ASKS, comment["ask_id"])):
        words["ask"] = {"id": ask["id"], "question": ask["question"]}
    return words


def _placed(
    call: ApiCall, session: str, heard: _Heard, issue_key: str | None, author: Actor, text: str
) -> PersonsWords:
    """The words, with the issue that they are on, if any."""
    words: PersonsWords = {
        "id": heard.id,
        "relation": heard.relation,
        "at": heard.at,
        "kind": heard.kind,
        "author": author,
        "text": text,
        "owner": None,
        "ref": None,
        "href": f"/agents/{session}/live",
    }
    if issue := call.find(ISSUES, issue_key) if issue_key else None:
        words["owner"] = {"issue": {"key": issue["key"], "title": issue["title"]}}
        words["ref"] = f"dispatch://{issue_key}/{heard.kind}/{heard.id}"
        words["href"] = f"/issues/{issue_key}/{heard.kind}s/{heard.id}"
    return words
