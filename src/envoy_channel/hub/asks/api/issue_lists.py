"""Listing and reading issues."""

from typing import TypedDict

from pydantic import Field

from envoy_channel.hub.asks.api import asks, issues, unserved
from envoy_channel.hub.asks.call import ApiCall, Endpoints, Routing
from envoy_channel.hub.asks.inputs import Count, Moment, Query
from envoy_channel.hub.asks.records import Ask, Event, Issue
from envoy_channel.hub.asks.tables import EVENTS, ISSUES, PROJECTS
from envoy_channel.protocol.dispatch_records import Artifact, Progress
from envoy_channel.util import jsontext

endpoints = Endpoints()


class _Row(Issue, Routing):
    open_asks: int
    progress: Progress


class _Page(TypedDict):
    issues: list[_Row]
    total: int
    limit: int
    offset: int


class _Details(issues.ShownIssue, Routing):
    artifacts: list[Artifact]
    documents_not_served: str
    open_asks: list[Ask]
    children: list[Issue]
    progress: Progress


class _IssuesQuery(Query):
    project: str | None = None
    status: issues.Status | None = None
    parent: str | None = None
    label: str | None = None
    updated_since: Moment = None
    route_status: str | None = None
    limit: int = Field(50, ge=1, le=250)
    offset: Count = 0


class _EventsQuery(Query):
    after: Count = 0
    limit: int = Field(200, ge=1, le=200)


@endpoints.add("GET /issues")
def list_issues(call: ApiCall) -> _Page | list[_Row]:
    """All of them as a list, or one page if the query names one."""
    query = call.query(_IssuesQuery)
    filters = _filters(call, query)
    where = " AND ".join(filters) or "1"
    paged = query.has("limit") or query.has("offset")
    found = call.tables.select(
        ISSUES,
        f"WHERE {where} ORDER BY project, rank LIMIT ? OFFSET ?",
        *filters.values(),
        query.limit if paged else -1,
        query.offset,
    )
    rows = [_row(call, issue) for issue in found]
    if not paged:
        return rows
    total = call.tables.value(f"SELECT count(*) FROM issues WHERE {where}", *filters.values())
    return {"issues": rows, "total": total, "limit": query.limit, "offset": query.offset}


def _filters(call: ApiCall, query: _IssuesQuery) -> dict[str, str]:
    """Each SQL condition that the query asks for, with its value."""
    if query.project:
        call.load(PROJECTS, query.project)
    priorities = call.query_values("priority")
    if not set(priorities) <= {"0", "1", "2", "3", "none"}:
        raise query.invalid("priority must be 0, 1, 2, 3 or none")
    routes = None
    if query.route_status:
        used = call.tables.column("SELECT DISTINCT route FROM issues WHERE route IS NOT NULL")
        fitting = [
            each for each in used if call.routing(each)["route_status"] == query.route_status
        ]
        routes = jsontext.compact(fitting)
    filters = {
        "project = ?": query.project,
        "status = ?": query.status,
        "parent = ?": query.parent,
        "updated_at >= ?": query.updated_since,
        "json_valid(doc) AND ? IN (SELECT value FROM json_each(doc, '$.labels'))": query.label,
        "instr(?, coalesce(priority, 'none'))": " ".join(priorities),
        "route IN (SELECT value FROM json_each(?))": routes,
    }
    return {condition: value for condition, value in filters.items() if value}


def _row(call: ApiCall, issue: Issue) -> _Row:
    open_asks = call.tables.value(
        "SELECT count(*) FROM asks WHERE issue_key = ? AND state = 'open'", issue["key"]
    )
    children = call.tables.column("SELECT status FROM issues WHERE parent = ?", issue["key"])
    routing = call.routing(issue["route"])
    return {**issue, **routing, "open_asks": open_asks, "progress": _progress(children)}


def _progress(children: list[str]) -> Progress:
    if not children:
        return {"tasks": None, "children": None}
    return {"tasks": None, "children": {"done": children.count("done"), "total": len(children)}}


@endpoints.add("GET /issues/{key}")
def read(call: ApiCall, key: str) -> _Details:
    issue = call.load(ISSUES, key)
    children = call.select(ISSUES, "parent = ?", key, order="rank")
    return {
        **issues.shown(call, issue),
        **call.routing(issue["route"]),
        "artifacts": [],
        "documents_not_served": unserved.NO_DOCUMENTS,
        "open_asks": asks.of_issue(call, key, "open"),
        "children": children,
        "progress": _progress([child["status"] for child in children]),
    }


@endpoints.add("GET /issues/{key}/events")
def list_events(call: ApiCall, key: str) -> list[Event]:
    call.load(ISSUES, key)
    query = call.query(_EventsQuery)
    later = "issue_key = ? AND seq > ?"
    return call.select(EVENTS, later, key, query.after, order="seq", limit=query.limit)
