"""Every read of `history.db`. It has its own connection, so no write holds it up."""

import re
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from envoy_channel.hub.history.entries import EVERY_MEMBER, label
from envoy_channel.protocol.history import CONVERSATION, Entry
from envoy_channel.util import jsontext

PAGE_CHARACTERS = 4_000_000
"""A page ends early once its texts are this long."""

_PENDING = "state IN ('stored', 'open')"
_COLUMNS = "position, event_id, kind, at, thread, state, settled_at, details, entries.text"


@dataclass(frozen=True, kw_only=True)
class HistoryQuery:
    """A `HistoryRequest` with its addresses resolved."""

    member: str = ""
    """On a team's hub, whose entries may be seen."""
    parties: Sequence[Sequence[str]] = ()
    """One or two, each as all of its inboxes."""
    as_reader: bool = False
    """Leave out what the first party was sent and has not been given."""
    kinds: Sequence[str] = CONVERSATION
    thread: str | None = None
    topic: str | None = None
    words: str = ""
    since: int = 0
    pending: bool = False
    before: int | None = None
    after: int | None = None
    changed_after: int | None = None
    limit: int = 100
    text_limit: int | None = None


class Search:
    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.execute("PRAGMA query_only = ON")

    def close(self) -> None:
        self._db.close()

    def page(self, query: HistoryQuery) -> tuple[list[Entry], bool]:
        """The entries, oldest first, and whether there are more."""
        where, values = self._conditions(query)
        order = "DESC" if query.after is None else "ASC"
        rows = self._db.execute(
            f"SELECT {_COLUMNS} FROM words CROSS JOIN entries ON position = words.rowid "
            f"WHERE {where} ORDER BY words.rowid {order}",
            values,
        )
        entries: list[Entry] = []
        room = PAGE_CHARACTERS
        more = False
        for row in rows:
            if more := len(entries) == query.limit or room < 0:
                break
            entries.append(_entry(row, query.text_limit))
            room -= len(entries[-1]["text"])
        rows.close()
        return sorted(entries, key=lambda entry: entry["position"]), more

    def count_unread(self, inbox: str) -> int:
        """Of the mail to that inbox."""
        match = f"labels : ({label('to', inbox)} AND {label('kind', 'mail')})"
        sql = "SELECT count(*) FROM words CROSS JOIN entries INDEXED BY pending "
        sql += f"ON position = words.rowid WHERE words MATCH ? AND words.rowid >= ? AND {_PENDING}"
        floor = self._lowest("pending", _PENDING)
        return int(self._db.execute(sql, [match, floor]).fetchone()[0])

    def starting_with(self, event_id: str, member: str) -> list[Entry]:
        """The entry with that id, or else the first few whose id starts so."""
        sql = f"SELECT {_COLUMNS} FROM entries WHERE event_id >= ? AND event_id < ?"
        values = [event_id, event_id + "\U0010ffff"]
        if member:
            sql += " AND (instr(labels, ?) OR instr(labels, ?))"
            values += [label("member", member), label("member", EVERY_MEMBER)]
        rows = self._db.execute(f"{sql} ORDER BY event_id LIMIT 3", values).fetchall()
        entries = [_entry(row, None) for row in rows]
        return [entry for entry in entries if entry["event_id"] == event_id] or entries

    def _conditions(self, query: HistoryQuery) -> tuple[str, list[object]]:
        conditions = ["words MATCH ?", "at >= ?"]
        values: list[object] = [_expression(query), query.since]
        # The index knows positions, so each other bound is turned into the lowest position too.
        floors = [(query.after or 0) + 1]
        (oldest,) = self._db.execute("SELECT min(at) FROM entries").fetchone()
        if query.since > (oldest or 0):
            floors.append(self._lowest("by_time", "at >= ?", query.since))
        if query.changed_after is not None:
            floors.append(self._lowest("by_revision", "revision > ?", query.changed_after))
            conditions.append("revision > ?")
            values.append(query.changed_after)
        if query.pending:
            floors.append(self._lowest("pending", _PENDING))
            waiting = f"SELECT 1 FROM entries INDEXED BY pending WHERE {_PENDING}"
            conditions.append(f"EXISTS ({waiting} AND position = words.rowid)")
        if query.as_reader:
            sent = " OR ".join("instr(entries.labels, ?)" for _ in query.parties[0])
            conditions.append(f"(coalesce(state, '') NOT IN ('stored', 'cancelled') OR {sent})")
            values += [label("from", inbox) for inbox in query.parties[0]]
        conditions.append("words.rowid >= ? AND words.rowid < ?")
        values += [max(floors), query.before or 2**62]
        return " AND ".join(conditions), values

    def _lowest(self, index: str, where: str, *values: int) -> int:
        """The lowest position that fits, or one that no entry has."""
        sql = f"SELECT min(position) FROM entries INDEXED BY {index} WHERE {where}"
        return self._db.execute(sql, values).fetchone()[0] or 2**62


def _expression(query: HistoryQuery) -> str:
    """The query in FTS5's language. Labels are plain words, and all else is quoted."""
    filters = [_any("kind", query.kinds)]
    if query.member:
        filters.append(_any("member", [query.member, EVERY_MEMBER]))
    if query.parties:
        first = query.parties[0]
        sent, received = _any("from", first), _any("to", first)
        for other in query.parties[1:]:
            sent += f" AND {_any('to', other)}"
            received += f" AND {_any('from', other)}"
        filters.append(f"(({sent}) OR ({received}))")
    if query.thread:
        filters.append(label("thread", query.thread))
    if query.topic:
        filters.append(label("topic", query.topic))
    expression = f"labels : ({' AND '.join(filters)})"
    if words := all_of(query.words):
        expression += f" AND text : ({words})"
    return expression


def all_of(words: str) -> str:
    """What a person typed into a search, as an FTS5 query in which nothing is an operator."""
    return " ".join(map(_phrase, words.replace("\0", " ").split()))


def _any(facet: str, values: Iterable[str]) -> str:
    return f"({' OR '.join(label(facet, value) for value in values)})"


def _phrase(word: str) -> str:
    """A word matches its other forms. Only `word*` matches its start, which can be much slower."""
    quoted = '"' + word.replace('"', '""') + '"'
    return f"{quoted}*" if re.search(r"[^\W_]\*$", word) else quoted


def _entry(row: tuple[Any, ...], text_limit: int | None) -> Entry:
    position, event_id, kind, at, thread, state, settled_at, details, text = row
    entry = {"event_id": event_id, "position": position, "kind": kind, "at": at}
    entry |= jsontext.parse(details)
    entry |= {"text": text[:text_limit], "length": len(text), "thread": thread}
    if state:
        entry["state"] = state
    if settled_at:
        entry["settled_at"] = settled_at
    return cast(Entry, entry)
