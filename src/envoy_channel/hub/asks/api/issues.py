"""Creating, changing, closing and claiming an issue."""

import re
from typing import Annotated, Literal, cast

from pydantic import AfterValidator, Field

from envoy_channel.hub.asks import journal, records, rules, search
from envoy_channel.hub.asks.api import asks
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.events import Audience
from envoy_channel.hub.asks.inputs import (
    Body,
    Fields,
    OptionalText,
    Query,
    SessionOrRole,
    Text,
    limit,
    not_found,
    not_served,
    quoted,
    unserved,
)
from envoy_channel.hub.asks.records import Issue, session_of
from envoy_channel.hub.asks.tables import ASKS, ISSUES, PROJECTS
from envoy_channel.protocol.asks import DEFAULT_ISSUE
from envoy_channel.protocol.dispatch_records import Advice, Candidate, Claim
from envoy_channel.protocol.http import Json
from envoy_channel.util.errors import Refusal

endpoints = Endpoints()

Status = Literal[
    "triage", "icebox", "backlog", "todo", "in_progress", "testing", "needs_review", "retro", "done"
]


class ShownIssue(Issue):
    last_seq: int
    """That of its latest event."""


class _Found(ShownIssue):
    created: bool


class _Created(_Found):
    advice: Advice


class _Changed(ShownIssue):
    advice: Advice


class _Duplicate(Candidate):
    snippet: str
    shared_terms: int


def _each_once(items: list[str]) -> list[str]:
    return list(dict.fromkeys(items))


def _inherited_only(components: Json | None) -> None:
    if components and components.get("mode") != "inherit":
        raise not_served("architecture components")


def _web_address(url: str) -> str:
    if not url.startswith(("https://", "http://")):
        raise ValueError(f"{quoted(url)} is not an http or https address")
    return url


_Key = Annotated[OptionalText, limit(40)]
_Names = Annotated[list[Annotated[Text, limit(40)]], limit(20), AfterValidator(_each_once)]
_Title = Annotated[Text, limit(1000)]


class _Link(Fields, extra="ignore"):
    url: Annotated[Text, limit(2000), AfterValidator(_web_address)]


class _Place(Fields, extra="ignore"):
    after: _Key = None
    before: _Key = None


class _IssueFields(Body):
    """What both a new issue and a change may give."""

    code = "INVALID_ISSUE"
    priority: int | None = Field(None, ge=0, le=3)
    parent: _Key = None
    blocked_by: _Names = Field(default_factory=list)
    labels: _Names = Field(default_factory=list)
    assignee: Annotated[OptionalText, limit(320)] = None
    repo: Annotated[OptionalText, limit(200)] = None
    components: Annotated[Json | None, AfterValidator(_inherited_only)] = None


class _NewIssue(_IssueFields):
    project: Annotated[Text, limit(10)]
    title: _Title
    force: bool = False
    external: Annotated[OptionalText, limit(300)] = None
    spec: Annotated[object, unserved("documents (an issue's spec)")] = None


class _IssueChange(_IssueFields):
    title: _Title = ""
    status: Status | None = None
    route: SessionOrRole = None
    external_links: Annotated[list[_Link], limit(100)] = Field(default_factory=list)
    rank: _Place | None = None


class _External(Query):
    ref: str = ""


def shown(call: ApiCall, issue: Issue) -> ShownIssue:
    return ShownIssue(**issue, last_seq=journal.last_seq(call, issue["key"]))


@endpoints.add("POST /issues")
def create(call: ApiCall) -> ShownIssue:
    new = call.body(_NewIssue)
    project = call.load(PROJECTS, new.project)["key"]
    last = call.tables.value("SELECT max(number) FROM issues WHERE project = ?", project) or 0
    issue = records.new_issue(project, last + 1, new.title, call.actor, call.now)
    issue["rank"] = _last_rank(call, project) + 1
    issue = cast(Issue, {**issue, **_shared_fields(call, issue, new)})
    if new.external:
        if linked := _linked_issue(call, new.external):
            return _Found(**shown(call, call.load(ISSUES, linked)), created=False)
        issue["external_links"] = [{"url": _github_addresses(new.external)[0]}]
    elif not new.force:
        _refuse_duplicate(call, issue)
    related = search.suggestions(call, issue["title"], project)
    _save(call, issue)
    journal.record(call, issue, "issue.created", issue)
    _tell_parent(call, issue["parent"], "child.added", issue)
    call.status = 201
    return _Created(**shown(call, issue), created=True, advice={"suggestions": related})


@endpoints.add("GET /issues/resolve")
def resolve(call: ApiCall) -> dict[str, str]:
    external = call.query(_External).ref
    key = _linked_issue(call, external)
    if not key:
        raise not_found(f"an issue linked to {quoted(external)}")
    return {"key": key}


@endpoints.add("PATCH /issues/{key}")
def update(call: ApiCall, key: str) -> ShownIssue:
    before = call.load(ISSUES, key)
    wanted = _wanted(call, before, call.body(_IssueChange))
    changes = {name: value for name, value in wanted.items() if value != before.get(name)}
    if not changes:
        return shown(call, before)
    issue = cast(Issue, {**before, **changes, "updated_at": call.now})
    if before["status"] == issue["status"] == "done" and not _may_change_closed(before, changes):
        raise Refusal(409, f"{key} is closed; reopen it first", code="ISSUE_CLOSED")
    closing = changes.get("status") == "done"
    if closing and key == DEFAULT_ISSUE:
        text = f"{key} stays open: asks that name no issue go there"
        raise Refusal(409, text, code="INVALID_ISSUE")
    if closing:
        issue.update({"closed_at": call.now, "claim": None})
    elif "status" in changes:
        issue["closed_at"] = None
    _save(call, issue)
    event = "issue.closed" if closing else "issue.updated"
    journal.record(call, issue, event, {**issue, "changed": list(changes)})
    _follow_through(call, before, issue)
    return _Changed(**shown(call, issue), advice={"issue_status": issue["status"]})


@endpoints.add("POST /issues/{key}/claim")
def claim(call: ApiCall, key: str) -> ShownIssue:
    issue = call.open_issue(key)
    if issue["claim"] and call.is_caller(issue["claim"]["actor"]):
        return shown(call, issue)
    return _hand_over(call, issue, {"actor": call.actor, "at": call.now}, "issue.claimed")


@endpoints.add("DELETE /issues/{key}/claim")
def release(call: ApiCall, key: str) -> ShownIssue:
    issue = call.load(ISSUES, key)
    if not issue["claim"]:
        return shown(call, issue)
    return _hand_over(call, issue, None, "issue.released")


def _hand_over(call: ApiCall, issue: Issue, new: Claim | None, event: str) -> ShownIssue:
    """A session yields its claim to a person at any time, and to a session once it has stopped."""
    holder = issue["claim"]["actor"] if issue["claim"] else None
    loser = session_of(holder)
    contested = holder and not call.by_person and not call.is_caller(holder)
    if holder and contested and (loser is None or call.is_running(loser)):
        text = f"{issue['key']} is claimed by {holder['kind']} {holder['id']}"
        raise Refusal(409, text, code="ISSUE_CLAIMED")
    issue.update({"claim": new, "updated_at": call.now})
    call.tables.save(ISSUES, issue)
    journal.record(call, issue, event, issue, Audience([loser] if loser else []))
    return shown(call, issue)


def _save(call: ApiCall, issue: Issue) -> None:
    key = issue["key"]
    call.tables.save(ISSUES, issue)
    search.add(call, "issue", key, key, issue["title"])
    call.tables.run("DELETE FROM links WHERE issue_key = ?", key)
    for link in issue["external_links"]:
        holder = call.tables.value("SELECT issue_key FROM links WHERE url = ?", link["url"])
        if holder not in (None, key):
            raise Refusal(409, f"{holder} already links {link['url']}", code="EXTERNAL_LINK_TAKEN")
        call.tables.run("INSERT OR IGNORE INTO links VALUES (?, ?)", link["url"], key)


def _shared_fields(call: ApiCall, issue: Issue, given: _IssueFields) -> Json:
    _refuse_cycle(call, issue["key"], "parent", [given.parent] if given.parent else [])
    _refuse_cycle(call, issue["key"], "blocked_by", given.blocked_by)
    names = ("priority", "parent", "blocked_by", "labels", "assignee", "repo")
    fields = given.model_dump(include=set(filter(given.has, names)))
    return {**fields, "resolved_repo": given.repo} if given.has("repo") else fields


def _wanted(call: ApiCall, issue: Issue, change: _IssueChange) -> Json:
    if change.has("status") and not change.status:
        raise change.invalid("status cannot be cleared")
    wanted = _shared_fields(call, issue, change)
    wanted |= change.model_dump(include=set(filter(change.has, ("title", "status", "route"))))
    if change.has("external_links"):
        urls = _each_once([link.url for link in change.external_links])
        wanted["external_links"] = [{"url": url} for url in urls]
    if change.has("rank"):
        wanted["rank"] = _make_room(call, issue, change.rank or _Place())
    return wanted


def _may_change_closed(issue: Issue, changes: Json) -> bool:
    kept = changes.get("external_links", [])
    only_removes = all(link in issue["external_links"] for link in kept)
    return changes.keys() <= {"rank", "external_links"} and only_removes


def _follow_through(call: ApiCall, before: Issue, issue: Issue) -> None:
    """What a change means for the issue's parent, and for every member's asks on it."""
    if before["parent"] != issue["parent"]:
        _tell_parent(call, before["parent"], "child.removed", issue)
        _tell_parent(call, issue["parent"], "child.added", issue)
    if before["status"] == issue["status"]:
        return
    statuses = {"from": before["status"], "to": issue["status"]}
    _tell_parent(call, issue["parent"], "child.status", issue, **statuses)
    in_state = "WHERE issue_key = ? AND state = ? ORDER BY rowid"
    if issue["status"] == "done":
        for ask in call.tables.select(ASKS, in_state, issue["key"], "open"):
            withdrawn = rules.resolve(ask, "withdrawn", "its issue closed", call.actor, call.now)
            asks.save(call, withdrawn, "ask.resolved")
    elif before["status"] == "done":
        for ask in call.tables.select(ASKS, in_state, issue["key"], "resolved"):
            if ask["resolution"]["kind"] == "withdrawn":
                asks.save(call, rules.reopen(ask), "ask.opened")


def _tell_parent(call: ApiCall, parent: str | None, event: str, child: Issue, **more: str) -> None:
    if parent:
        journal.record(call, call.load(ISSUES, parent), event, {"child_key": child["key"], **more})


def _refuse_cycle(
    call: ApiCall, key: str, field: Literal["parent", "blocked_by"], start: list[str]
) -> None:
    seen = set()
    ahead = list(start)
    while ahead:
        other = ahead.pop()
        if other == key:
            raise _IssueFields.invalid(f"{field} would lead back to {key} itself")
        if other not in seen:
            seen.add(other)
            onward = call.load(ISSUES, other)[field]
            ahead += [onward] if isinstance(onward, str) else onward or []


def _refuse_duplicate(call: ApiCall, issue: Issue) -> None:
    terms = search.terms(issue["title"])
    candidates: list[_Duplicate] = []
    for hit in search.issues_with_all(call, terms, issue["project"]):
        other = hit["owner"]
        if other["kind"] != "issue" or other["status"] == "done":
            continue
        if len(terms) >= 0.75 * len(search.terms(other["title"])):
            candidates.append(
                {
                    "key": other["key"],
                    "title": other["title"],
                    "status": other["status"],
                    "snippet": hit["snippet"],
                    "shared_terms": len(terms),
                    "href": hit["href"],
                }
            )
    if candidates:
        text = f"{candidates[0]['key']} is open and has nearly the same title"
        raise Refusal(409, text, code="POSSIBLE_DUPLICATE", candidates=candidates[:5])


def _github_addresses(external: str) -> list[str]:
    found = re.fullmatch(r"([\w.-]+/[\w.-]+)#([0-9]+)", external)
    if not found:
        raise _IssueFields.invalid(f"{quoted(external)} is not owner/repo#number")
    return [f"https://github.com/{found[1]}/{kind}/{found[2]}" for kind in ("issues", "pull")]


def _linked_issue(call: ApiCall, external: str) -> str | None:
    sql = "SELECT issue_key FROM links WHERE url IN (?, ?)"
    key: str | None = call.tables.value(sql, *_github_addresses(external))
    return key


def _last_rank(call: ApiCall, project: str) -> int:
    return call.tables.value("SELECT max(rank) FROM issues WHERE project = ?", project) or 0


def _make_room(call: ApiCall, issue: Issue, place: _Place) -> int:
    """Free the rank at `place`, and return it."""
    key = place.after or place.before
    if not key:
        return _last_rank(call, issue["project"]) + 1
    neighbour = call.load(ISSUES, key)
    if neighbour["project"] != issue["project"]:
        raise _IssueFields.invalid(f"{key} is in another project")
    rank = neighbour["rank"] + bool(place.after)
    call.tables.run(
        "UPDATE issues SET doc = json_set(doc, '$.rank', rank + 1) "
        "WHERE project = ? AND rank >= ? AND json_valid(doc)",
        issue["project"],
        rank,
    )
    return rank
