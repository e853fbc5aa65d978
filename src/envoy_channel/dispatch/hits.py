"""Search results, and the check for related items that comes back with some writes."""

from __future__ import annotations

import re
from shlex import quote
from typing import TYPE_CHECKING

from envoy_channel.protocol.asks import answer_text
from envoy_channel.util.text import counted, head, one_line

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

_ENTITIES = {"&lt;": "<", "&gt;": ">", "&#39;": "'", "&#34;": '"', "&quot;": '"', "&amp;": "&"}


def hit_line(hit: records.Hit, dashboard: str) -> str:
    owner = hit["owner"]
    if owner["kind"] == "issue":
        where = f"{owner['key']} [{owner['status']}] {owner['title']}"
    else:
        where = f"{owner['project']}/{owner['slug']} {owner['name']}"
    parts = [f"{hit['kind']} · {where}", snippet(hit.get("snippet", "")), dashboard + hit["href"]]
    if ask := hit.get("ask"):
        parts.append(outcome(ask))
    return one_line("- " + " · ".join(filter(None, parts)))


def outcome(ask: records.AskOutcome) -> str:
    """An ask's state, with its answer or the reason that it has none."""
    if answer := ask.get("answer"):
        words = answer_text(answer["selected"], answer.get("text"))
        return f"answered by {answer['user']}: {words}"
    if resolution := ask.get("resolution"):
        return f"{resolution['kind']}: {resolution['reason']}"
    return ask["state"]


def snippet(marked: str) -> str:
    """The server's HTML as text, with matches in bold."""
    text = marked.replace("<mark>", "**").replace("</mark>", "**")
    for entity, character in _ENTITIES.items():
        text = text.replace(entity, character)
    return text


def related_check(
    suggestions: records.RelatedCheck | None, project: str, subject: str, dashboard: str
) -> list[str]:
    """What the check found, or that it was not made and which search would stand in for it."""
    check: records.RelatedCheck = suggestions or {"missing": "the server sent no result"}
    found = check.get("related") or []
    titles = check.get("title_matches")
    lines = []
    if decision := check.get("decision"):
        lines += ["A past decision may settle this:", hit_line(decision, dashboard)]
    how = "keywords only" if check.get("search") == "keywords_only" else "meaning and keywords"
    how += f"; {check['search_note']}" if check.get("search_note") else ""
    if found:
        lines.append(f"Related check ({how}): {counted(len(found), 'item')} to read first:")
        lines += [hit_line(hit, dashboard) for hit in found]
    if titles:
        lines += [
            "Issues with a similar title:",
            *(candidate_line(one, dashboard) for one in titles),
        ]
    if check.get("missing") or check.get("outcome") == "not_made":
        words = check.get("search_query") or " ".join(re.findall(r"\w{4,}", subject)[:6]) or subject
        query = head(one_line(words).lstrip("-"), 200, "")
        lines.append(
            f"Related check not made: {check.get('missing') or 'no reason given'}. To see whether "
            f"this is new: dispatch search --project {project} --query {quote(query)}"
        )
    return lines or [f"Related check ({how}): nothing found."]


def candidate_line(issue: records.Candidate, dashboard: str) -> str:
    return one_line(
        f"- {issue['key']} [{issue['status']}] {issue['title']} · {dashboard}{issue['href']}"
    )
