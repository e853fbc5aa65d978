"""Where held and cut messages wait, whole, until they are read or expire. One for each session."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from envoy_channel.cards import digest, layout
from envoy_channel.protocol.envelope import Envelope, event_key
from envoy_channel.session.mailbox.messages import PendingMessage, Priority, is_urgent
from envoy_channel.session.mailbox.spool_file import SpoolError, SpoolFile
from envoy_channel.session.mailbox.states import TRANSITIONS, MessageState
from envoy_channel.util import files, jsontext
from envoy_channel.util.clock import DAY_MS, HOUR_MS, now_ms
from envoy_channel.util.text import encodable

DIRECT_MS = 30 * DAY_MS
EVENTS_MS = 72 * HOUR_MS

Outcomes = dict[str, list[str]]
"""Event ids, under the word by which a report tells the hub of them: taken, cut or expired."""

# The column `standing`. A message that is out keeps its value, so a crash gives it back.
_STATES = {0: MessageState.CUT, 1: MessageState.WAITING, 2: MessageState.ASIDE}
_STANDINGS = {state: standing for standing, state in _STATES.items()}
_CUT = f"standing = {_STANDINGS[MessageState.CUT]}"
_EVENT = f"lane = {Priority.EVENTS}"
_ROWS = "row IN (SELECT value FROM json_each(?))"
_OUTCOMES = {MessageState.DELIVERED: "taken", MessageState.CUT: "cut"}
_INSERT = "INSERT INTO letters VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_OUTLINE = "SELECT row, standing, lane, stored_at, seq, wakes, size, sender FROM letters"
_IN_ORDER = "ORDER BY lane, stored_at, seq, row"


class Spool:
    """The queries on a spool's file. Every method may raise `SpoolError`.

    Messages come back from it in outline, without their text; `load` adds that.
    """

    def __init__(self, path: str) -> None:
        self.file = SpoolFile(path)

    @classmethod
    def of(cls, env: Mapping[str, str], session_id: str) -> Spool:
        return cls(os.path.join(_folder(env), files.file_name(session_id) + ".sqlite"))

    def put(self, messages: Sequence[PendingMessage]) -> list[int]:
        """They are on disk when this returns their rows. Each replaces any copy of itself."""
        rows = []
        with self.file.transaction() as db:
            for message in messages:
                values = _values(message)
                db.execute("DELETE FROM letters WHERE event_id = ?", values[:1])
                rows.append(db.execute(_INSERT, values).lastrowid or 0)
        return rows

    def save_states(self, messages: Iterable[PendingMessage]) -> None:
        """Record the state of each, and for direct mail what the hub is to be told."""
        rows: dict[MessageState, list[int | None]] = defaultdict(list)
        for message in messages:
            rows[message.state].append(message.row)
        with self.file.transaction() as db:
            for state, numbers in rows.items():
                listed = _json(numbers)
                if state in _OUTCOMES:
                    _note_outcome(db, _OUTCOMES[state], _ROWS, [listed])
                if state in _STANDINGS:
                    query = f"UPDATE letters SET standing = ? WHERE {_ROWS}"
                    db.execute(query, [_STANDINGS[state], listed])
                elif state not in TRANSITIONS:
                    db.execute(f"DELETE FROM letters WHERE {_ROWS}", [listed])

    def pending(self) -> list[PendingMessage]:
        return list(map(_outline, self.file.ask(f"{_OUTLINE} WHERE NOT {_CUT} {_IN_ORDER}")))

    def cut(self, without: Iterable[int], room: int, most: int) -> list[PendingMessage]:
        """The first that were cut. One too large for `room` would block the rest, so it is last."""
        for size in ("size <= ?", "size > ?"):
            query = f"{_OUTLINE} WHERE {_CUT} AND {size} AND NOT {_ROWS} {_IN_ORDER} LIMIT ?"
            if found := self.file.ask(query, room, _json(without), most):
                return list(map(_outline, found))
        return []

    def at(self, row: int) -> PendingMessage | None:
        return next(map(_outline, self.file.ask(f"{_OUTLINE} WHERE row = ?", row)), None)

    def find(self, event_id: str) -> PendingMessage | None:
        found = self.file.ask(f"{_OUTLINE} WHERE event_id = ?", _storable(event_id))
        return next(map(_outline, found), None)

    def load(self, message: PendingMessage) -> bool:
        """Give it its text. If that is damaged or gone, it gets what is known of it, and False."""
        query = "SELECT event_id, summary, card FROM letters WHERE row = ?"
        for event_id, summary, card in self.file.ask(query, message.row):
            try:
                message.text, message.meta, message.envelope = json.loads(card)
            except (ValueError, TypeError):  # SQLite checks its own structures, and not our text.
                message.envelope = Envelope(
                    event_id=event_id, source_session=message.sender, payload_summary=summary
                )
                return False
            message.event_id = event_id
            message.key = event_key(message.envelope)
            return True
        return False

    def count_cut(self) -> tuple[int, int]:
        """How many were cut: direct messages, and topic events."""
        query = f"SELECT {_EVENT}, count(*) FROM letters WHERE {_CUT} GROUP BY 1"
        counts = dict(self.file.ask(query))
        return counts.get(False, 0), counts.get(True, 0)

    def direct_ids(self) -> list[str]:
        query = f"SELECT event_id FROM letters WHERE NOT {_EVENT} AND event_id NOT NULL"
        return [event_id for (event_id,) in self.file.ask(query)]

    def summarise(self, messages: Collection[PendingMessage]) -> digest.Flood:
        rows = _json(message.row for message in messages)
        these = f"FROM letters WHERE {_ROWS}"
        limit = f"LIMIT {digest.ROWS}"
        busiest = f"SELECT topic, count(*) {these} GROUP BY 1 ORDER BY 2 DESC {limit}"
        notable = f"SELECT row, sender, summary {these} ORDER BY urgent DESC, row DESC {limit}"
        return digest.Flood(
            len(messages), self.file.ask(busiest, rows), self.file.ask(notable, rows)
        )

    def expire(self, without: Iterable[int] = ()) -> list[int]:
        """Delete what is too old, and return the rows that it had."""
        if not self.file.exists:
            return []
        lifetime = f"CASE WHEN {_EVENT} THEN {EVENTS_MS} ELSE {DIRECT_MS} END"
        old = f"stored_at + {lifetime} < ? AND NOT {_ROWS}"
        arguments = [now_ms(), _json(without)]
        with self.file.transaction() as db:
            rows = db.execute(f"SELECT row FROM letters WHERE {old}", arguments).fetchall()
            _note_outcome(db, "expired", old, arguments)
            db.execute(f"DELETE FROM letters WHERE {old}", arguments)
        return [row for (row,) in rows]

    def outcomes(self) -> Outcomes:
        """The next page of what the hub has yet to be told about direct mail."""
        found: Outcomes = {}
        for event_id, outcome in self.file.ask("SELECT event_id, fate FROM fates LIMIT 500"):
            found.setdefault(outcome, []).append(event_id)
        return found

    def has_outcome(self, event_id: str) -> bool:
        query = "SELECT 1 FROM fates WHERE event_id = ? AND fate != 'cut'"
        return bool(self.file.ask(query, _storable(event_id)))

    def forget_outcomes(self, told: Outcomes) -> None:
        """One that has changed since, as from cut to taken, stays to be told."""
        pairs = [(event_id, outcome) for outcome in told for event_id in told[outcome]]
        with self.file.transaction() as db:
            db.executemany("DELETE FROM fates WHERE event_id = ? AND fate = ?", pairs)

    def close(self) -> None:
        self.file.close()


def expire_abandoned(env: Mapping[str, str], in_use: set[str]) -> None:
    """Expire what waits for sessions that have not come back. `in_use` holds files' stems."""
    for path in Path(_folder(env)).glob("*.sqlite*"):
        with suppress(OSError, SpoolError):
            idle_ms = (time.time() - path.stat().st_mtime) * 1000
            if idle_ms < EVENTS_MS or path.stem in in_use:
                continue
            if idle_ms > DIRECT_MS:
                path.unlink()
            elif path.suffix == ".sqlite":
                with closing(Spool(str(path))) as spool:
                    spool.expire()


def _values(message: PendingMessage) -> tuple[object, ...]:
    envelope = message.envelope
    # An event that was forwarded came on the session's inbox, and keeps its own topic.
    topic = envelope.get("topic") or message.meta.get("topic", "")
    return (
        _storable(message.event_id),
        _STANDINGS[MessageState.WAITING],
        message.priority,
        *message.order,
        message.wakes,
        is_urgent(envelope),
        message.size,
        _storable(topic),
        _storable(message.sender),
        _storable(layout.head(envelope.get("payload_summary", ""))),
        jsontext.compact_ascii([message.text, message.meta, {**envelope, "payload": ""}]),
    )


def _outline(columns: Sequence[Any]) -> PendingMessage:
    row, standing, priority, stored_at, seq, wakes, size, sender = columns
    message = PendingMessage(
        "", {}, {}, None, None, Priority(priority), (stored_at, seq), bool(wakes), sender
    )
    message.state = _STATES[standing]
    message.size = size
    message.row = row
    return message


def _note_outcome(
    db: sqlite3.Connection, outcome: str, where: str, arguments: Sequence[object]
) -> None:
    db.execute(
        "INSERT OR REPLACE INTO fates SELECT event_id, ? FROM letters"
        f" WHERE NOT {_EVENT} AND event_id NOT NULL AND {where}",
        [outcome, *arguments],
    )


def _storable(text: str | None) -> str | None:
    return text and encodable(text)


def _json(rows: Iterable[int | None]) -> str:
    return jsontext.compact(list(rows))


def _folder(env: Mapping[str, str]) -> str:
    return os.path.join(files.state_home(env), "spool")
