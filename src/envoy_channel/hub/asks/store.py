"""The SQLite file, as tables of JSON records."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from typing import Any, Literal

from envoy_channel.hub.asks.schema import migrate
from envoy_channel.protocol.http import Json
from envoy_channel.util import files

Table = Literal["projects", "issues", "asks", "comments", "messages"]
_KEYS = {"projects": "key", "issues": "key", "asks": "id", "comments": "id", "messages": "id"}


def encode(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class Tables:
    """Belongs to the thread that opened it."""

    def __init__(self, path: str) -> None:
        # SQLite gives its journal the mode of the database, so this keeps all of it private.
        os.close(files.open_private(path, os.O_CREAT | os.O_RDWR))
        self._db = sqlite3.connect(path, isolation_level=None, cached_statements=256)
        try:
            self._db.execute("PRAGMA journal_mode = WAL")
            # An answer that the person saw accepted must outlive a power cut.
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA fullfsync = ON")  # On macOS a plain sync stops at the drive.
            migrate(self._db)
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

    def records(self, sql: str, *values: object) -> list[Json]:
        """The first column of each row, decoded."""
        records: list[Json] = json.loads(f"[{','.join(self.column(sql, *values))}]")
        return records

    def find(self, table: Table, key: str) -> Json | None:
        found = self.records(f"SELECT doc FROM {table} WHERE {_KEYS[table]} = ?", key)
        return found[0] if found else None

    def save(self, table: Table, record: Json) -> None:
        """Add or replace `record`. It keeps its rowid, which is the order of creation."""
        self.run(
            f"INSERT INTO {table} (doc) VALUES (?) "
            f"ON CONFLICT ({_KEYS[table]}) DO UPDATE SET doc = excluded.doc",
            encode(record),
        )
