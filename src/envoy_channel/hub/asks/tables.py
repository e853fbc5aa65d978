"""The SQLite file, as tables of typed JSON records. One damaged row hides no other."""

import contextlib
import logging
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic_core import ValidationError

from envoy_channel.hub import validators
from envoy_channel.hub.asks import records
from envoy_channel.hub.asks.records import Ask, Comment, Event, Issue, Message, Project
from envoy_channel.hub.asks.schema import SCRATCH, migrate
from envoy_channel.util import files, jsontext

Record = TypeVar("Record", bound=Mapping[str, object])

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table(Generic[Record]):
    name: str
    key: str
    kind: type[Record]
    private: bool = False
    """Whether its rows may belong to one member of a team."""
    salvage: Callable[["Tables", int], Record | None] | None = None
    """Rebuilds a damaged row from what else is known of it."""


class Tables:
    """Owns the connection to asks.db, which belongs to the thread that opened it."""

    def __init__(self, path: str) -> None:
        self._reported: set[tuple[str, int]] = set()
        # SQLite gives its journal the mode of the database, so this keeps all of it private.
        os.close(files.open_private(path, os.O_CREAT | os.O_RDWR))
        self._db = sqlite3.connect(path, isolation_level=None, cached_statements=256)
        self._db.text_factory = lambda data: data.decode(errors="replace")
        try:
            self._db.execute("PRAGMA journal_mode = WAL")
            # An answer that the person saw accepted must outlive a power cut.
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA fullfsync = ON")  # On macOS a plain sync stops at the drive.
            migrate(self._db)
            self._db.executescript(SCRATCH)
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the writes inside or none of them. May be nested."""
        self._db.execute("SAVEPOINT work")
        try:
            yield
        except BaseException:
            if self._db.in_transaction:  # After some errors SQLite has rolled back by itself.
                self._db.execute("ROLLBACK TO work")
                self._db.execute("RELEASE work")
            raise
        try:
            self._db.execute("RELEASE work")
        except sqlite3.Error:
            self._db.rollback()
            raise

    def run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._db.execute(sql, values)

    def value(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.run(sql, *values).fetchall()
        return rows[0][0] if rows else None

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self.run(sql, *values)]

    def select(self, table: Table[Record], clauses: str, *values: object) -> list[Record]:
        """The records that `clauses`, which follow `FROM`, pick."""
        rows = self.run(f"SELECT rowid, doc FROM {table.name} {clauses}", *values).fetchall()
        found = (self._read(table, number, text) for number, text in rows)
        return [record for record in found if record]

    def find(self, table: Table[Record], key: str) -> Record | None:
        return next(iter(self.select(table, f"WHERE {table.key} = ?", key)), None)

    def save(self, table: Table[Record], record: Record) -> None:
        """Add or replace `record`. It keeps its rowid, which is the order of creation."""
        row: dict[str, object] = {"doc": jsontext.compact(record)}
        if table.private:
            row["member"] = record.get("member", "")
        if table is EVENTS:
            row["id"] = record["id"]
        self.run(
            f"INSERT INTO {table.name} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
            f"ON CONFLICT ({table.key}) DO UPDATE SET doc = excluded.doc",
            *row.values(),
        )

    def _read(self, table: Table[Record], number: int, text: str) -> Record | None:
        try:
            record: Record = validators.of_stored(table.kind).validate_json(text)
        except ValidationError:
            if (table.name, number) not in self._reported:
                self._reported.add((table.name, number))
                log.error("asks.db: row %d of %s is damaged", number, table.name)
            return table.salvage(self, number) if table.salvage else None
        return record


def _salvage_ask(tables: Tables, number: int) -> Ask | None:
    """An agent may be waiting on it, so it stays in view, and can still be answered."""
    ask_id, issue_key, state, author, created_at, member = tables.run(
        "SELECT id, issue_key, state, author, created_at, member FROM asks WHERE rowid = ?", number
    ).fetchone()
    if not (ask_id and issue_key and author and created_at and state == "open"):
        return None
    words = tables.value(
        "SELECT text FROM searchable JOIN words ON words.rowid = number WHERE id = ?", ask_id
    )
    question = f"[This ask's record is damaged. Its question and options were:] {words or 'lost'}"
    ask = records.new_ask(
        ask_id, issue_key, question, {"kind": "session", "id": author}, created_at
    )
    return {**ask, "member": member} if member else ask


def _salvage_issue(tables: Tables, number: int) -> Issue | None:
    """Its asks cannot be listed or answered without it."""
    row = tables.run(
        "SELECT project, number, title, status, updated_at FROM issues WHERE rowid = ?", number
    ).fetchone()
    if not all(row):
        return None
    project, issue_number, title, status, updated_at = row
    issue = records.new_issue(project, issue_number, title, records.HUB, updated_at)
    return {**issue, "status": status}


PROJECTS = Table("projects", "key", Project)
ISSUES = Table("issues", "key", Issue, salvage=_salvage_issue)
ASKS = Table("asks", "id", Ask, private=True, salvage=_salvage_ask)
COMMENTS = Table("comments", "id", Comment, private=True)
MESSAGES = Table("messages", "id", Message, private=True)
EVENTS = Table("events", "id", Event, private=True)
