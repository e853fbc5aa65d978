"""Lists of open asks: a session's, a project's, and all that wait for the person."""

import json
import sys
from collections import defaultdict
from datetime import datetime

from envoy_channel.hub.asks import rules
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.refusal import Refusal
from envoy_channel.hub.asks.store import Tables
from envoy_channel.protocol.http import Json

endpoints = Endpoints()


def open_asks(store: Tables, where: str = "1", *values: object, newest: int = -1) -> list[Json]:
    """Open asks with their replies: by the issue's priority, then the oldest first.

    A limit keeps the newest, so that a new ask shows even above a pile that nobody will answer.
    """
    rows = store.run(
        "SELECT id, doc, title, priority FROM ("
        "SELECT asks.rowid AS place, id, asks.doc, title, priority "
        f"FROM asks CROSS JOIN issues ON key = issue_key WHERE state = 'open' AND {where} "
        "ORDER BY place DESC LIMIT ?) ORDER BY priority IS NULL, priority, place",
        *values,
        newest,
    ).fetchall()
    threads = defaultdict(list)
    for reply in store.records(
        "SELECT doc FROM comments WHERE ask_id IN (SELECT value FROM json_each(?)) ORDER BY rowid",
        json.dumps([row[0] for row in rows]),
    ):
        threads[reply["ask_id"]].append(reply)
    found = []
    for ask_id, doc, title, priority in rows:
        ask, thread = json.loads(doc), threads[ask_id]
        ask["waiting_on"] = rules.waiting_on(thread[-1] if thread else None)
        ask["owner"] = {"issue": {"key": ask["issue_key"], "title": title}}
        ask.update(priority=priority, snoozed_until=None, thread=thread)
        found.append(ask)
    return found


@endpoints.add("GET /inbox")
def inbox(call: ApiCall) -> list[Json]:
    # Everyone who holds the person token shares one inbox, so `assignee` narrows nothing.
    if prefix := call.query.get("id_prefix"):
        by_id = "asks.rowid IN (SELECT rowid FROM asks WHERE id BETWEEN ? AND ?)"
        return open_asks(call.store, by_id, prefix, prefix + "~")
    newest = call.query.number("newest", 1, sys.maxsize, -1)
    if project := call.query.get("project"):
        call.load("projects", project)
    return open_asks(call.store, "project = coalesce(?, project)", project, newest=newest)


@endpoints.add("GET /asks/open")
def summary(call: ApiCall) -> Json:
    session, project = call.query.get("author_session"), call.query.get("project")
    if bool(session) == bool(project):
        code = "AUTHOR_SESSION_OR_PROJECT_" + ("CONFLICT" if session else "REQUIRED")
        raise Refusal(400, code, "give exactly one of author_session and project")
    if project:
        call.load("projects", project)
        asks = open_asks(call.store, "project = ?", project)
    else:
        line = json.dumps(call.roster.line(session or ""))
        by_author = "SELECT rowid FROM asks WHERE author IN (SELECT value FROM json_each(?))"
        asks = open_asks(call.store, f"asks.rowid IN ({by_author} AND state = 'open')", line)
    since = call.query.moment("since")
    for_people = sum(ask["waiting_on"] == "human" for ask in asks)
    return {
        "session_id": session or "",
        "as_of": call.now,
        "opened_since": since is not None and any(ask["created_at"] >= since for ask in asks),
        "count": len(asks),
        "waiting_on_human": for_people,
        "waiting_on_agent": len(asks) - for_people,
        "asks": [_row(ask, call.moment) for ask in asks],
    }


def _row(ask: Json, now: datetime) -> Json:
    kept = ("id", "question", "kind", "urgency", "created_at", "priority", "owner", "waiting_on")
    thread = ask["thread"]
    return {
        **{key: ask[key] for key in kept},
        "ref": f"/issues/{ask['issue_key']}/asks/{ask['id']}",
        "age_seconds": int((now - datetime.fromisoformat(ask["created_at"])).total_seconds()),
        "human_replied": any(reply["author"]["kind"] == "user" for reply in thread),
        "last_reply": {key: thread[-1][key] for key in ("author", "created_at")}
        if thread
        else None,
    }
