"""An index of the inbox messages that are not settled. Their bodies stay in the stream."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from envoy_channel.hub.mail.position import Position
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.tasks import each
from envoy_channel.protocol import subjects


class Waiting(NamedTuple):
    seq: int
    recipient: str
    stored_at: int
    event_id: str | None
    """Only direct mail has one here; the rest are topic events forwarded to the inbox."""
    size: int


class PendingIndex:
    """New mail comes from the feed. An inbox's older mail is read when it is first needed."""

    def __init__(self, feed: Feed, position: Callable[[str], Position]) -> None:
        self.inboxes: dict[str, dict[int, Waiting]] = {}
        self.by_event: dict[str, list[Waiting]] = {}
        self.sizes: Counter[str] = Counter()
        """The bytes that wait in each inbox."""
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
            found = await self._feed.stream.scan(inbox, floor, self._fed_from)
            if loaded is self._loaded and recipient not in loaded:
                loaded.add(recipient)
                for message in found:
                    self._add(message)
                if found and recipient in self.inboxes:
                    self.inboxes[recipient] = dict(sorted(self.inboxes[recipient].items()))

    async def load_all(self) -> None:
        async with self._loading:
            while not self._all_loaded:
                loaded = self._loaded
                await each(self.load, list(await self.stored()), width=16)
                self._all_loaded = loaded is self._loaded

    async def stored(self) -> dict[str, int]:
        """How many messages each recipient has in the stream, settled or not."""
        inboxes = await self._feed.stream.subjects(subjects.INBOXES + ">")
        return {inbox.removeprefix(subjects.INBOXES): count for inbox, count in inboxes.items()}

    def remove(self, recipient: str, seq: int) -> Waiting | None:
        waiting = self.of(recipient).pop(seq, None)
        if not waiting:
            return None
        self.sizes[recipient] -= waiting.size
        if not self.inboxes[recipient]:
            del self.inboxes[recipient], self.sizes[recipient]
        if waiting.event_id:
            self.by_event[waiting.event_id].remove(waiting)
            if not self.by_event[waiting.event_id]:
                del self.by_event[waiting.event_id]
        return waiting

    def _hear(self, message: StoredMessage) -> None:
        if message.subject.startswith(subjects.INBOXES):
            self._add(message)

    def _add(self, message: StoredMessage) -> None:
        recipient = message.subject.removeprefix(subjects.INBOXES)
        if not self._position(recipient).is_settled(message.seq):
            waiting = Waiting(
                message.seq, recipient, message.stored_at, message.event_id, message.size
            )
            self.inboxes.setdefault(recipient, {})[waiting.seq] = waiting
            self.sizes[recipient] += waiting.size
            if waiting.event_id:
                self.by_event.setdefault(waiting.event_id, []).append(waiting)

    def _clear(self) -> None:
        self.inboxes, self.by_event, self._loaded = {}, {}, set()
        self.sizes.clear()
        self._fed_from = self._feed.seq
        self._all_loaded = not self._fed_from
