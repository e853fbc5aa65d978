"""An index of the inbox messages that are not settled. Their bodies stay in the stream."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from envoy_channel.hub.rules.position import Position
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.store.stream import Message
from envoy_channel.hub.tasks import each
from envoy_channel.protocol import subjects


class Waiting(NamedTuple):
    seq: int
    recipient: str
    stored_at: int
    event_id: str | None
    """Only direct mail has one here; the rest are topic events forwarded to the inbox."""


class Backlog:
    """New mail comes from the feed. An inbox's older mail is read when it is first needed."""

    def __init__(self, feed: Feed, position: Callable[[str], Position]) -> None:
        self.inboxes: dict[str, dict[int, Waiting]] = {}
        self.by_event: dict[str, list[Waiting]] = {}
        self._feed = feed
        self._position = position
        self._loaded: set[str] = set()
        self._all_loaded = False
        self._loading = asyncio.Lock()
        self._fed_from = 0
        feed.on_message.append(self._hear)
        feed.on_reset.append(self._clear)

    def of(self, recipient: str) -> dict[int, Waiting]:
        """In order of sequence."""
        return self.inboxes.get(recipient, {})

    async def load(self, recipient: str) -> None:
        while not self._all_loaded and recipient not in self._loaded:
            loaded, floor = self._loaded, self._position(recipient).floor
            inbox = subjects.inbox(recipient)
            found = await self._feed.stream.scan(inbox, floor, self._fed_from, _waiting)
            if loaded is self._loaded and recipient not in loaded:
                loaded.add(recipient)
                for waiting in found:
                    self._add(waiting)
                if found and recipient in self.inboxes:
                    self.inboxes[recipient] = dict(sorted(self.inboxes[recipient].items()))

    async def load_all(self) -> None:
        async with self._loading:
            while not self._all_loaded:
                loaded = self._loaded
                await each(self.load, await self.recipients(), width=16)
                self._all_loaded = loaded is self._loaded

    async def recipients(self) -> list[str]:
        """Everyone with a message in the stream, settled or not."""
        inboxes = await self._feed.stream.subjects(subjects.INBOXES + ">")
        return [inbox.removeprefix(subjects.INBOXES) for inbox in inboxes]

    def remove(self, recipient: str, seq: int) -> Waiting | None:
        waiting = self.of(recipient).pop(seq, None)
        if waiting and not self.inboxes[recipient]:
            del self.inboxes[recipient]
        if waiting and waiting.event_id:
            self.by_event[waiting.event_id].remove(waiting)
            if not self.by_event[waiting.event_id]:
                del self.by_event[waiting.event_id]
        return waiting

    def _hear(self, message: Message) -> None:
        if message.subject.startswith(subjects.INBOXES):
            self._add(_waiting(message))

    def _add(self, waiting: Waiting) -> None:
        if not self._position(waiting.recipient).is_settled(waiting.seq):
            self.inboxes.setdefault(waiting.recipient, {})[waiting.seq] = waiting
            if waiting.event_id:
                self.by_event.setdefault(waiting.event_id, []).append(waiting)

    def _clear(self) -> None:
        self.inboxes, self.by_event, self._loaded = {}, {}, set()
        self._fed_from = self._feed.seq
        self._all_loaded = not self._fed_from


def _waiting(message: Message) -> Waiting:
    recipient = message.subject.removeprefix(subjects.INBOXES)
    return Waiting(message.seq, recipient, message.stored_at, message.event_id)
