"""The fields of an issue that are checked against other issues."""

from envoy_channel.hub.asks.call import ApiCall
from envoy_channel.hub.asks.fields import Fields, quoted
from envoy_channel.hub.asks.refusal import Refusal, not_served
from envoy_channel.protocol.http import Json

STATUSES = (
    *("triage", "icebox", "backlog", "todo"),
    *("in_progress", "testing", "needs_review", "retro", "done"),
)


def read(call: ApiCall, issue: Json) -> Json:
    """Those of the body's fields that both a new issue and an update may have."""
    body = call.body
    if (components := body.get("components", dict)) and components.get("mode") != "inherit":
        raise not_served("architecture components")
    if (priority := body.get("priority", int)) not in (None, 0, 1, 2, 3):
        raise body.invalid("priority must be 0, 1, 2 or 3")
    parent = body.optional_text("parent", 40)
    blockers = list(dict.fromkeys(body.texts("blocked_by", 20, 40)))
    _refuse_cycle(call, issue["key"], "parent", [parent] if parent else [])
    _refuse_cycle(call, issue["key"], "blocked_by", blockers)
    values = {
        "priority": priority,
        "parent": parent,
        "blocked_by": blockers,
        "labels": list(dict.fromkeys(body.texts("labels", 20, 40))),
        "assignee": body.optional_text("assignee", 320),
        "repo": body.optional_text("repo", 200),
    }
    given = {key: value for key, value in values.items() if key in body}
    return {**given, "resolved_repo": given["repo"]} if "repo" in given else given


def _refuse_cycle(call: ApiCall, key: str, field: str, start: list[str]) -> None:
    seen, ahead = set(), list(start)
    while ahead:
        if (other := ahead.pop()) == key:
            raise call.body.invalid(f"{field} would lead back to {key} itself")
        if other not in seen:
            seen.add(other)
            onward = call.load("issues", other)[field]
            ahead += [onward] if isinstance(onward, str) else onward or []


def read_links(call: ApiCall) -> list[Json]:
    items = call.body.items("external_links", 100)
    urls = [Fields(item, "INVALID_ISSUE", "each link").text("url", 2000) for item in items]
    if bad := [url for url in urls if not url.startswith(("https://", "http://"))]:
        raise call.body.invalid(f"{quoted(bad[0])} is not an http or https address")
    return [{"url": url} for url in dict.fromkeys(urls)]


def save_links(call: ApiCall, issue: Json) -> None:
    call.store.run("DELETE FROM links WHERE issue_key = ?", issue["key"])
    for link in issue["external_links"]:
        holder = call.store.value("SELECT issue_key FROM links WHERE url = ?", link["url"])
        if holder not in (None, issue["key"]):
            raise Refusal(409, "EXTERNAL_LINK_TAKEN", f"{holder} already links {link['url']}")
        call.store.run("INSERT OR IGNORE INTO links VALUES (?, ?)", link["url"], issue["key"])


def last_rank(call: ApiCall, project: str) -> int:
    return call.store.value("SELECT max(rank) FROM issues WHERE project = ?", project) or 0


def make_room(call: ApiCall, issue: Json) -> int:
    """Free the rank that the body asks for, and return it."""
    place = Fields(call.body.get("rank", dict) or {}, "INVALID_ISSUE")
    after, before = place.optional_text("after", 40), place.optional_text("before", 40)
    if not (key := after or before):
        return last_rank(call, issue["project"]) + 1
    neighbour = call.load("issues", key)
    if neighbour["project"] != issue["project"]:
        raise place.invalid(f"{key} is in another project")
    rank: int = neighbour["rank"] + bool(after)
    call.store.run(
        "UPDATE issues SET doc = json_set(doc, '$.rank', rank + 1) WHERE project = ? AND rank >= ?",
        issue["project"],
        rank,
    )
    return rank
