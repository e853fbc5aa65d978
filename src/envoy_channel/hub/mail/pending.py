"""An index of the inbox messages that are not settled. Their bodies stay in the stream."""

import asyncio
import hashlib
import re
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from envoy_channel.hub.mail.position import Position
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.tasks import each
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import SHORT_ID_LENGTH

_PLAIN_ID = re.compile(r"[\w:=-]{1,128}", re.ASCII)
_OUR_ID = re.compile(rf"[0-9a-f]{{{SHORT_ID_LENGTH},32}}")


def plain_id(event_id: str) -> str:
    """An event id as it goes into a header and a subject. The ids that we make stay as they are."""
    if _PLAIN_ID.fullmatch(event_id):
        return event_id
    return hashlib.sha256(event_id.encode(errors="replace")).hexdigest()


def short_id(event_id: str) -> str:
    """What a plain id is filed under: of one that we make, only the start, as cards show it."""
    return event_id[:SHORT_ID_LENGTH] if _OUR_ID.fullmatch(event_id) else event_id


class Waiting(NamedTuple):
    seq: int
    inbox: str
    stored_at: int
    event_id: str | None
    """Only direct mail has one here; the rest are topic events forwarded to the inbox."""
    size: int
    reply_to: str
    urgent: bool

    @classmethod
    def of(cls, message: StoredMessage) -> "Waiting":
        return cls(
            message.seq,
            sys.intern(message.subject.removeprefix(subjects.INBOXES)),
            message.stored_at,
            message.event_id,
            message.size,
            sys.intern(message.reply_to),
            message.urgent,
        )


class PendingIndex:
    """New mail comes from the feed. An inbox's older mail is read when it is first needed."""

    def __init__(
        self,
        feed: Feed,
        position: Callable[[str], Position],
        recall: Callable[[str, list[StoredMessage]], Awaitable[None]],
    ) -> None:
        """`recall` may settle some of an inbox's older messages before they are listed."""
        self._feed = feed
        self._position = position
        self._recall = recall
        self._inboxes: dict[str, dict[int, Waiting]] = {}
        self._by_short_id: dict[str, list[Waiting]] = {}
        self._sizes: Counter[str] = Counter()
        self._sent: Counter[str] = Counter()
        self._loaded: set[str] = set()
        self._all_loaded = False
        self._loading = asyncio.Lock()
        self._fed_from = 0
        feed.messages.listen(self._hear)
        feed.reset.listen(self._clear)

    @property
    def inboxes(self) -> list[str]:
        return list(self._inboxes)

    def of(self, inbox: str) -> Mapping[int, Waiting]:
        """In order of sequence."""
        return self._inboxes.get(inbox, {})

    def size(self, inbox: str) -> int:
        """The bytes that wait there."""
        return self._sizes[inbox]

    def sizes_by_sender(self) -> Mapping[str, int]:
        """The bytes of waiting direct mail, by the inbox at which its sender is answered."""
        return self._sent

    def direct(self) -> list[Waiting]:
        return [mail for same in self._by_short_id.values() for mail in same]

    def with_id(self, event_id: str) -> list[Waiting]:
        """The copies of one message, by its plain id."""
        return [mail for mail in self.starting_with(event_id) if mail.event_id == event_id]

    def starting_with(self, event_id: str) -> list[Waiting]:
        filed = self._by_short_id.get(short_id(event_id), ())
        return [mail for mail in filed if mail.event_id and mail.event_id.startswith(event_id)]

    def is_loaded(self, inbox: str) -> bool:
        return self._all_loaded or inbox in self._loaded

    async def load(self, inbox: str) -> None:
        while not self.is_loaded(inbox):
            loaded = self._loaded  # A reset meanwhile replaces this, and the scan is then void.
            floor = self._position(inbox).head.floor
            found = await self._feed.stream.scan(subjects.inbox(inbox), floor, self._fed_from)
            await self._recall(inbox, found)
            if loaded is self._loaded and inbox not in loaded:
                loaded.add(inbox)
                for message in found:
                    self._add(message)
                if found and inbox in self._inboxes:
                    self._inboxes[inbox] = dict(sorted(self._inboxes[inbox].items()))

    async def load_all(self) -> None:
        """Return once the index has all that any hub had stored when this was called."""
        await self._feed.sync()
        async with self._loading:
            while not self._all_loaded:
                loaded = self._loaded
                await each(self.load, list(await self.stored()), width=16)
                self._all_loaded = loaded is self._loaded

    async def stored(self) -> dict[str, int]:
        """How many messages each inbox has in the stream, settled or not."""
        counts = await self._feed.stream.subjects(subjects.INBOXES + ">")
        return {subject.removeprefix(subjects.INBOXES): count for subject, count in counts.items()}

    def remove(self, inbox: str, seq: int) -> Waiting | None:
        """For the tracker only, which has settled it."""
        waiting = self._inboxes.get(inbox, {}).pop(seq, None)
        if not waiting:
            return None
        self._sizes[inbox] -= waiting.size
        self._sent[waiting.reply_to] -= waiting.size
        if not self._sent[waiting.reply_to]:
            del self._sent[waiting.reply_to]
        if not self._inboxes[inbox]:
            del self._inboxes[inbox]
            del self._sizes[inbox]
        if waiting.event_id:
            key = short_id(waiting.event_id)
            self._by_short_id[key].remove(waiting)
            if not self._by_short_id[key]:
                del self._by_short_id[key]
        return waiting

    def _hear(self, message: StoredMessage) -> None:
        if message.subject.startswith(subjects.INBOXES):
            self._add(message)

    def _add(self, message: StoredMessage) -> None:
        waiting = Waiting.of(message)
        inbox = waiting.inbox
        if self._position(inbox).is_settled(waiting.seq):
            return
        self._inboxes.setdefault(inbox, {})[waiting.seq] = waiting
        self._sizes[inbox] += waiting.size
        self._sent[waiting.reply_to] += waiting.size
        if waiting.event_id:
            self._by_short_id.setdefault(short_id(waiting.event_id), []).append(waiting)

    def _clear(self) -> None:
        self._inboxes = {}
        self._by_short_id = {}
        self._loaded = set()
        self._sizes.clear()
        self._sent.clear()
        self._fed_from = self._feed.seq
        self._all_loaded = not self._fed_from
