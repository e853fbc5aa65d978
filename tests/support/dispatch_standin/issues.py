"""Routes for projects, issues, search, handoffs and check results."""

import json
import re
import uuid

from support.dispatch_standin.routing import ACTOR, Nullable, Refused, cap, found, need, route
from support.dispatch_standin.server import Answer
from support.dispatch_standin.talk import fields, on
from support.dispatch_standin.world import now

STATUSES = (
    "triage",
    "icebox",
    "backlog",
    "todo",
    "in_progress",
    "testing",
    "needs_review",
    "retro",
    "done",
)
COMPONENTS = {"mode!": ("inherit", "explicit", "none"), "ids": [str], "reason": str}
SHARED = {"blocked_by": [str], "labels": [str], "components": COMPONENTS, **ACTOR}


def page(request, rows, default, most):
    limit, offset = int(request.one("limit", default)), int(request.one("offset", 0))
    need(1 <= limit <= most and offset >= 0, "bad limit or offset", code="INVALID_QUERY")
    return rows[offset : offset + limit], {"total": len(rows), "limit": limit, "offset": offset}


@route("GET", "/whoami")
def whoami(world, _):
    return world.identity


@route("GET", "/agents")
def agents(world, _):
    return world.agents


@route("GET", "/projects")
def projects(world, _):
    return list(world.projects.values())


@route("POST", "/projects", {"key!": str, "name!": str, **ACTOR})
def create_project(world, request):
    need(request.body["key"] not in world.projects, "the project exists", 409, "PROJECT_EXISTS")
    return Answer(201, world.add_project(**fields(request)))


NEW_ISSUE = {"project!": str, "title!": str, "force": bool, "priority": int, **SHARED}
NEW_ISSUE |= dict.fromkeys(("parent", "external", "spec", "assignee", "repo"), str)


@route("POST", "/issues", NEW_ISSUE)
def create_issue(world, request):
    body = request.body
    cap(body["title"], 1000)
    for issue in world.issues.values():
        if "external" in body and issue.get("external") == body["external"]:
            return issue | {"created": False}
        if issue["title"] == body["title"] and not body.get("force"):
            candidate = {key: issue[key] for key in ("key", "title", "status")}
            candidate |= {"snippet": "", "shared_terms": 2, "href": f"/issues/{issue['key']}"}
            raise Refused(409, "POSSIBLE_DUPLICATE", "possible duplicate", candidates=[candidate])
    for key in [*body.get("blocked_by", []), *([body["parent"]] if "parent" in body else [])]:
        found(world.issues, key)
    advice = {"suggestions": world.suggestions(body["title"], body["project"])}
    issue = world.add_issue(actor=request.actor, **fields(request, "force"))
    if "spec" in body:
        advice["decision_blocks"] = body["spec"].count(":::ask{")
    advice |= world.advice(issue["key"], request.actor)
    return Answer(201, issue | {"created": True, "advice": advice})


FILTERS = ("project", "status", "parent", "route_status")


@route("GET", "/issues", query=[*FILTERS, "label", "priority", "updated_since", "limit", "offset"])
def list_issues(world, request):
    open_on = [ask["issue_key"] for ask in world.asks.values() if ask["state"] == "open"]
    rows = [
        issue | {"open_asks": open_on.count(issue["key"])}
        for issue in world.issues.values()
        if all(request.one(key) in (None, issue[key]) for key in FILTERS)
        and request.one("label") in (None, *issue["labels"])
        and issue["updated_at"] >= request.one("updated_since", "")
    ]
    if wanted := request.query.get("priority"):
        rows = [row for row in rows if str(row["priority"]).lower() in wanted]
    if not {"limit", "offset"} & set(request.query):
        return rows
    rows, counts = page(request, rows, 50, 250)
    return {"issues": rows} | counts


@route("GET", "/issues/resolve", query=["ref"])
def resolve(world, request):
    keys = {issue.get("external"): key for key, issue in world.issues.items()}
    return {"key": found(keys, request.one("ref", ""))}


@route("GET", "/issues/{}")
def get_issue(world, _, key):
    return found(world.issues, key) | {
        "artifacts": world.artifacts_of(key),
        "open_asks": [ask for ask in on(world.asks, key) if ask["state"] == "open"],
        "children": [issue for issue in world.issues.values() if issue["parent"] == key],
    }


CHANGES = {"title": str, "status": STATUSES, "priority": Nullable(int), "route": str, **SHARED}
CHANGES |= {"parent": Nullable(str), "repo": Nullable(str), "rank": {"before": str, "after": str}}
CHANGES |= {"external_links": [{"url!": str, "kind": str}]}


@route("PATCH", "/issues/{}", CHANGES)
def update_issue(world, request, key):
    issue = found(world.issues, key)
    if request.body.get("status", "done") == "done" and fields(request, "rank", "components"):
        world.place(key)
    issue.update(fields(request, "rank"), updated_at=now())
    world.log(key, "issue.updated", request.actor, issue)
    return issue | {"advice": world.advice(key, request.actor)}


@route("POST", "/issues/{}/claim", ACTOR)
@route("DELETE", "/issues/{}/claim", ACTOR)
def claim(world, request, key):
    issue = found(world.issues, key)
    holder = issue["claim"]["actor"]["id"] if issue["claim"] else request.actor["id"]
    need(holder == request.actor["id"], f"{holder} holds {key}", 409, "ISSUE_CLAIMED")
    issue["claim"] = {"actor": request.actor, "at": now()} if request.method == "POST" else None
    return issue | ({"legion_managed_status": True} if "legion" in issue["labels"] else {})


@route("GET", "/issues/{}/events", query=["after", "limit"])
def events(world, request, key):
    found(world.issues, key)
    return page(request, world.events[key][int(request.one("after", 0)) :], 200, 200)[0]


@route("GET", "/issues/{}/coverage")
def coverage(world, _, key):
    return {"gaps": found(world.issues, key).get("gaps", [])}


@route("GET", "/search", query=["q", "project", "limit", "offset"])
def search(world, request):
    hits = world.search(request.one("q"), request.one("project"))
    rows, counts = page(request, hits[:100], 20, 50)
    return (
        {"results": rows, "took_ms": 1, "reachable": len(hits[:100])}
        | counts
        | {"total": len(hits)}
    )


@route(
    "POST",
    "/projects/{}/related",
    {"title": str, "text": str, "exclude_issue": str, "keywords_only": bool},
)
def related(world, request, project):
    found(world.projects, project)
    text = f"{request.body.get('title', '')} {request.body.get('text', '')}"
    how = "keywords_only" if request.body.get("keywords_only") else "meaning_and_keywords"
    return world.suggestions(text, project, how)


@route("GET", "/projects/{}/architecture-sources")
@route("POST", "/projects/{}/architecture-sources/sync")
def sources(world, _, project):
    return world.sources[project]


@route("POST", "/projects/{}/architecture-sources/{}/{}/sync")
def sync_source(world, _, project, owner, name):
    rows = {source["repo"]: source for source in world.sources[project]}
    return found(rows, f"{owner}/{name}", "SOURCE_NOT_FOUND")


@route("POST", "/issues/{}/handoffs/{}", {"body!": str, **ACTOR})
def write_handoff(world, request, key, phase):
    world.place(key)
    need(isinstance(json.loads(request.body["body"]), dict), "the body is not an object")
    handoff = world.add_handoff(key, phase, request.body["body"], session=request.actor["id"])
    return Answer(201, handoff)


@route("GET", "/issues/{}/handoffs")
def list_handoffs(world, _, key):
    rows = [one for one in reversed(world.handoffs.values()) if one["issue_key"] == key]
    return [{name: value for name, value in row.items() if name != "body"} for row in rows]


@route("GET", "/issues/{}/handoffs/{}/latest")
def latest_handoff(world, _, key, phase):
    latest = {(one["issue_key"], one["phase"]): one for one in world.handoffs.values()}
    return found(latest, (key, phase), "HANDOFF_NOT_FOUND")


@route("GET", "/handoffs/{}")
def get_handoff(world, _, handoff_id):
    return found(world.handoffs, handoff_id, "HANDOFF_NOT_FOUND")


RESULT = {"check!": str, "role!": str, "verdict!": ("pass", "fail"), "commit!": str, **ACTOR}
RESULT |= dict.fromkeys(("surface", "run", "observed", "negative_control"), str)
RESULT |= dict.fromkeys(("failed", "skipped", "excluded"), int) | {"screenshots": [str]}


@route("POST", "/issues/{}/results", RESULT)
def record_result(world, request, key):
    body = request.body
    check = next((one for one in world.checks[key] if one["block_id"] == body["check"]), None)
    need(check, f"no check {body['check']}", code="UNKNOWN_CHECK")
    need(re.fullmatch("[0-9a-f]{40}", body["commit"]), "bad commit")
    contradicts = body["verdict"] == "pass" and body.get("failed")
    need(not contradicts, "a pass cannot have failures", code="RESULT_CONTRADICTS")
    result = {"id": str(uuid.uuid4()), "verdict": body["verdict"], "role": body["role"]}
    result |= {
        "check_block_id": body["check"],
        "check_issue_key": key,
        "commit_sha": body["commit"],
    }
    check["results"].insert(0, result | {"currency": "current"})
    return Answer(201, {"result": result, "line": f"- {body['check']}:  {body['verdict']}"})


@route("GET", "/issues/{}/results")
def results(world, _, key):
    found(world.issues, key)
    document = str(uuid.uuid4()) if world.checks[key] else ""
    return {"issue": key, "verification_artifact_id": document, "checks": world.checks[key]}
