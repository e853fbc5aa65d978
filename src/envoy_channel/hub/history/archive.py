"""Keeps `history.db` up with the hub's streams.

It reads them by cursors of its own, which it saves with what it has read. So the first start, a
crash and a quiet minute are all one case, and sending never waits for the history.
"""

import contextlib
import functools
import logging
import os
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import anyio
import anyio.to_thread

from envoy_channel.hub.history import database, entries
from envoy_channel.hub.history.database import Database, StateChange, StreamCursor
from envoy_channel.hub.history.search import Search
from envoy_channel.hub.limits import Limits
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.store.numbering import carry_over
from envoy_channel.hub.store.stream import Info, Stream
from envoy_channel.hub.tasks import Signal
from envoy_channel.protocol import envelope
from envoy_channel.util import clock, jsontext
from envoy_channel.util.errors import Refusal

T = TypeVar("T")

BATCH = 1000
REMEMBERED_BYTES = 16 * 2**20
TIDY_MS = clock.HOUR_MS

log = logging.getLogger(__name__)


class StreamReader:
    """Remembers what has just been stored, since reading it back costs more than filing it.

    The memory is only a short cut: from the first sequence that it lacks, the stream is read.
    """

    def __init__(self, stream: Stream, stored: Signal[[StoredMessage]]) -> None:
        self.stream = stream
        self._remembered: dict[int, StoredMessage] = {}
        self._bytes = 0
        self._numbering = ""
        """As of the last read. It stands in for a cursor's, until there has been a first batch."""
        stored.listen(self._remember)

    @property
    def is_filling(self) -> bool:
        return self._bytes > REMEMBERED_BYTES / 2

    async def batches(self, cursor: StreamCursor, info: Info) -> AsyncIterator[list[StoredMessage]]:
        """All after `cursor`, up to the end that `info` saw."""
        known = cursor.numbering or self._numbering
        self._numbering = info.numbering
        seq = carry_over(cursor.seq, known, info.numbering)
        remembered = self._remembered if known == info.numbering else {}
        if seq > info.last_seq:  # The stream has lost its end.
            seq = 0
            remembered = {}
        self._remembered = {seq: m for seq, m in remembered.items() if seq > info.last_seq}
        self._bytes = sum(message.size for message in self._remembered.values())
        unbroken = []
        while seq < info.last_seq and seq + 1 in remembered:
            seq += 1
            unbroken.append(remembered[seq])
        for start in range(0, len(unbroken), BATCH):
            yield unbroken[start : start + BATCH]
        async for batch in self.stream.pages(">", seq, info.last_seq, BATCH):
            yield batch

    def _remember(self, message: StoredMessage) -> None:
        if self._bytes + message.size <= REMEMBERED_BYTES:
            self._remembered[message.seq] = message
            self._bytes += message.size


class Archive:
    """Owns the file. One thread at a time writes it, and one reads it."""

    def __init__(
        self, path: str, mail: Feed, receipts: Stream, describe: entries.Describe, limits: Limits
    ) -> None:
        self._path = path
        self._mail = StreamReader(mail.stream, mail.messages)
        self._receipts = StreamReader(receipts, receipts.appended)
        self._describe = describe
        self._limits = limits
        self._database: Database | None = None
        self._search: Search | None = None
        self._damaged = False
        self._tidied_at = 0
        self._writing = anyio.Lock()
        self._reading = anyio.Lock()

    @property
    def revision(self) -> int:
        """Grows with every write."""
        return self._database.revision if self._database else 0

    @property
    def oldest(self) -> int:
        """The moment before which only unread mail is kept."""
        return max(clock.now_ms() - self._limits.history_days * clock.DAY_MS, 0)

    @property
    def is_overdue(self) -> bool:
        """Whether to wait any longer would mean reading messages back."""
        return self._mail.is_filling or self._receipts.is_filling

    async def catch_up(self) -> None:
        """Take in all that the streams hold now."""
        async with self._writing:
            try:
                db = await self._opened()
            except Refusal:
                if not self._damaged:
                    raise
                db = await self._opened()
            # In this order, so that no receipt is read before its message.
            receipts = await self._receipts.stream.info()
            mail = await self._mail.stream.info()
            await self._follow(db, "mail", self._mail, mail, self._add_mail)
            await self._follow(db, "receipts", self._receipts, receipts, self._add_receipts)
            if abs(clock.now_ms() - self._tidied_at) > TIDY_MS:
                # Unread mail stays listed while it waits, and for the usual time once it expired.
                unread = self.oldest - self._limits.mail_seconds * clock.SECOND_MS
                await self._in_thread(lambda: db.forget_before(self.oldest, unread=unread))
                self._tidied_at = clock.now_ms()

    async def read(self, job: Callable[[Search], T]) -> T:
        if not self._search or self._damaged:
            async with self._writing:
                await self._opened()
        async with self._reading:
            if not self._search:
                raise Refusal(503, f"{self._path} is being made anew")
            return await self._in_thread(job, self._search)

    def close(self) -> None:
        for connection in (self._search, self._database):
            if connection:
                connection.close()
        self._search = None
        self._database = None

    async def _opened(self) -> Database:
        """A file that is damaged or gone is made anew, from what the streams still hold."""
        if self._database and not self._damaged and os.path.exists(self._path):
            return self._database
        async with self._reading:
            self.close()
            if self._damaged:
                log.error("%s is damaged: it is set aside, and filled from the stream", self._path)
                with contextlib.suppress(FileNotFoundError):
                    os.replace(self._path, self._path + database.SET_ASIDE)
                self._damaged = False
            if not os.path.exists(self._path):
                database.remove_journal(self._path)
            self._database = await self._in_thread(Database, self._path, self._limits.history_bytes)
            self._search = Search(self._path)
        return self._database

    async def _follow(
        self,
        db: Database,
        name: str,
        reader: StreamReader,
        info: Info,
        add: Callable[[Database, list[StoredMessage], StreamCursor], Awaitable[None]],
    ) -> None:
        async for messages in reader.batches(db.cursor(name), info):
            await add(db, messages, StreamCursor(info.numbering, messages[-1].seq))

    async def _add_mail(
        self, db: Database, messages: list[StoredMessage], cursor: StreamCursor
    ) -> None:
        describe = functools.cache(self._describe)
        drafts = []
        for message in messages:
            read = envelope.read(message.data).envelope
            draft = entries.draft(
                read, message.subject, message.stored_at, message.event_id, describe
            )
            if draft:
                drafts.append(draft)
        await self._in_thread(db.add, drafts, cursor)

    async def _add_receipts(
        self, db: Database, messages: list[StoredMessage], cursor: StreamCursor
    ) -> None:
        receipts = (jsontext.parse_object(message.data) or {} for message in messages)
        settlements = [
            StateChange(receipt["state"], receipt.get("settled_at"), receipt["event_id"])
            for receipt in receipts
            if "state" in receipt and "event_id" in receipt
        ]
        await self._in_thread(db.settle, settlements, cursor)

    async def _in_thread(self, job: Callable[..., T], *arguments: object) -> T:
        try:
            return await anyio.to_thread.run_sync(job, *arguments)
        except (sqlite3.Error, OSError) as error:
            self._damaged |= database.is_damage(error)
            raise Refusal(503, f"cannot use {self._path}: {error}") from error
