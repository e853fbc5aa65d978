"""Projects, search, and who is there."""

import re
import sys
import time

from envoy_channel.hub.asks import index
from envoy_channel.hub.asks.api import issues
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.refusal import Refusal
from envoy_channel.hub.asks.store import Tables
from envoy_channel.protocol.asks import DEFAULT_ISSUE, DEFAULT_PROJECT
from envoy_channel.protocol.http import Json

endpoints = Endpoints()


def provide_default(store: Tables, now: str) -> None:
    if store.find("issues", DEFAULT_ISSUE):
        return
    hub = {"kind": "system", "id": "hub"}
    issue = issues.blank(DEFAULT_PROJECT, 1, "Questions from agents", hub, now)
    with store.transaction():
        store.save("projects", {"key": DEFAULT_PROJECT, "name": "Inbox", "created_at": now})
        store.save("issues", {**issue, "status": "in_progress"})


@endpoints.add("GET /projects")
def list_projects(call: ApiCall) -> list[Json]:
    return call.store.records("SELECT doc FROM projects ORDER BY key")


@endpoints.add("POST /projects", "INVALID_PROJECT")
def create(call: ApiCall) -> Json:
    key = call.body.text("key", 100)
    if not re.fullmatch("[A-Z][A-Z0-9]{1,9}", key):
        raise call.body.invalid("key must be 2 to 10 capitals and digits, starting with a capital")
    if call.store.find("projects", key):
        raise Refusal(409, "PROJECT_EXISTS", f"project {key} already exists")
    project = {"key": key, "name": call.body.text("name", 80), "created_at": call.now}
    call.store.save("projects", {**project, "created_by": call.actor})
    call.status = 201
    return project


@endpoints.add("GET /search")
def search(call: ApiCall) -> Json:
    started = time.perf_counter()
    query = call.query.get("q") or ""
    if len(query) > 1000:
        raise Refusal(400, "CAP_EXCEEDED", f"q is too long: {len(query)}/1000")
    if (match := index.expression(query)) is None:
        raise Refusal(400, "INVALID_QUERY", "q needs at least one word to look for")
    if project := call.query.get("project"):
        call.load("projects", project)
    limit = call.query.number("limit", 1, 50, 20)
    offset = call.query.number("offset", 0, sys.maxsize, 0)
    total = index.count(call.store, match, project)
    return {
        "results": index.find(call.store, match, project, limit, offset),
        "total": total,
        "reachable": total,
        "limit": limit,
        "offset": offset,
        "took_ms": round((time.perf_counter() - started) * 1000),
    }


@endpoints.add("POST /projects/*/related")
def related(call: ApiCall, project: str) -> Json:
    call.load("projects", project)
    call.body.get("keywords_only", bool)  # There is no other kind of search here.
    text = " ".join(call.body.get(key, str) or "" for key in ("title", "text"))
    return index.suggestions(call.store, text, project, call.body.get("exclude_issue", str))


@endpoints.add("GET /whoami")
def whoami(call: ApiCall) -> Json:
    return (
        {"kind": "user", "login": call.person} if call.person else {"kind": "agent", "owner": None}
    )


@endpoints.add("GET /agents")
def agents(call: ApiCall) -> list[Json]:
    return [row for session, row in call.sessions.items() if call.is_live(session)]
