"""How issues and their events are printed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, cast

from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.hits import outcome
from envoy_channel.dispatch.item_text import approval, hanging, section, words
from envoy_channel.dispatch.refs import Ref
from envoy_channel.dispatch.summaries import actor_name
from envoy_channel.util.text import counted, head, one_line

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_EVENT_LENGTH = 1500
_EVENT_FACTS = ("name", "child_key", "from", "to", "status", "reason", "verdict")
_ROUTE_TROUBLE = {"no_holder": "reaches nobody", "unknown": "may reach nobody"}


Titles = Mapping[str, str] | None
"""The title of each live session, by id. None if the list could not be read."""


def session_titles(call: Call, issues: Iterable[records.Issue]) -> Titles:
    """Read only if a session has claimed one of `issues`."""
    claims = (issue.get("claim") for issue in issues)
    if not any(claim and claim["actor"]["kind"] == "session" for claim in claims):
        return None
    live: list[records.Agent] | None = call.get_if_possible("agents")
    return None if live is None else {one["session_id"]: one.get("title", "") for one in live}


def issue_row(issue: records.IssueRow, titles: Titles = None) -> str:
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


def issue_summary(issue: records.IssueDetails, dashboard: str, titles: Titles) -> list[str]:
    claim = issue.get("claim")
    repository = issue.get("repo") or issue.get("resolved_repo")
    facts = {
        "Title": issue["title"],
        "Key": issue["key"],
        "Link": f"{dashboard}/issues/{issue['key']}",
        "Status": issue["status"],
        "Assignee": issue.get("assignee"),
        "Claimed by": _claimant(claim, titles, f" since {claim['at']}") if claim else "nobody",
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
    spec = next((one for one in issue["artifacts"] if one.get("primary")), None)
    links = (one_line(f"- {link['url']}") for link in issue.get("external_links") or [])
    return [
        *(one_line(f"{name}: {value or 'none'}") for name, value in facts.items()),
        *(approval(spec, "Spec approval") if spec else []),
        *section("External links", links),
        *section("Documents", map(document_row, issue["artifacts"])),
        *section(
            "Open asks",
            (hanging(f"- {one['id']}: {one['question']}") for one in issue["open_asks"]),
        ),
    ]


def document_row(artifact: records.Artifact) -> str:
    return one_line(f"- {artifact['slug']} ({artifact['name']}, {artifact['kind']})")


def references(answer: records.References | None) -> list[str]:
    if answer is None:
        return section("References", None)
    rows = []
    for member in answer.get("members") or []:
        artifact = member["artifact"]
        via = member.get("via")
        address = Ref(
            artifact.get("issue_key") or "", artifact["project"], "", artifact["slug"]
        ).address
        route = f" · depth {member['depth']}, through {via['kind']} {via['id']}" if via else ""
        rows.append(one_line(f"- {address} ({artifact['name']}){route}"))
    return section("References", rows + ["- and more"] * bool(answer.get("truncated")))


def coverage(answer: records.Coverage | None) -> list[str]:
    if answer is None:
        return section("Coverage gaps", None)
    gaps = [one_line(f"- {gap}") for gap in answer.get("gaps") or []]
    return section("Coverage gaps", gaps) if gaps else []


def event_log(issue: records.Issue, events: list[records.Event]) -> list[str]:
    rows = [_event_row(issue["key"], event) for event in events]
    if events and (earlier := events[0]["seq"] - 1):
        rows.insert(0, f"- ({earlier} earlier: dispatch read --issue {issue['key']} --all-events)")
    return section("Events", rows)


def event_words(event: records.Event) -> str:
    """What was said in an event, if anything."""
    payload = event.get("payload") or {}
    if event["type"] in ("ask.answered", "ask.resolved"):
        ask = cast("records.Ask", payload)
        return f"{words(ask)}\n{outcome(ask)}"
    if event["type"].endswith((".created", ".opened", ".edited", ".answered")):
        return words(payload)
    return ""


def _event_row(key: str, event: records.Event) -> str:
    payload = event.get("payload") or {}
    kind = event["type"].partition(".")[0]
    row = (
        f"- {event['seq']} · {event['created_at']} · {event['type']} · {actor_name(event['actor'])}"
    )
    said = event_words(event)
    if kind in ("ask", "comment", "message") and "id" in payload:
        row += f" · {kind} {payload['id']}"
        # Or one long post would push the newest events out of what the model is shown.
        if len(said) > _EVENT_LENGTH:
            whole = Ref(issue=key, kind=kind, item=payload["id"]).address
            said = f"{head(said, _EVENT_LENGTH)}\n(the rest: dispatch read --ref {whole})"
    else:
        facts = (f"{name} {payload[name]}" for name in _EVENT_FACTS if payload.get(name))
        row = " · ".join([row, *facts])
    return hanging(f"{one_line(row)}\n{said}")


def _claimant(claim: records.Claim, titles: Titles, since: str = "") -> str:
    """The claim of a session that has ended holds nobody back, so the reader must be told."""
    actor = claim["actor"]
    title = (titles or {}).get(actor["id"]) or (actor.get("origin") or {}).get("session_title")
    text = actor_name(actor) + (f" ({title})" if title else "") + since
    if actor["kind"] != "session" or actor["id"] in (titles or ()):
        return text
    return f"{text} · {'liveness unknown' if titles is None else 'not running'}"


def _progress(issue: records.Issue) -> str:
    progress = issue.get("progress") or {}
    counts = ("tasks", progress.get("tasks")), ("children", progress.get("children"))
    return ", ".join(f"{name} {count['done']}/{count['total']}" for name, count in counts if count)


def _route(issue: records.Issue) -> str:
    trouble = _ROUTE_TROUBLE.get(issue.get("route_status") or "")
    holder = issue.get("route_holder") and f"held by {issue['route_holder']}"
    return f"{issue['route']} ({trouble or holder})" if trouble or holder else str(issue["route"])


def _components(components: records.Components) -> str:
    if components.get("mode") == "none":
        return f"none: {components.get('reason')}"
    text = ", ".join(components.get("ids") or []) or "none"
    if unknown := components.get("unknown"):
        text += f"; no longer in the model: {', '.join(unknown)}"
    if source := components.get("inherited_from"):
        text += f" (from {source})"
    return text
