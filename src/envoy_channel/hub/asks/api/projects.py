"""Projects, search, and who is there."""

import re
import time
from typing import Annotated

from pydantic import Field

from envoy_channel.hub.asks import records, search
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.inputs import Body, Count, Query, Text, limit
from envoy_channel.hub.asks.records import Project
from envoy_channel.hub.asks.tables import ISSUES, PROJECTS, Tables
from envoy_channel.protocol.asks import DEFAULT_ISSUE, DEFAULT_PROJECT
from envoy_channel.protocol.dispatch_records import Identity, RelatedCheck, SearchResults
from envoy_channel.protocol.records import SessionRow
from envoy_channel.util.errors import Refusal

endpoints = Endpoints()

_SearchWords = Annotated[str, limit(1000)]


class _Found(SearchResults):
    limit: int
    took_ms: int


class _Caller(Identity):
    kind: str


class _NewProject(Body):
    code = "INVALID_PROJECT"
    key: str
    name: Annotated[Text, limit(80)]


class _SearchQuery(Query):
    q: _SearchWords = ""
    project: str | None = None
    limit: int = Field(20, ge=1, le=50)
    offset: Count = 0


class _Draft(Body):
    title: str = ""
    text: str = ""
    exclude_issue: str | None = None
    keywords_only: bool = True
    """There is no other kind of search here."""


def provide_default(tables: Tables, now: str) -> None:
    """The project and the issue that an ask goes to when it names none."""
    with tables.transaction():
        if not tables.find(PROJECTS, DEFAULT_PROJECT):
            inbox: Project = {"key": DEFAULT_PROJECT, "name": "Inbox", "created_at": now}
            tables.save(PROJECTS, inbox)
        if not tables.find(ISSUES, DEFAULT_ISSUE):
            issue = records.new_issue(DEFAULT_PROJECT, 1, "Questions from agents", records.HUB, now)
            issue["status"] = "in_progress"
            tables.save(ISSUES, issue)


@endpoints.add("GET /projects")
def list_projects(call: ApiCall) -> list[Project]:
    return call.select(PROJECTS, order="key")


@endpoints.add("POST /projects")
def create(call: ApiCall) -> Project:
    new = call.body(_NewProject)
    if not re.fullmatch("[A-Z][A-Z0-9]{1,9}", new.key):
        raise new.invalid("key must be 2 to 10 capitals and digits, starting with a capital")
    if call.find(PROJECTS, new.key):
        raise Refusal(409, f"project {new.key} already exists", code="PROJECT_EXISTS")
    project: Project = {"key": new.key, "name": new.name, "created_at": call.now}
    stored: Project = {**project, "created_by": call.actor}
    call.tables.save(PROJECTS, stored)
    call.status = 201
    return project


@endpoints.add("GET /search")
def find(call: ApiCall) -> _Found:
    started = time.perf_counter()
    query = call.query(_SearchQuery)
    match = search.expression(query.q)
    if match is None:
        raise query.invalid("q needs at least one word to look for")
    if query.project:
        call.load(PROJECTS, query.project)
    total = search.count(call, match, query.project)
    return {
        "results": search.find(call, match, query.project, query.limit, query.offset),
        "total": total,
        "reachable": total,
        "limit": query.limit,
        "offset": query.offset,
        "took_ms": round((time.perf_counter() - started) * 1000),
    }


@endpoints.add("POST /projects/{project}/related")
def related(call: ApiCall, project: str) -> RelatedCheck:
    call.load(PROJECTS, project)
    draft = call.body(_Draft)
    return search.suggestions(call, f"{draft.title} {draft.text}", project, draft.exclude_issue)


@endpoints.add("GET /whoami")
def whoami(call: ApiCall) -> _Caller:
    if call.by_person:
        return {"kind": "user", "login": call.actor["id"]}
    return {"kind": "agent", "owner": call.member or None}


@endpoints.add("GET /agents")
def agents(call: ApiCall) -> list[SessionRow]:
    return [row for row in call.sessions.values() if row.get("activity") != "stopped"]
