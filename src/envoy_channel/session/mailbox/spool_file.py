"""The SQLite file behind a spool. It exists only while it holds something.

Its messages' origins have been told `done`, so it may be their only copy, and it is looked after
accordingly: put back if it is deleted while open, and salvaged if it is damaged.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError

VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE letters (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    event_id TEXT UNIQUE,
    standing INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    stored_at INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    wakes INTEGER NOT NULL,
    urgent INTEGER NOT NULL,
    size INTEGER NOT NULL,  -- characters of text
    topic TEXT NOT NULL,
    sender TEXT NOT NULL,
    summary TEXT NOT NULL,
    card TEXT NOT NULL  -- JSON: [text, meta, envelope without its payload]
);
CREATE INDEX queue ON letters (standing, lane, stored_at, seq);
CREATE TABLE fates (event_id TEXT PRIMARY KEY, fate TEXT NOT NULL);  -- still to tell the hub
PRAGMA user_version = {VERSION};
COMMIT;
"""
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class SpoolError(EnvoyError):
    """The spool cannot be used; whatever was to go in has not."""


class SpoolFile:
    """Owns the connection to one file, which it opens when that is first needed."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.exists = os.path.exists(path)
        self.damaged = False
        self._db: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connection() as db:
                yield db
        except (sqlite3.Error, OSError) as error:
            self.damaged |= getattr(error, "sqlite_errorname", "").startswith(_DAMAGE)
            self.damaged |= str(error).startswith("no such table")  # It was emptied while open.
            raise SpoolError(f"cannot use {self.path}: {error}") from error

    def ask(self, query: str, *arguments: object) -> list[Any]:
        if not self.exists:
            return []
        with self.transaction() as db:
            return db.execute(query, arguments).fetchall()

    def salvage(self) -> None:
        """Go on in a new file, with every message that can still be read. The old one is kept."""
        self._disconnect()
        fresh = SpoolFile(self.path + ".new")
        kept = self.path + ".damaged"
        try:
            files.remove_file(fresh.path)
            with closing(fresh), fresh.transaction() as db:
                for row in _readable_rows(self.path):
                    marks = ",".join("?" * len(row))
                    with suppress(sqlite3.IntegrityError):
                        db.execute(f"INSERT INTO letters VALUES ({marks})", row)
            files.remove_file(kept)
            os.link(self.path, kept)
            if fresh.exists:
                os.replace(fresh.path, self.path)
            else:
                os.unlink(self.path)
        except OSError as error:
            raise SpoolError(f"cannot salvage {self.path}: {error}") from error
        self.exists = fresh.exists
        self.damaged = False

    def take_over(self, old: SpoolFile) -> bool:
        """Whether `old` had a file, and it is this one from now on. One that is here stays."""
        old.close()
        if old.path == self.path:
            self.exists = old.exists
            return self.exists
        if not old.exists or self.exists:
            return False
        try:
            os.rename(old.path, self.path)
        except OSError:
            return False
        old.exists = False
        self.exists = True
        return True

    def mend(self) -> None:
        """Put the file back if it has been deleted."""
        if self._db and not os.path.exists(self.path):
            with suppress(SpoolError):
                self.ask("SELECT 1")

    def close(self) -> None:
        with suppress(SpoolError, OSError):
            used = "SELECT 1 FROM letters UNION ALL SELECT 1 FROM fates LIMIT 1"
            if self.exists and not self.ask(used):
                files.remove_file(self.path)
                self.exists = False
        self._disconnect()

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _connection(self) -> sqlite3.Connection:
        if self._db is None or not os.path.exists(self.path):
            db = self._open()
            self._disconnect()
            self._db = db
            self.exists = True
        return self._db

    def _open(self) -> sqlite3.Connection:
        os.close(files.open_private(self.path, os.O_RDWR | os.O_CREAT))
        db = _connect(self.path)
        try:
            if self._db:  # Its file was deleted, and can be read for as long as it stays open.
                self._db.backup(db)
            db.execute("PRAGMA secure_delete = ON")
            db.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops short of the disk.
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise SpoolError(f"{self.path} is from a later release; update the plugin")
            if version == 0:
                db.executescript(_SCHEMA)
        except BaseException:
            db.close()
            if self._db:
                files.remove_file(self.path)
            raise
        return db


def _connect(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=1)
    db.text_factory = lambda data: data.decode(errors="replace")
    return db


def _readable_rows(path: str) -> Iterator[tuple[Any, ...]]:
    """A scan ends at the first bad page, so rows are asked for singly."""
    with suppress(sqlite3.Error), closing(_connect(path)) as db:
        db.execute("PRAGMA writable_schema = ON")  # Or a file that is cut short is refused whole.
        numbers: set[int] = set()
        for way in (
            "NOT INDEXED ORDER BY row",
            "NOT INDEXED ORDER BY row DESC",
            "INDEXED BY queue",
        ):
            with suppress(sqlite3.Error):
                numbers.update(number for (number,) in db.execute(f"SELECT row FROM letters {way}"))
        for number in sorted(numbers):
            with suppress(sqlite3.Error):
                yield from db.execute("SELECT * FROM letters WHERE row = ?", [number]).fetchall()
