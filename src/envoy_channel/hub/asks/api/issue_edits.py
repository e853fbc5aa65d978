"""Updating, closing and claiming an issue."""

from collections.abc import Callable

from envoy_channel.hub.asks import index, journal, rules
from envoy_channel.hub.asks.api import asks, issue_fields, issues
from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.events import Audience
from envoy_channel.hub.asks.refusal import Refusal
from envoy_channel.protocol.asks import DEFAULT_ISSUE
from envoy_channel.protocol.http import Json

endpoints = Endpoints()


@endpoints.add("PATCH /issues/*", "INVALID_ISSUE")
def update(call: ApiCall, key: str) -> Json:
    before = call.load("issues", key)
    changes = {name: new for name, new in _wanted(call, before).items() if new != before[name]}
    issue = {**before, **changes, "updated_at": call.now}
    if not changes:
        return issues.shown(call, before)
    if before["status"] == issue["status"] == "done" and not _may_change_closed(before, changes):
        raise Refusal(409, "ISSUE_CLOSED", f"{key} is closed; reopen it first")
    closing = changes.get("status") == "done"
    if closing and key == DEFAULT_ISSUE:
        raise Refusal(409, "INVALID_ISSUE", f"{key} stays open: asks that name no issue go there")
    if closing:
        issue.update(closed_at=call.now, claim=None)
    elif "status" in changes:
        issue["closed_at"] = None
    call.store.save("issues", issue)
    index.add(call.store, "issue", issue)
    issue_fields.save_links(call, issue)
    kind = "issue.closed" if closing else "issue.updated"
    journal.record(call, issue, kind, {**issue, "changed": list(changes)})
    _follow_through(call, before, issue)
    return {**issues.shown(call, issue), "advice": {"issue_status": issue["status"]}}


def _wanted(call: ApiCall, issue: Json) -> Json:
    body = call.body
    readers: dict[str, Callable[[], object]] = {
        "title": lambda: body.text("title", 1000),
        "status": lambda: body.choice("status", issue_fields.STATUSES),
        "route": lambda: call.address("route"),
        "external_links": lambda: issue_fields.read_links(call),
        "rank": lambda: issue_fields.make_room(call, issue),
    }
    return issue_fields.read(call, issue) | {k: read() for k, read in readers.items() if k in body}


def _may_change_closed(issue: Json, changes: Json) -> bool:
    kept = changes.get("external_links", [])
    only_removes = all(link in issue["external_links"] for link in kept)
    return changes.keys() <= {"rank", "external_links"} and only_removes


def _follow_through(call: ApiCall, before: Json, issue: Json) -> None:
    """What an update means for the issue's parent and its asks."""
    if before["parent"] != issue["parent"]:
        issues.tell_parent(call, before["parent"], "child.removed", issue)
        issues.tell_parent(call, issue["parent"], "child.added", issue)
    was, now = before["status"], issue["status"]
    if was == now:
        return
    issues.tell_parent(call, issue["parent"], "child.status", issue, **{"from": was, "to": now})
    sql = "SELECT doc FROM asks WHERE issue_key = ? AND state = ? ORDER BY rowid"
    if now == "done":
        for ask in call.store.records(sql, issue["key"], "open"):
            withdrawn = rules.resolve(ask, "withdrawn", "its issue closed", call.actor, call.now)
            asks.change(call, withdrawn, "ask.resolved")
    elif was == "done":
        for ask in call.store.records(sql, issue["key"], "resolved"):
            if ask["resolution"]["kind"] == "withdrawn":
                asks.change(call, rules.reopen(ask), "ask.opened")


@endpoints.add("POST /issues/*/claim")
def claim(call: ApiCall, key: str) -> Json:
    issue = call.open_issue(key)
    if issue["claim"] and call.is_caller(issue["claim"]["actor"]):
        return issues.shown(call, issue)
    return _hand_over(call, issue, {"actor": call.actor, "at": call.now}, "issue.claimed")


@endpoints.add("DELETE /issues/*/claim")
def release(call: ApiCall, key: str) -> Json:
    issue = call.load("issues", key)
    if not issue["claim"]:
        return issues.shown(call, issue)
    return _hand_over(call, issue, None, "issue.released")


def _hand_over(call: ApiCall, issue: Json, new: Json | None, kind: str) -> Json:
    """A session yields its claim to a person at any time, and to a session once it has stopped."""
    holder = issue["claim"] and issue["claim"]["actor"]
    loser = rules.session_of(holder)
    contested = holder and not call.person and not call.is_caller(holder)
    if contested and (loser is None or call.is_live(loser)):
        text = f"{issue['key']} is claimed by {holder['kind']} {holder['id']}"
        raise Refusal(409, "ISSUE_CLAIMED", text)
    issue.update(claim=new, updated_at=call.now)
    call.store.save("issues", issue)
    journal.record(call, issue, kind, issue, Audience([loser] if loser else []))
    return issues.shown(call, issue)
