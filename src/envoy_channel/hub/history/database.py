"""`history.db`: its layout, and every write to it.

An entry's filters (who sent it, its thread, and so on) are words in the search index beside its
text. So any mix of filters and words is one walk of that index, from the newest entry down.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envoy_channel.hub.history.entries import Draft, label
from envoy_channel.util import clock, files, jsontext
from envoy_channel.util.errors import Refusal

FILE = "history.db"
SET_ASIDE = ".damaged"
VERSION = 1

_LAYOUT = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE entries (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    event_id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    at INTEGER NOT NULL,
    thread TEXT NOT NULL,
    state TEXT,
    settled_at INTEGER,
    revision INTEGER NOT NULL,
    labels TEXT NOT NULL,
    details TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX by_time ON entries (at);
CREATE INDEX by_revision ON entries (revision);
CREATE INDEX pending ON entries (position, state) WHERE state IN ('stored', 'open');
CREATE VIRTUAL TABLE words USING fts5 (
    text, labels, content = entries, content_rowid = position, columnsize = 0,
    tokenize = 'porter unicode61 remove_diacritics 2'
);
-- How far each stream has been read, and under the name 'revision' the count of writes.
CREATE TABLE cursors (name TEXT PRIMARY KEY, stream_id TEXT NOT NULL, seq INTEGER NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""
# The index is written by hand. From a trigger, FTS5 would write a segment for every row.
_INDEX = """INSERT INTO words (rowid, text, labels)
    SELECT position, text, labels FROM entries WHERE {}"""
_UNINDEX = """INSERT INTO words (words, rowid, text, labels)
    SELECT 'delete', position, text, labels FROM entries WHERE {}"""


class StreamCursor(NamedTuple):
    """How far a stream has been read."""

    numbering: str = ""
    seq: int = 0


class StateChange(NamedTuple):
    state: str
    settled_at: int | None
    event_id: str


def remove(path: str) -> None:
    files.remove_file(path)
    files.remove_file(path + SET_ASIDE)
    remove_journal(path)


def remove_journal(path: str) -> None:
    files.remove_file(path + "-wal")
    files.remove_file(path + "-shm")


def is_damage(error: Exception) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


class Database:
    """The one writer. A batch and its cursor are one transaction, so a crash leaves no hole."""

    def __init__(self, path: str, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        # SQLite gives its journal the mode of the database, so this keeps all of it private.
        os.close(files.open_private(path, os.O_CREAT | os.O_RDWR))
        self._db = sqlite3.connect(path, check_same_thread=False)
        try:
            self._prepare(path)
            rows = self._db.execute("SELECT name, stream_id, seq FROM cursors")
            self._cursors = {name: StreamCursor(*cursor) for name, *cursor in rows}
        except BaseException:
            self._db.close()
            raise
        # From the clock, so that it does not go back when the file is made anew.
        self.revision = self.cursor("revision").seq or clock.now_ms()

    def close(self) -> None:
        self._db.close()

    def cursor(self, name: str) -> StreamCursor:
        return self._cursors.get(name, StreamCursor())

    def add(self, drafts: list[Draft], cursor: StreamCursor) -> None:
        """Take in a stretch of the mail stream. Taking one in twice changes nothing."""
        merged = _merge_copies(drafts)
        with self._writing("mail", cursor) as revision:
            last = self._db.execute("SELECT coalesce(max(position), 0) FROM entries").fetchone()[0]
            related = [*merged, *(draft.in_reply_to for draft in drafts if draft.in_reply_to)]
            threads = self._threads(related)
            rows = []
            for draft in merged.values():
                if draft.event_id in threads:
                    self._amend(draft, revision)
                    continue
                parent = draft.in_reply_to or draft.event_id
                threads[draft.event_id] = threads.get(parent, parent)
                rows.append(_row(draft, threads[draft.event_id], revision))
            self._db.executemany(
                "INSERT INTO entries (event_id, kind, at, thread, state, revision, labels, details,"
                " text) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                rows,
            )
            self._db.execute(_INDEX.format("position > ?"), [last])
            self._db.executemany(
                "UPDATE entries SET state = 'answered', settled_at = ?, revision = ? "
                "WHERE event_id = ? AND state = 'open'",
                [(draft.at, revision, draft.answers) for draft in drafts if draft.answers],
            )

    def settle(self, settlements: list[StateChange], cursor: StreamCursor) -> None:
        """Take in a stretch of the stream of receipts."""
        with self._writing("receipts", cursor) as revision:
            self._db.executemany(
                "UPDATE entries SET revision = ?, state = ?, settled_at = ? WHERE event_id = ?",
                [(revision, *settlement) for settlement in settlements],
            )

    def forget_before(self, moment: int, *, unread: int) -> None:
        """Delete what is older than `moment`; mail that nobody read, if older than `unread`."""
        never_read = "coalesce(state, '') IN ('stored', 'expired', 'lost')"
        self._delete(f"at < ? AND (at < ? OR NOT {never_read})", moment, unread)

    def _shrink(self) -> None:
        """Delete the oldest entries until the file fits, topic events before any other."""
        while (size := self._size()) > self._most_bytes:
            sizes = self._db.execute(
                "SELECT position, length(CAST(text AS BLOB)) + length(labels) + length(details) "
                "FROM entries ORDER BY kind != 'event', position"
            ).fetchall()
            if not sizes:
                return
            # A tenth more than is needed, so that this is seldom done.
            excess = sum(each for _, each in sizes) * (1 - 0.9 * self._most_bytes / size)
            doomed = []
            for position, each in sizes:
                doomed.append(position)
                excess -= each
                if excess <= 0:
                    break
            self._delete("position IN (SELECT value FROM json_each(?))", jsontext.compact(doomed))

    def _prepare(self, path: str) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise Refusal(409, f"{path} was written by a later release; update claude-envoy")
        if not version:
            self._db.executescript(_LAYOUT)
        # After a power cut the last batches may be gone, and the stream gives them again.
        self._db.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST; "
            "PRAGMA journal_size_limit = 4194304"
        )

    @contextlib.contextmanager
    def _writing(self, name: str, cursor: StreamCursor) -> Iterator[int]:
        revision = self.revision + 1
        with self._db:
            self._db.executemany(
                "INSERT OR REPLACE INTO cursors VALUES (?, ?, ?)",
                [(name, *cursor), ("revision", "", revision)],
            )
            yield revision
        self.revision = revision
        self._cursors[name] = cursor
        self._shrink()

    def _threads(self, event_ids: Iterable[str]) -> dict[str, str]:
        sql = "SELECT event_id, thread FROM entries WHERE event_id IN "
        sql += "(SELECT value FROM json_each(?))"
        return dict(self._db.execute(sql, [jsontext.compact(list(event_ids))]))

    def _amend(self, draft: Draft, revision: int) -> None:
        """Another copy of an entry: an ask has changed, or mail has gone to a further inbox."""
        if not draft.replaces:
            return
        key = [draft.event_id]
        [labels] = self._db.execute("SELECT labels FROM entries WHERE event_id = ?", key).fetchone()
        changes: dict[str, object] = {"revision": revision, "details": _details(draft)}
        changes["labels"] = " ".join(draft.labels.union(labels.split()))
        if draft.kind == "ask":
            changes |= {"text": draft.text, "state": draft.state}
        self._db.execute(_UNINDEX.format("event_id = ?"), key)
        assignments = ", ".join(f"{column} = ?" for column in changes)
        self._db.execute(
            f"UPDATE entries SET {assignments} WHERE event_id = ?", [*changes.values(), *key]
        )
        self._db.execute(_INDEX.format("event_id = ?"), key)

    def _delete(self, where: str, *values: object) -> None:
        with self._db:
            self._db.execute(_UNINDEX.format(where), values)
            if self._db.execute(f"DELETE FROM entries WHERE {where}", values).rowcount:
                # Until then the index has their words, and a mark that says to ignore them.
                self._db.execute("INSERT INTO words (words) VALUES ('optimize')")
        self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def _size(self) -> int:
        (pages,) = self._db.execute("PRAGMA page_count").fetchone()
        (page_bytes,) = self._db.execute("PRAGMA page_size").fetchone()
        return int(pages * page_bytes)


def _merge_copies(drafts: list[Draft]) -> dict[str, Draft]:
    merged: dict[str, Draft] = {}
    for draft in drafts:
        earlier = merged.setdefault(draft.event_id, draft)
        if earlier is not draft and draft.replaces:
            draft.at = earlier.at
            draft.labels |= earlier.labels
            merged[draft.event_id] = draft
    return merged


def _details(draft: Draft) -> str:
    details = {"sender": draft.sender, "recipient": draft.recipient, **draft.details}
    if draft.in_reply_to:
        details["in_reply_to"] = draft.in_reply_to
    return jsontext.compact(details)


def _row(draft: Draft, thread: str, revision: int) -> tuple[object, ...]:
    labels = " ".join([*draft.labels, label("thread", thread)])
    identity = (draft.event_id, draft.kind, draft.at, thread)
    return (*identity, draft.state, revision, labels, _details(draft), draft.text)
