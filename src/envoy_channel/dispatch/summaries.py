"""The two lists that both the hooks and `dispatch` print: open asks, and people's answers.

What is returned is safe for a terminal. A row of the wrong shape raises LookupError, TypeError or
AttributeError.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from envoy_channel.protocol.asks import choices_text
from envoy_channel.util.clock import HOUR_MS, rfc3339
from envoy_channel.util.text import age, counted, head, one_line, printable, utf16_length

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

# Hosts recognise a hook's output by how it starts, so these two are fixed.
ANSWERS_HEADER = (
    "[Dispatch: what people wrote to this session in the last 72 hours, newest first, "
    "word for word. Reference, not a new request.]"
)
_ANSWERS_FAILURE = (
    "[Dispatch: people's answers from the last 72 hours could not be read ({}); "
    "run `dispatch answers`.]"
)
_WINDOW_MS = 72 * HOUR_MS
_CONTEXT_LIMIT = 7999
_REASON_LIMIT = 400


def actor_name(actor: records.Actor | None) -> str:
    return one_line(f"{actor['kind']} {actor.get('id', '')}") if actor else "unknown"


def owner_name(owner: records.Owner) -> str:
    if issue := owner.get("issue"):
        return one_line(f"{issue['key']} {issue['title']}")
    document = owner["document"]
    return one_line(f"{document['project']}/{document['slug']} {document['name']}")


def open_asks_summary(listing: records.OpenAsks, base_url: str, project: str | None = None) -> str:
    """The asks of a session, or of `project`, grouped by whose turn it is."""
    scope = f"in project {project}" if project else "from this session"
    asks = listing["asks"]
    if not asks:
        return f"No open asks {scope}, on any open issue or project document."
    lines = [f"{counted(len(asks), 'open ask')} {scope}."]
    for turn in ("human", "agent"):
        rows = [_ask_row(ask, base_url) for ask in asks if ask.get("waiting_on", "human") == turn]
        lines += [f"Waiting on {turn} ({len(rows)}):", *(rows or ["- none"])]
    return printable("\n".join(lines))


def _ask_row(ask: records.OpenAsk, base_url: str) -> str:
    priority = "" if ask.get("priority") is None else f"P{ask['priority']} · "
    return one_line(
        f"- {age(ask['age_seconds'])} · {priority}{owner_name(ask['owner'])} · "
        f"{ask['question']} · {base_url}{ask['ref']}"
    )


def answer_item(item: records.PersonsWords) -> str:
    """One thing that a person wrote, whole."""
    title = f"{item['at']} · {actor_name(item['author'])} · {item['relation'].replace('_', ' ')}"
    if item.get("replaced"):
        title += " (replaces an earlier answer)"
    if item.get("edited_at"):
        title += f" · edited {item['edited_at']}"
    if owner := item.get("owner"):
        lines = [title, f"{item['ref']} · {owner_name(owner)}"]
    else:
        lines = [title, f"Direct message {item['id']}, on no issue"]
    if ask := item.get("ask"):
        lines.append(f"Question: {head(one_line(ask['question']), 200)}")
    if item["kind"] == "answer":
        lines.append(f"Selected: {choices_text(item.get('selected') or ['none'])}")
    return printable("\n".join([*lines, item["text"]] if item["text"] else lines))


def answers_context(
    listing: records.AnswersListing,
    *,
    now: float,
    failure: str | None = None,
    disarm: Callable[[str], str] = str,
) -> str | None:
    """The `answers` hook's text, or None when there is nothing to say.

    With `failure`, the reason that a fresh read failed, `listing` is the cached list and has
    `read_at` too. `disarm` is applied to each item before it is measured.
    """
    oldest = rfc3339(int(now * 1000) - _WINDOW_MS)[:19]  # To the second: fractions vary.
    items = [item for item in listing["items"] if item["at"] >= oldest]
    if not items:
        return None if failure is None else disarm(answers_failure(failure))
    # The list is newest first, so once an item has aged out, all that the server left off has too.
    total = max(listing["total"], len(items)) if len(items) == len(listing["items"]) else len(items)
    parts = [ANSWERS_HEADER]
    if failure is not None:
        reason = disarm(_reason(failure))
        parts[0] += f"\nAs read at {listing.get('read_at')}; this read failed: {reason}."
    used = utf16_length(parts[0])
    for position, item in enumerate(items, 1):
        text = disarm(answer_item(item))
        used += 2 + utf16_length(text)
        ending = 2 + len(_left_out(total - position)) if position < total else 0
        if used + ending > _CONTEXT_LIMIT:
            break
        parts.append(text)
    if left_out := total - (len(parts) - 1):
        parts.append(_left_out(left_out))
    return "\n\n".join(parts)


def answers_failure(reason: str) -> str:
    """The `answers` hook's text when the read failed and no list is cached."""
    return _ANSWERS_FAILURE.format(_reason(reason))


def _reason(text: str) -> str:
    return head(printable(one_line(text)), _REASON_LIMIT).rstrip(".")


def _left_out(count: int) -> str:
    return f"{counted(count, 'more item')} did not fit here; `dispatch answers` prints them all."
