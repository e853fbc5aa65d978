"""Where held and cut messages wait, whole, until they are read or expire. One for each session."""

import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from envoy_channel.cards import cards, digest, layout, notices
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.session.mailbox.messages import PendingMessage, Priority
from envoy_channel.session.mailbox.spool_file import SpoolError, SpoolFile
from envoy_channel.util import files
from envoy_channel.util.clock import now_ms

DIRECT_MS = 30 * 86_400_000
EVENTS_MS = 72 * 3_600_000


class SpoolState(IntEnum):
    COVERED = 0
    """A digest or a cut card has stood for it. It is not pending, and can still be read."""
    WAITING = 1
    ASIDE = 2
    """Handed over with no way to tell the outcome. It is pending, and is not offered again."""


class SpoolReason(NamedTuple):
    standing: int
    event: bool
    wakes: bool


_ROWS = "row IN (SELECT value FROM json_each(?))"
_PENDING = f"standing != {SpoolState.COVERED}"
_WAITING = f"standing = {SpoolState.WAITING}"
_EVENT = f"lane = {Priority.EVENTS}"
_INSERT = "INSERT INTO letters VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"


class Spool:
    """Every method may raise `SpoolError`."""

    def __init__(self, path: str) -> None:
        self.file = SpoolFile(path)

    @classmethod
    def of(cls, env: Mapping[str, str], session_id: str) -> "Spool":
        return cls(os.path.join(_folder(env), files.file_name(session_id) + ".sqlite"))

    def put(self, messages: Sequence[PendingMessage]) -> bool:
        """They are on disk when this returns, each with its `row`. True if one replaced a copy."""
        rows, replaced = [], 0
        with self.file.transaction() as db:
            for message in messages:
                values = _values(message)
                replaced += db.execute(
                    "DELETE FROM letters WHERE event_id = ?", values[:1]
                ).rowcount
                rows.append(db.execute(_INSERT, values).lastrowid)
        for message, row in zip(messages, rows, strict=True):
            message.row = row
        return replaced > 0

    def reword(self, message: PendingMessage) -> None:
        with self.file.transaction() as db:
            query = "UPDATE letters SET size = ?, card = ? WHERE row = ?"
            db.execute(query, [len(message.text), _card(message), message.row])

    def holds(self, event_id: str | None) -> bool:
        query = f"SELECT 1 FROM letters WHERE event_id = ? AND {_PENDING}"
        return bool(self.file.ask(query, _storable(event_id)))

    def tally(self, rows: Iterable[int], *, others: bool = False) -> Counter[SpoolReason]:
        """Counts `rows`, or all the `others`."""
        where = f"NOT {_ROWS}" if others else _ROWS
        query = f"SELECT standing, {_EVENT}, wakes, count(*) FROM letters WHERE {where}"
        found = self.file.ask(query + " GROUP BY 1, 2, 3", _json(rows))
        return Counter(
            {SpoolReason(s, bool(event), bool(wakes)): n for s, event, wakes, n in found}
        )

    def waiting(
        self, priorities: Iterable[Priority], without: set[int], room: int
    ) -> list[PendingMessage]:
        """The first of `lanes`, up to and including the one that overfills `room` characters."""
        return self._messages(
            f"{_WAITING} AND lane IN ({','.join(map(str, priorities))})", without, room
        )

    def unread(self, without: set[int], room: int) -> list[PendingMessage]:
        """Messages that are no longer offered, and that the model has not read.

        One that is too large comes last, or it would stand in the way of the others for ever.
        """
        for size in (f"size <= {room}", f"size > {room}"):
            for standing in (SpoolState.ASIDE, SpoolState.COVERED):
                if messages := self._messages(f"standing = {standing} AND {size}", without, room):
                    return messages
        return []

    def item(self, row: int) -> PendingMessage | None:
        return next(iter(self._messages(f"row = {row:d}", set(), 0)), None)

    def flood(self, without: Iterable[int]) -> digest.Flood:
        events = f"FROM letters WHERE {_WAITING} AND {_EVENT} AND NOT {_ROWS}"
        ask, skipped, limit = self.file.ask, _json(without), f"LIMIT {digest.ROWS}"
        newest = "ORDER BY urgent DESC, row DESC"
        return digest.Flood(
            [row for (row,) in ask(f"SELECT row {events}", skipped)],
            ask(f"SELECT topic, count(*) {events} GROUP BY 1 ORDER BY 2 DESC {limit}", skipped),
            ask(f"SELECT row, sender, summary {events} {newest} {limit}", skipped),
        )

    def taken(self, *, read: Sequence[int], covered: Sequence[int]) -> None:
        """Those `read` are deleted. Those `covered` stop being pending, and can still be read."""
        with self.file.transaction() as db:
            _note_fate(db, "taken", _ROWS, _json([*read, *covered]))
            db.execute(f"DELETE FROM letters WHERE {_ROWS}", [_json(read)])
            _stand(db, SpoolState.COVERED, covered)

    def set_aside(self, rows: Sequence[int]) -> None:
        with self.file.transaction() as db:
            _stand(db, SpoolState.ASIDE, rows)

    def expire(self) -> None:
        if self.file.exists:
            old = f"stored_at + CASE WHEN {_EVENT} THEN {EVENTS_MS} ELSE {DIRECT_MS} END < ?"
            with self.file.transaction() as db:
                _note_fate(db, "expired", old, now := now_ms())
                db.execute(f"DELETE FROM letters WHERE {old}", [now])

    def fates(self) -> dict[str, list[str]]:
        """Direct mail that the hub still thinks is held, by what has become of it."""
        found: dict[str, list[str]] = {}
        for event_id, fate in self.file.ask("SELECT event_id, fate FROM fates LIMIT 500"):
            found.setdefault(fate, []).append(event_id)
        return found

    def forget_fates(self, event_ids: Iterable[str]) -> None:
        with self.file.transaction() as db:
            query = "DELETE FROM fates WHERE event_id = ?"
            db.executemany(query, ([event_id] for event_id in event_ids))

    def close(self) -> None:
        self.file.close()

    def _messages(self, where: str, without: set[int], room: int) -> list[PendingMessage]:
        messages: list[PendingMessage] = []
        if not self.file.exists:
            return messages
        # The index has this order, so only the rows that are looked at are read.
        query = (
            "SELECT row, event_id, lane, stored_at, seq, wakes, sender, summary, card FROM letters"
            f" WHERE {where} ORDER BY lane, stored_at, seq, row"
        )
        with self.file.transaction() as db, closing(db.execute(query)) as rows:
            for row in rows:
                if row[0] not in without:
                    messages.append(_message(row))
                    if (room := room - len(messages[-1].text)) < 0:
                        break
        return messages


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
    return (
        _storable(message.event_id),
        SpoolState.WAITING,
        message.priority,
        *message.order,
        message.wakes,
        envelope.get("urgency") in ("high", "blocking"),
        len(message.text),
        message.meta.get("topic", ""),
        cards.sender_name(envelope),
        _storable(layout.head(envelope.get("payload_summary", ""))),
        _card(message),
    )


def _card(message: PendingMessage) -> str:
    return json.dumps([message.text, message.meta, {**message.envelope, "payload": ""}])


def _message(columns: Sequence[Any]) -> PendingMessage:
    row, event_id, priority, stored_at, seq, wakes, sender, summary, card = columns
    try:
        text, meta, envelope = json.loads(card)
    except (ValueError, TypeError):  # SQLite checks its own structures, and not our text.
        envelope = Envelope(event_id=event_id, source_session=sender, payload_summary=summary)
        text, meta = notices.not_shown(envelope, "damaged on disk"), {"producer": "envoy"}
    order = (stored_at, seq)
    return PendingMessage(
        text, meta, envelope, event_id, None, Priority(priority), order, bool(wakes), row=row
    )


def _stand(db: sqlite3.Connection, standing: SpoolState, rows: Sequence[int]) -> None:
    query = f"UPDATE letters SET standing = ? WHERE {_PENDING} AND {_ROWS}"
    db.execute(query, [standing, _json(rows)])


def _note_fate(db: sqlite3.Connection, fate: str, where: str, argument: object) -> None:
    db.execute(
        "INSERT OR IGNORE INTO fates SELECT event_id, ? FROM letters"
        f" WHERE {_PENDING} AND NOT {_EVENT} AND event_id NOT NULL AND {where}",
        [fate, argument],
    )


def _storable(text: str | None) -> str | None:
    return text and text.encode(errors="replace").decode()


def _json(values: Iterable[object]) -> str:
    return json.dumps(list(values))


def _folder(env: Mapping[str, str]) -> str:
    return os.path.join(files.state_home(env), "spool")
