"""Where held and cut messages wait, whole, until they are read or expire.

One private SQLite file for each session. It exists only while it holds something.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from typing import Any

from envoy_channel import files
from envoy_channel.delivery import cards, digest, layout
from envoy_channel.delivery.letters import Lane, Letter
from envoy_channel.errors import EnvoyError
from envoy_channel.session.clock import now_ms

VERSION = 1
DIRECT_MS = 30 * 86_400_000
EVENTS_MS = 72 * 3_600_000

_SCHEMA = f"""
BEGIN;
CREATE TABLE letters (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    event_id TEXT UNIQUE,
    lane INTEGER NOT NULL,
    stored_at INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    wakes INTEGER NOT NULL,
    pending INTEGER NOT NULL DEFAULT 1,  -- a Standing
    topic TEXT NOT NULL,
    sender TEXT NOT NULL,
    summary TEXT NOT NULL,
    urgent INTEGER NOT NULL,
    card TEXT NOT NULL  -- JSON: [text, meta, envelope without its payload]
);
CREATE INDEX queue ON letters (pending, lane, stored_at, seq, wakes);
CREATE TABLE fates (event_id TEXT PRIMARY KEY, fate TEXT NOT NULL);  -- still to tell the hub
PRAGMA user_version = {VERSION};
COMMIT;
"""
_ROWS = "row IN (SELECT value FROM json_each(?))"


class Standing(IntEnum):
    COVERED = 0
    """A digest or a cut card has stood for it. It is not pending, and can still be read."""
    WAITING = 1
    ASIDE = 2
    """Handed over with no way to tell the outcome. It is pending, and is not offered again."""


class SpoolError(EnvoyError):
    """The spool cannot be used; whatever was to go in has not."""


class Spool:
    def __init__(self, path: str) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None
        self.exists = os.path.exists(path)

    @classmethod
    def of(cls, env: Mapping[str, str], session_id: str) -> "Spool":
        return cls(os.path.join(_folder(env), files.file_name(session_id) + ".sqlite"))

    def put(self, letters: Sequence[Letter]) -> None:
        """They are on disk when this returns, and each has its `row`."""
        with self._transaction() as db:
            rows = [db.execute(_INSERT, _values(letter)).lastrowid for letter in letters]
        for letter, row in zip(letters, rows, strict=True):
            letter.row = row

    def holds(self, event_id: str | None) -> bool:
        query = "SELECT 1 FROM letters WHERE event_id = ? AND pending"
        return bool(self._ask(query, _storable(event_id)))

    def counts(self, without: Iterable[int]) -> dict[tuple[bool, bool], int]:
        """Pending letters, by whether they are events and whether they wake."""
        query = f"SELECT lane = ?, wakes, count(*) FROM letters WHERE pending = 1 AND NOT {_ROWS}"
        found = self._ask(query + " GROUP BY 1, 2", Lane.EVENTS, _json(without))
        return {(bool(events), bool(wakes)): count for events, wakes, count in found}

    def pending(self, lanes: Iterable[Lane], without: Iterable[int], limit: int) -> list[Letter]:
        where = f"pending = 1 AND lane IN ({','.join(str(int(lane)) for lane in lanes)})"
        return self._letters(f"{where} AND NOT {_ROWS}", _json(without), limit)

    def covered(self, without: Iterable[int], limit: int) -> list[Letter]:
        """Letters that are no longer offered, and that the model has not read."""
        return self._letters(f"pending != 1 AND NOT {_ROWS}", _json(without), limit)

    def count(self, standing: Standing, without: Iterable[int]) -> int:
        query = f"SELECT count(*) FROM letters WHERE pending = ? AND NOT {_ROWS}"
        return sum(count for (count,) in self._ask(query, standing, _json(without)))

    def item(self, row: int) -> Letter | None:
        return next(iter(self._letters("row = ?", row, 1)), None)

    def flood(self, without: Iterable[int]) -> digest.Flood:
        events = f"FROM letters WHERE pending = 1 AND lane = {int(Lane.EVENTS)} AND NOT {_ROWS}"
        skipped, limit = _json(without), f"LIMIT {digest.ROWS}"
        return digest.Flood(
            [row for (row,) in self._ask(f"SELECT row {events}", skipped)],
            self._ask(
                f"SELECT topic, count(*) {events} GROUP BY 1 ORDER BY 2 DESC {limit}", skipped
            ),
            self._ask(
                f"SELECT row, sender, summary {events} ORDER BY urgent DESC, row DESC {limit}",
                skipped,
            ),
        )

    def taken(self, *, read: Sequence[int], covered: Sequence[int]) -> None:
        """Those `read` are deleted. Those `covered` stop being pending, and can still be read."""
        with self._transaction() as db:
            _note_fate(db, "taken", _ROWS, _json([*read, *covered]))
            db.execute(f"DELETE FROM letters WHERE {_ROWS}", [_json(read)])
            db.execute(f"UPDATE letters SET pending = 0 WHERE {_ROWS}", [_json(covered)])

    def set_aside(self, rows: Sequence[int]) -> None:
        with self._transaction() as db:
            db.execute(f"UPDATE letters SET pending = 2 WHERE pending AND {_ROWS}", [_json(rows)])

    def expire(self) -> None:
        if self.exists:
            old = f"stored_at + iif(lane = {int(Lane.EVENTS)}, {EVENTS_MS}, {DIRECT_MS}) < ?"
            with self._transaction() as db:
                _note_fate(db, "expired", old, now := now_ms())
                db.execute(f"DELETE FROM letters WHERE {old}", [now])

    def fates(self) -> dict[str, list[str]]:
        """Direct mail that the hub still thinks is held, by what has become of it."""
        found: dict[str, list[str]] = {}
        for event_id, fate in self._ask("SELECT event_id, fate FROM fates LIMIT 500"):
            found.setdefault(fate, []).append(event_id)
        return found

    def forget_fates(self, event_ids: Iterable[str]) -> None:
        with self._transaction() as db:
            query = "DELETE FROM fates WHERE event_id IN (SELECT value FROM json_each(?))"
            db.execute(query, [_json(event_ids)])

    def move_to(self, successor: "Spool") -> None:
        """Give everything to a session that has no spool yet."""
        self.close()
        if self.exists and not successor.exists:
            with suppress(OSError):
                os.rename(self._path, successor._path)
                self.exists, successor.exists = False, True

    def close(self) -> None:
        with suppress(SpoolError, OSError):
            used = "SELECT 1 FROM letters UNION ALL SELECT 1 FROM fates LIMIT 1"
            if self.exists and not self._ask(used):
                files.remove_file(self._path)
                self.exists = False
        if self._db:
            self._db.close()
            self._db = None

    def _letters(self, where: str, argument: object, limit: int) -> list[Letter]:
        query = (
            f"SELECT row, event_id, lane, stored_at, seq, wakes, card FROM letters WHERE {where} "
            f"ORDER BY lane, stored_at, seq, row LIMIT {limit}"
        )
        letters = []
        for row, event_id, lane, stored_at, seq, wakes, card in self._ask(query, argument):
            text, meta, envelope = json.loads(card)
            order = (stored_at, seq)
            letters.append(
                Letter(
                    text, meta, envelope, event_id, None, Lane(lane), order, bool(wakes), row=row
                )
            )
        return letters

    def _ask(self, query: str, *arguments: object) -> list[Any]:
        if not self.exists:
            return []
        with self._transaction() as db:
            return db.execute(query, arguments).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._db or self._open() as db:
                yield db
        except (sqlite3.Error, OSError) as error:
            raise SpoolError(f"cannot use {self._path}: {error}") from error

    def _open(self) -> sqlite3.Connection:
        os.close(files.open_private(self._path, os.O_RDWR | os.O_CREAT))
        db = sqlite3.connect(self._path, timeout=1)
        try:
            db.execute("PRAGMA secure_delete = ON")
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise SpoolError(f"{self._path} is from a later release; update the plugin")
            if version == 0:
                db.executescript(_SCHEMA)
        except BaseException:
            db.close()
            raise
        self._db, self.exists = db, True
        return db


def expire_abandoned(env: Mapping[str, str], in_use: set[str]) -> None:
    """Expire what waits for sessions that have not come back. `in_use` holds files' stems."""
    for path in Path(_folder(env)).glob("*.sqlite"):
        with suppress(OSError, SpoolError):
            idle_ms = (time.time() - path.stat().st_mtime) * 1000
            if idle_ms < EVENTS_MS or path.stem in in_use:
                continue
            if idle_ms > DIRECT_MS:
                path.unlink()
            else:
                with closing(Spool(str(path))) as spool:
                    spool.expire()


_INSERT = (
    "INSERT OR REPLACE INTO letters"
    " (event_id, lane, stored_at, seq, wakes, topic, sender, summary, urgent, card)"
    " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
)


def _values(letter: Letter) -> tuple[object, ...]:
    envelope = letter.envelope
    return (
        _storable(letter.event_id),
        letter.lane,
        *letter.order,
        letter.wakes,
        letter.meta.get("topic", ""),
        cards.sender_name(envelope),
        _storable(layout.head(envelope.get("payload_summary", ""))),
        envelope.get("urgency") in ("high", "blocking"),
        json.dumps([letter.text, letter.meta, {**envelope, "payload": ""}]),
    )


def _note_fate(db: sqlite3.Connection, fate: str, where: str, argument: object) -> None:
    db.execute(
        "INSERT OR IGNORE INTO fates SELECT event_id, ? FROM letters"
        f" WHERE pending AND lane != {int(Lane.EVENTS)} AND event_id NOT NULL AND {where}",
        [fate, argument],
    )


def _storable(text: str | None) -> str | None:
    return text and text.encode(errors="replace").decode()


def _json(values: Iterable[object]) -> str:
    return json.dumps(list(values))


def _folder(env: Mapping[str, str]) -> str:
    return os.path.join(files.state_home(env), "spool")
