"""Creating, listing and reading issues."""

import json
import re
import sys

from envoy_channel.hub.asks import index, journal
from envoy_channel.hub.asks.api import asks, issue_fields, unserved
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.fields import quoted
from envoy_channel.hub.asks.refusal import Refusal, not_found
from envoy_channel.protocol.http import Json

endpoints = Endpoints()


def blank(project: str, number: int, title: str, actor: Json, now: str) -> Json:
    unset = "priority parent assignee claim route repo resolved_repo closed_at primary_artifact_id"
    return {
        "key": f"{project}-{number}",
        "project": project,
        "number": number,
        "title": title,
        "status": "triage",
        "rank": number,
        "labels": [],
        "blocked_by": [],
        "external_links": [],
        "components": {"mode": "inherit", "ids": [], "unknown": []}
        | {"reason": None, "inherited_from": None},
        "created_by": actor,
        "created_at": now,
        "updated_at": now,
        **dict.fromkeys(unset.split()),
    }


def shown(call: ApiCall, issue: Json) -> Json:
    return {**issue, "last_seq": journal.last_seq(call, issue["key"])}


def tell_parent(call: ApiCall, parent: str | None, kind: str, child: Json, **more: str) -> None:
    if parent:
        journal.record(call, call.load("issues", parent), kind, {"child_key": child["key"], **more})


@endpoints.add("POST /issues", "INVALID_ISSUE")
def create(call: ApiCall) -> Json:
    project = call.load("projects", call.body.text("project", 10))["key"]
    call.body.refuse_unserved(spec="documents (an issue's spec)")
    last = call.store.value("SELECT max(number) FROM issues WHERE project = ?", project) or 0
    issue = blank(project, last + 1, call.body.text("title", 1000), call.actor, call.now)
    issue["rank"] = issue_fields.last_rank(call, project) + 1
    issue.update(issue_fields.read(call, issue))
    force = call.body.get("force", bool)
    if external := call.body.optional_text("external", 300):
        if held := _linked(call, external):
            return {**shown(call, call.load("issues", held)), "created": False}
        issue["external_links"] = [{"url": _addresses(external)[0]}]
        issue_fields.save_links(call, issue)
    elif not force:
        _refuse_duplicate(call, issue)
    related = index.suggestions(call.store, issue["title"], project)
    call.store.save("issues", issue)
    index.add(call.store, "issue", issue)
    journal.record(call, issue, "issue.created", issue)
    tell_parent(call, issue["parent"], "child.added", issue)
    call.status = 201
    return {**shown(call, issue), "created": True, "advice": {"suggestions": related}}


def _refuse_duplicate(call: ApiCall, issue: Json) -> None:
    terms = index.terms(issue["title"])
    candidates = [
        {key: hit["owner"][key] for key in ("key", "title", "status")}
        | {"snippet": hit["snippet"], "shared_terms": len(terms), "href": hit["href"]}
        for hit in index.alike(call.store, terms, issue["project"])
        if hit["owner"]["status"] != "done"
        and len(terms) >= 0.75 * len(index.terms(hit["owner"]["title"]))
    ]
    if candidates:
        raise Refusal(
            409,
            "POSSIBLE_DUPLICATE",
            f"{candidates[0]['key']} is open and has nearly the same title",
            candidates=candidates[:5],
        )


def _addresses(external: str) -> list[str]:
    if not (found := re.fullmatch(r"([\w.-]+/[\w.-]+)#([0-9]+)", external)):
        raise Refusal(400, "INVALID_ISSUE", f"{quoted(external)} is not owner/repo#number")
    return [f"https://github.com/{found[1]}/{kind}/{found[2]}" for kind in ("issues", "pull")]


def _linked(call: ApiCall, external: str) -> str | None:
    sql = "SELECT issue_key FROM links WHERE url IN (?, ?)"
    key: str | None = call.store.value(sql, *_addresses(external))
    return key


@endpoints.add("GET /issues/resolve")
def resolve(call: ApiCall) -> Json:
    external = call.query.get("ref") or ""
    if not (key := _linked(call, external)):
        raise not_found(f"an issue linked to {quoted(external)}")
    return {"key": key}


@endpoints.add("GET /issues")
def list_issues(call: ApiCall) -> Json | list[Json]:
    where, values = _filters(call)
    paged = bool(call.query.get("limit") or call.query.get("offset"))
    limit = call.query.number("limit", 1, 250, 50 if paged else -1)
    offset = call.query.number("offset", 0, sys.maxsize, 0)
    rows = call.store.run(
        "SELECT doc, (SELECT count(*) FROM asks WHERE issue_key = key AND state = 'open'), "
        "(SELECT json_group_array(status) FROM issues AS child WHERE child.parent = issues.key) "
        f"FROM issues WHERE {where} ORDER BY project, rank LIMIT ? OFFSET ?",
        *values,
        limit,
        offset,
    )
    found = []
    for doc, open_asks, children in rows.fetchall():
        issue = json.loads(doc)
        issue.update(call.routing(issue["route"]))
        issue.update(open_asks=open_asks, progress=_progress(json.loads(children)))
        found.append(issue)
    if not paged:
        return found
    total = call.store.value(f"SELECT count(*) FROM issues WHERE {where}", *values)
    return {"issues": found, "total": total, "limit": limit, "offset": offset}


def _filters(call: ApiCall) -> tuple[str, list[str]]:
    query = call.query
    if project := query.get("project"):
        call.load("projects", project)
    if (status := query.get("status")) and status not in issue_fields.STATUSES:
        raise Refusal(400, "INVALID_QUERY", f"{quoted(status)} is not a status")
    if not set(priorities := query.all("priority")) <= {"0", "1", "2", "3", "none"}:
        raise Refusal(400, "INVALID_QUERY", "priority must be 0, 1, 2, 3 or none")
    routes = None
    if wanted := query.get("route_status"):
        used = call.store.column("SELECT DISTINCT route FROM issues WHERE route IS NOT NULL")
        routes = json.dumps([each for each in used if call.routing(each)["route_status"] == wanted])
    filters = {
        "project = ?": project,
        "status = ?": status,
        "parent = ?": query.get("parent"),
        "updated_at >= ?": query.moment("updated_since"),
        "? IN (SELECT value FROM json_each(doc, '$.labels'))": query.get("label"),
        "instr(?, coalesce(priority, 'none'))": " ".join(priorities),
        "route IN (SELECT value FROM json_each(?))": routes,
    }
    given = {clause: value for clause, value in filters.items() if value}
    return " AND ".join(given) or "1", list(given.values())


def _progress(children: list[str]) -> Json:
    done = {"done": children.count("done"), "total": len(children)} if children else None
    return {"tasks": None, "children": done}


@endpoints.add("GET /issues/*")
def read(call: ApiCall, key: str) -> Json:
    issue = call.load("issues", key)
    children = call.store.records("SELECT doc FROM issues WHERE parent = ? ORDER BY rank", key)
    return {
        **shown(call, issue),
        **call.routing(issue["route"]),
        "artifacts": [],
        "documents_not_served": unserved.NO_DOCUMENTS,
        "open_asks": asks.of_issue(call, key, "open"),
        "children": children,
        "progress": _progress([child["status"] for child in children]),
    }


@endpoints.add("GET /issues/*/events")
def list_events(call: ApiCall, key: str) -> list[Json]:
    call.load("issues", key)
    return call.store.records(
        "SELECT doc FROM events WHERE issue_key = ? AND seq > ? ORDER BY seq LIMIT ?",
        key,
        call.query.number("after", 0, sys.maxsize, 0),
        call.query.number("limit", 1, 200, 200),
    )
