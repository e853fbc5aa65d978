"""How issues and their events are printed."""

from collections.abc import Iterable, Mapping

from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.hits import outcome
from envoy_channel.dispatch.item_text import hanging, section, words
from envoy_channel.dispatch.refs import Ref
from envoy_channel.dispatch.summaries import actor_name
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.text import counted, one_line

_EVENT_FACTS = ("name", "child_key", "from", "to", "status", "reason", "verdict")
_ROUTE_TROUBLE = {"no_holder": "reaches nobody", "unknown": "may reach nobody"}


def session_titles(call: Call, issues: Iterable[Json]) -> dict[str, str]:
    """The titles of live sessions by id, read only if a session has claimed one of `issues`."""
    if not any(one.get("claim") and one["claim"]["actor"]["kind"] == "session" for one in issues):
        return {}
    return {one["session_id"]: one.get("title") for one in call.get_if_possible("agents") or []}


def issue_row(issue: Json, titles: Mapping[str, str]) -> str:
    priority = "" if issue.get("priority") is None else f"P{issue['priority']} "
    row = f"{issue['key']} [{issue['status']}] {priority}{issue['title']}"
    if asks := issue.get("open_asks"):
        row += f" · {counted(asks, 'open ask')}"
    if claim := issue.get("claim"):
        row += f" · claimed by {_claimant(claim, titles)}"
    if progress := _progress(issue):
        row += f" · {progress}"
    if issue.get("route_status") in _ROUTE_TROUBLE:
        row += f" · route {_route(issue)}"
    return row if row.isprintable() else one_line(row)


def issue_summary(issue: Json, dashboard: str, titles: Mapping[str, str]) -> list[str]:
    claim, repository = issue.get("claim"), issue.get("repo") or issue.get("resolved_repo")
    facts = {
        "Title": issue["title"],
        "Key": issue["key"],
        "Link": f"{dashboard}/issues/{issue['key']}",
        "Status": issue["status"],
        "Assignee": issue.get("assignee"),
        "Claimed by": f"{_claimant(claim, titles)} since {claim['at']}" if claim else "nobody",
        "Priority": issue.get("priority") is not None and f"P{issue['priority']}",
        "Labels": ", ".join(issue.get("labels") or []),
        **({"Parent": issue["parent"]} if issue.get("parent") else {}),
        **({"Blocked by": ", ".join(issue["blocked_by"])} if issue.get("blocked_by") else {}),
        "Components": _components(issue.get("components") or {}),
        "Route": issue.get("route") and _route(issue),
        "Repository": repository
        and f"{repository} ({'own' if issue.get('repo') else 'inherited'})",
        "Progress": _progress(issue),
    }
    links = (one_line(f"- {link['url']}") for link in issue.get("external_links") or [])
    return [
        *(one_line(f"{name}: {value or 'none'}") for name, value in facts.items()),
        *section("External links", links),
        *section("Documents", map(document_row, issue["artifacts"])),
        *section(
            "Open asks",
            (hanging(f"- {one['id']}: {one['question']}") for one in issue["open_asks"]),
        ),
    ]


def document_row(artifact: Json) -> str:
    return one_line(f"- {artifact['slug']} ({artifact['name']}, {artifact['kind']})")


def references(answer: Json | None) -> list[str]:
    if answer is None:
        return section("References", None)
    rows = []
    for member in answer.get("members") or []:
        artifact, via = member["artifact"], member.get("via")
        address = Ref(
            artifact.get("issue_key") or "", artifact["project"], "", artifact["slug"]
        ).address
        route = f" · depth {member['depth']}, through {via['kind']} {via['id']}" if via else ""
        rows.append(one_line(f"- {address} ({artifact['name']}){route}"))
    return section("References", rows + ["- and more"] * bool(answer.get("truncated")))


def coverage(answer: Json | None) -> list[str]:
    if answer is None:
        return section("Coverage gaps", None)
    gaps = [one_line(f"- {gap}") for gap in answer.get("gaps") or []]
    return section("Coverage gaps", gaps) if gaps else []


def event_log(issue: Json, events: list[Json]) -> list[str]:
    rows = [_event_row(event) for event in events]
    if events and (earlier := events[0]["seq"] - 1):
        rows.insert(0, f"- ({earlier} earlier: dispatch read --issue {issue['key']} --all-events)")
    return section("Events", rows)


def event_words(event: Json) -> str:
    """What was said in an event, if anything."""
    payload = event.get("payload") or {}
    if event["type"] in ("ask.answered", "ask.resolved"):
        return f"{words(payload)}\n{outcome(payload)}"
    return (
        words(payload)
        if event["type"].endswith((".created", ".opened", ".edited", ".answered"))
        else ""
    )


def _event_row(event: Json) -> str:
    payload = event.get("payload") or {}
    kind = event["type"].partition(".")[0]
    row = (
        f"- {event['seq']} · {event['created_at']} · {event['type']} · {actor_name(event['actor'])}"
    )
    if kind in ("ask", "comment", "message") and "id" in payload:
        row += f" · {kind} {payload['id']}"
    else:
        facts = (f"{key} {payload[key]}" for key in _EVENT_FACTS if payload.get(key))
        row = " · ".join([row, *facts])
    return hanging(f"{one_line(row)}\n{event_words(event)}")


def _claimant(claim: Json, titles: Mapping[str, str]) -> str:
    actor = claim["actor"]
    title = titles.get(actor["id"]) or (actor.get("origin") or {}).get("session_title")
    return actor_name(actor) + (f" ({title})" if title else "")


def _progress(issue: Json) -> str:
    progress = issue.get("progress") or {}
    if not (progress.get("tasks") or progress.get("children")):
        return ""
    counts = ((name, progress.get(name)) for name in ("tasks", "children"))
    return ", ".join(f"{name} {count['done']}/{count['total']}" for name, count in counts if count)


def _route(issue: Json) -> str:
    trouble = _ROUTE_TROUBLE.get(issue.get("route_status") or "")
    holder = issue.get("route_holder") and f"held by {issue['route_holder']}"
    return f"{issue['route']} ({trouble or holder})" if trouble or holder else str(issue["route"])


def _components(components: Json) -> str:
    if components.get("mode") == "none":
        return f"none: {components.get('reason')}"
    text = ", ".join(components.get("ids") or []) or "none"
    if unknown := components.get("unknown"):
        text += f"; no longer in the model: {', '.join(unknown)}"
    return text + (f" (from {source})" if (source := components.get("inherited_from")) else "")
