"""Messages as the page shows them: entries of the history, and what was written on an issue."""

from collections.abc import Iterable
from typing import NamedTuple

from envoy_channel.hub.asks.call import ApiCall
from envoy_channel.hub.asks.records import Comment, Message, epoch_ms, session_of
from envoy_channel.hub.asks.tables import COMMENTS, ISSUES, MESSAGES
from envoy_channel.hub.page.records import ShownMessage
from envoy_channel.protocol.dispatch_records import Actor
from envoy_channel.protocol.history import Entry, Party
from envoy_channel.util import jsontext
from envoy_channel.util.text import head, printable

PAGE = 40
FOLD_AT = 1500
"""Characters. A longer message is sent as its start, and the rest on a click."""

_WRITTEN = "type IN ('message.created', 'message.answered', 'comment.created')"


class Span(NamedTuple):
    """Between two positions, which here are the ids of events."""

    before: int | None = None
    after: int | None = None


class Written(NamedTuple):
    """The latest page of what asks.db holds of a conversation."""

    entries: list[Entry]
    more: bool
    title: str = ""


def shown(entries: Iterable[Entry], person: str, *, whole: bool = False) -> list[ShownMessage]:
    """Parses Markdown, so run it off the event loop."""
    return [_shown(entry, person, whole) for entry in entries]


def shown_party(party: Party, person: str) -> Party:
    name = printable(head(party["name"], 200))
    if party["kind"] == "person" and party["name"] in ("person", person):
        name = "You"
    if party["kind"] == "topic":
        return {**party, "name": name, "inbox": party["name"]}
    return {**party, "name": name}


def author_of(actor: Actor) -> Party:
    if session := session_of(actor):
        name = actor.get("origin", {}).get("session_title") or session
        return {"kind": "session", "name": name, "inbox": session}
    return {"kind": "person" if actor["kind"] == "user" else "service", "name": actor["id"]}


def of_issue(call: ApiCall, key: str, span: Span) -> Written:
    """The issue's messages and comments."""
    issue = call.load(ISSUES, key)
    title = f"{key} ({issue['status'].replace('_', ' ')}): {issue['title']}"
    return _written(call, "issue_key = ?", key, span)._replace(title=printable(title))


def of_session(call: ApiCall, inboxes: list[str], span: Span) -> Written:
    """What a session and its person wrote through Dispatch's API, as the page of 1.0.0 did."""
    threads = "SELECT id FROM messages WHERE target IN (SELECT value FROM json_each(?))"
    where = f"+issue_key IS NULL AND about IN (SELECT id FROM messages WHERE thread IN ({threads}))"
    return _written(call, where, jsontext.compact([f"session:{each}" for each in inboxes]), span)


def _written(call: ApiCall, where: str, value: str, span: Span) -> Written:
    rows = call.tables.run(
        f"SELECT id, type, about FROM events WHERE {where} AND {_WRITTEN} "
        "AND id < ? AND id > ? AND member IN ('', ?) ORDER BY id DESC LIMIT ?",
        *(value, span.before or 2**62, span.after or 0, call.member, PAGE + 1),
    ).fetchall()
    entries = []
    for position, kind, about in reversed(rows[:PAGE]):
        writing: Comment | Message | None
        if kind == "comment.created":
            writing = call.find(COMMENTS, about)
        else:
            writing = call.find(MESSAGES, about)
        if writing:
            entries.append(_entry_of(writing, position))
    return Written(entries, more=len(rows) > PAGE)


def _entry_of(writing: Comment | Message, position: int) -> Entry:
    return {
        "event_id": writing["id"],
        "position": position,
        "kind": "event",
        "at": epoch_ms(writing["created_at"]),
        "sender": author_of(writing["author"]),
        "recipient": {"kind": "service", "name": writing["issue_key"] or "Dispatch"},
        "text": writing["body"],
        "length": len(writing["body"]),
        "thread": writing["id"],
    }


def _shown(entry: Entry, person: str, whole: bool) -> ShownMessage:
    # The parser and its lexers are megabytes that a hub with no page open does without.
    from envoy_channel.hub.page import markup

    text = entry["text"]
    summary, _, data = text.partition("\n\n")
    # A webhook's payload is data for a model. Its summary is what was written for people.
    has_data = entry["sender"]["kind"] == "service" and data.startswith("{")
    if has_data and not whole:
        text = summary
    if has_data and whole:
        body = [*markup.render(summary), markup.code(data, "json")]
    else:
        body = markup.render(text)
    message: ShownMessage = {
        "id": entry["event_id"],
        "position": entry["position"],
        "kind": entry["kind"],
        "at": entry["at"],
        "sender": shown_party(entry["sender"], person),
        "recipient": shown_party(entry["recipient"], person),
        "body": body,
        "folded": len(text) < entry["length"],
        "length": entry["length"],
        "thread": entry["thread"],
        "about": printable(head(entry.get("about", ""), 200)),
    }
    if "state" in entry:
        message["state"] = entry["state"]
    if "urgency" in entry:
        message["urgency"] = entry["urgency"]
    return message
