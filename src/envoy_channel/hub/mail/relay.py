"""Sends one session its stored messages, in order, until it has answered `done` to each."""

import asyncio
import itertools
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.mail.window import SentFrame, Window
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.tasks import each, wait_set
from envoy_channel.protocol import subjects
from envoy_channel.protocol.hub_api import fingerprint
from envoy_channel.util.clock import rfc3339

BATCH = 64
# Past these, a queued message is read from the stream again when its turn comes.
KEPT_MESSAGES = 256
KEPT_BYTES = 32 * 1024
# A position must fit in one value of the bucket. This is the room to allow for each sequence.
SEQUENCE_BYTES = 20
OLD_REPLIES = 4


class Queued(NamedTuple):
    seq: int
    owner: str
    size: int
    message: StoredMessage | None = None


@dataclass(frozen=True)
class RelayParts:
    """What all relays of a hub work with."""

    store: Store
    registry: Registry
    tracker: DeliveryTracker
    counts: Counter[str]
    replies: dict[str, tuple["Relay", SentFrame]]


class Relay:
    def __init__(self, session_id: str, shared: RelayParts) -> None:
        self.id = session_id
        self.stream_id = shared.store.feed.id
        self.window = Window()
        self._shared = shared
        self._queue: deque[Queued] = deque()
        self._wake = asyncio.Event()
        self._stale = True
        self._reconnected = False
        self._covered: set[tuple[str, str]] = set()
        """The owners' subjects whose older messages are queued. The feed brings the newer."""
        self._greeted = ("", "", 0)
        self._compared: tuple[str, ...] = ()
        """The process, epoch and ids whose spool was last compared with what counts as held."""
        self._resending: set[int] = set()
        """Held mail that the session may have lost, until it has answered for each again."""

    def offer(self, message: StoredMessage, owner: str) -> None:
        small = len(message.data) < KEPT_BYTES or not self._queue
        keep = small and len(self._queue) < KEPT_MESSAGES
        self._queue.append(Queued(message.seq, owner, message.size, message if keep else None))
        self._wake.set()

    def review(self) -> None:
        """The session's record, or that of one it inherits from, has changed."""
        record = self._shared.registry.records[self.id]
        before, self._greeted = self._greeted, (record.instance, record.epoch, record.updated_at)
        registered = before != self._greeted
        if before[:2] != self._greeted[:2] or (registered and self.window.paused_until):
            self.window.restart()
        self._stale = True
        self._wake.set()

    def restart(self) -> None:
        """The hub was cut off. Frames and answers may be lost, and so may word of a follow."""
        self.window.restart()
        self._stale = self._reconnected = True
        self._wake.set()

    def hear(self, frame: SentFrame, reply: str, word: bytes | None) -> None:
        """An answer to a frame; None when nobody was subscribed to get it."""
        now, tracker = time.monotonic(), self._shared.tracker
        blocked = not self.window.may_send
        if word == b"done":
            self._drop(frame)
            self._resending.discard(frame.seq)
            if self.stream_id == self._shared.store.feed.id:
                (tracker.hold if frame.held else tracker.settle)(frame.owner, frame.seq)
        elif word in (b"received", b"progress", b"held"):
            frame.held |= word == b"held"
            # An answer to an earlier delivery may come from a process that is gone by now.
            if reply == frame.replies[-1] and frame.due:
                self.window.answered(frame, now)
        elif word == b"nak" or word is None:
            latest = reply == frame.replies[-1] and frame.due
            del self._shared.replies[reply]
            frame.held = False
            if latest and word:
                self.window.answered(frame, now, nak=True)
            elif latest:
                frame.deliveries -= 1
                self.window.pause(now)
            self._wake.set()
        if self._queue or blocked:
            self._wake.set()

    def forget_replies(self) -> None:
        for frame in list(self.window.frames.values()):
            self._drop(frame)

    async def step(self) -> None:
        if self._stale:
            await self._catch_up()
        again = self.window.due(time.monotonic())
        if again and self.window.may_send:
            await self._send(Queued(frame.seq, frame.owner, frame.size) for frame in again)
        elif self._queue and self.window.may_send and self.window.room and not self._spool_full:
            await self._send(itertools.islice(self._queue, self.window.room))
        else:
            seconds = self.window.wait(time.monotonic())
            await wait_set(self._wake, 1 if seconds is None and self._queue else seconds)

    @property
    def _spool_full(self) -> bool:
        if self._queue[0].seq in self._resending:
            return False
        held = self._shared.tracker.position(self._queue[0].owner).held
        return len(held) >= self._shared.store.bus.message_bytes // SEQUENCE_BYTES

    async def _catch_up(self) -> None:
        # Handing out a message says that no earlier one is wanted, so the follows must be known.
        while self._reconnected:
            connected_at = self._shared.store.bus.connected_at
            await self._shared.registry.sync()
            self._reconnected = connected_at != self._shared.store.bus.connected_at
        self._stale = False
        try:
            await self._compare_spool()
            wanted = self._wanted()
            new = list(wanted - self._covered)
            found = await each(self._older, new, width=16)
        except BaseException:
            self._stale = True
            raise
        self._covered = wanted
        if any(found):
            queued = {item.seq: item for item in itertools.chain(*found, self._queue)}
            self._queue = deque(queued[seq] for seq in sorted(queued.keys() - self.window.frames))

    async def _compare_spool(self) -> None:
        """Once an epoch: if the session does not hold what it was left with, send all that again.

        Positions only move forward, so the mail still counts as held while it is on its way.
        """
        registry, tracker = self._shared.registry, self._shared.tracker
        record = registry.records.get(self.id)
        if not record or not record.holds:
            return
        line = registry.line(self.id)
        comparing = (record.instance, record.epoch, *sorted(line))
        if comparing == self._compared:
            return
        await each(tracker.backlog.load, line)
        held = {
            mail.seq: mail.event_id
            for owner in line
            for mail in tracker.backlog.of(owner).values()
            if mail.event_id and mail.seq in tracker.position(owner).held
        }
        self._compared = comparing
        if held and fingerprint(held.values()) != record.holds:
            self._resending = set(held)
            # Start from nothing, so that the older mail goes ahead of what is in flight.
            self.forget_replies()
            self._covered = set()

    def _is_due(self, owner: str, seq: int) -> bool:
        position = self._shared.tracker.position(owner)
        return not position.is_done(seq) or (seq in self._resending and seq in position.held)

    def _wanted(self) -> set[tuple[str, str]]:
        registry = self._shared.registry
        return {
            (owner, subject)
            for owner in registry.line(self.id)
            for subject in (subjects.inbox(owner), *registry.records[owner].follows)
            if subjects.is_stored(subject)
        }

    async def _older(self, wanted: tuple[str, str]) -> list[Queued]:
        owner, subject = wanted
        store, tracker = self._shared.store, self._shared.tracker
        position = tracker.position(owner)
        if subject == subjects.inbox(owner):
            await tracker.backlog.load(owner)
            sizes = dict.fromkeys(position.open, 0)
            sizes |= {mail.seq: mail.size for mail in tracker.backlog.of(owner).values()}
            return [Queued(seq, owner, sizes[seq]) for seq in sizes if self._is_due(owner, seq)]
        record = self._shared.registry.records.get(owner)
        if not record or subject not in record.follows:
            return []
        after = max(position.done_through, record.follows[subject])
        until = record.cleared_at if record.successor else store.feed.seq
        return [
            Queued(found.seq, owner, found.size)
            for found in await store.mail.scan(subject, after, until)
        ]

    async def _send(self, ready: Iterable[Queued]) -> None:
        """Send the first few: only as many are read from the stream as the window will take."""
        batch, room = [], self.window.byte_room
        for item in itertools.islice(ready, BATCH):
            batch.append(item)
            if (room := room - item.size) <= 0:
                break
        restarts = self.window.restarts
        missing = [item.seq for item in batch if not item.message]
        read = dict(zip(missing, await each(self._shared.store.mail.get, missing), strict=True))
        for seq, owner, _, message in batch:
            # What changed during an await may have to go first.
            if self._stale or not self.window.may_send or restarts != self.window.restarts:
                return
            if self._queue and self._queue[0].seq == seq:
                self._queue.popleft()
            frame = self.window.frames.get(seq) or SentFrame(seq, owner)
            await self._deliver(frame, message or read[seq])

    async def _deliver(self, frame: SentFrame, message: StoredMessage | None) -> None:
        shared = self._shared
        position = shared.tracker.position(frame.owner)
        inherited = frame.owner != self.id
        if not self._is_due(frame.owner, frame.seq) or (
            inherited and frame.owner not in shared.registry.line(self.id)
        ):
            self._drop(frame)
            return
        position.hand_out(frame.seq)
        subject = message and self._shown_subject(message, frame.owner)
        if not message or not subject:
            self._drop(frame)
            shared.tracker.drop(frame.owner, frame.seq)
            return
        reply = shared.store.bus.answer_subject()
        shared.replies[reply] = self, frame
        frame.replies.append(reply)
        if len(frame.replies) > OLD_REPLIES:
            shared.replies.pop(frame.replies.pop(0), None)
        self.window.sent(frame, len(message.data), time.monotonic())
        shared.counts["frames"] += 1
        headers = {
            "Envoy-Subject": subject,
            "Envoy-Stream-Seq": str(frame.seq),
            "Envoy-Stream-Id": self.stream_id,
            "Envoy-Delivered": str(frame.deliveries),
            "Envoy-Stored-At": rfc3339(message.stored_at),
        }
        # Lets a session that has reconnected pass over frames sent before it asked for a rewind.
        if epoch := self._greeted[1]:
            headers["Envoy-Epoch"] = epoch
        if frame.seq in self._resending:
            headers["Envoy-Held"] = "true"
        await shared.store.bus.publish(subjects.relay(self.id), message.data, reply, headers)

    def _shown_subject(self, message: StoredMessage, owner: str) -> str | None:
        """The last check of every frame: the owner's inbox, or a topic it follows now."""
        if message.subject == subjects.inbox(owner):
            return subjects.inbox(self.id)
        since = self._shared.registry.followers.of(message.subject).get(owner, message.seq)
        return message.subject if since < message.seq else None

    def _drop(self, frame: SentFrame) -> None:
        self.window.finished(frame)
        for reply in frame.replies:
            self._shared.replies.pop(reply, None)
