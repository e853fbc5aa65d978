"""Sends one session its stored messages, in order, until it has given each a final answer."""

import asyncio
import itertools
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import anyio

from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.names import NAME
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.mail.pending import Waiting
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.mail.window import SentFrame, Window
from envoy_channel.hub.store import layout
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.store.numbering import DRIFT
from envoy_channel.hub.tasks import Signal, each, persist, wait_set
from envoy_channel.protocol import frames, subjects
from envoy_channel.protocol.hub_api import fingerprint
from envoy_channel.util.clock import now_ms, rfc3339

BATCH = 64
# Past these, a queued message is read from the stream again when its turn comes.
KEPT_MESSAGES = 256
KEPT_BYTES = 32 * 1024
URGENT_FRAMES = 64
"""Room beyond the window's, so that urgent mail gets past a session that is far behind."""
OLD_REPLIES = 4


class Queued(NamedTuple):
    seq: int
    owner: str
    """The inbox in whose position it counts."""
    size: int
    urgent: bool = False
    message: StoredMessage | None = None


@dataclass(frozen=True)
class RelayParts:
    """What all relays of a hub work with."""

    store: Store
    registry: Registry
    addresses: Addresses
    tracker: DeliveryTracker
    counts: Counter[str]
    vanished: Signal[[str]]
    """The id of a direct message that waited, and that the stream no longer has."""
    sent: Mapping[str, int]
    """How many messages each session has sent through this hub."""
    replies: dict[str, tuple["Relay", SentFrame]] = field(default_factory=dict)


class Relay:
    """Owns one session's queue and its frames in flight. The tracker records their fate."""

    def __init__(self, session_id: str, parts: RelayParts) -> None:
        self.id = session_id
        self._parts = parts
        self._stream_id = parts.store.feed.id
        self._began_at = now_ms()
        self._running = anyio.CancelScope()
        self._window = Window()
        self._queue: deque[Queued] = deque()
        self._urgent: deque[Queued] = deque()
        """What goes ahead of the queue. It is in the queue as well, and passed over there."""
        self._wake = asyncio.Event()
        self._stale = True
        self._reconnected = False
        self._covered: set[tuple[str, str]] = set()
        """The owners' subjects whose older messages are queued. The feed brings the newer."""
        self._registration = ("", "", 0)
        """The process, epoch and time of the last registration that was reviewed."""
        self._compared: tuple[str, ...] = ()
        """The process, epoch and inboxes whose spool was last compared with what counts as held."""
        self._resending: set[int] = set()
        """Held mail that the session may not have, until it has answered for each again."""
        self._lost_from = 0
        """The record's `lost_from`, while the topic events from there on are being sent again."""
        self._lost_events: set[int] = set()
        """Those of them that are queued, or in flight."""

    async def run(self) -> None:
        with self._running:
            await persist(f"relaying to {self.id}", self._step)

    def stop(self) -> None:
        """Answers to the frames that are out still count, until `forget_replies`."""
        self._running.cancel()

    def offer(self, message: StoredMessage, owner: str) -> None:
        small = len(message.data) < KEPT_BYTES or not self._queue
        keep = small and len(self._queue) < KEPT_MESSAGES
        item = Queued(message.seq, owner, message.size, message.urgent, message if keep else None)
        if item.urgent:
            self._urgent.append(item)
        self._queue.append(item)
        self._wake.set()

    def review(self) -> None:
        """The session's record has changed, or the inboxes that it reads."""
        record = self._parts.registry.records[self.id]
        before = self._registration
        self._registration = (record.instance, record.epoch, record.updated_at)
        new_epoch = before[:2] != self._registration[:2]
        if new_epoch or (before != self._registration and self._window.paused_until):
            self._window.restart()
        self._stale = True
        self._wake.set()

    def restart(self) -> None:
        """The hub was cut off. Frames and answers may be lost, and so may word of a follow."""
        self._window.restart()
        self._stale = True
        self._reconnected = True
        self._wake.set()

    def may_have_sent(self, waiting: Waiting) -> bool:
        """False only if no frame with this message can have reached the session."""
        frame = self._window.frames.get(waiting.seq)
        return bool(frame and frame.deliveries) or waiting.stored_at <= self._began_at

    def hear(self, frame: SentFrame, reply: str, word: bytes | None) -> None:
        """An answer to a frame; None when nobody was subscribed to get it."""
        now = time.monotonic()
        blocked = not self._window.may_send
        # An answer to an earlier delivery may come from a process that is gone by now.
        latest = reply == frame.replies[-1] and frame.due
        if word and word in (frames.DONE, frames.WITHDRAWN):
            self._finish(frame, word)
        elif word in (frames.RECEIVED, frames.PROGRESS, frames.HELD):
            frame.held |= word == frames.HELD
            if latest:
                self._window.answered(frame, now)
        elif word in (frames.NAK, None):
            del self._parts.replies[reply]
            frame.held = False
            if latest and word:
                self._window.answered(frame, now, nak=True)
            elif latest:
                frame.deliveries -= 1
                self._window.pause(now)
            self._wake.set()
        if self._queue or blocked:
            self._wake.set()

    def forget_replies(self) -> None:
        for frame in list(self._window.frames.values()):
            self._drop(frame)

    def _finish(self, frame: SentFrame, word: bytes) -> None:
        self._drop(frame)
        self._resending.discard(frame.seq)
        self._pass_lost_event(frame.seq)
        tracker = self._parts.tracker
        if self._stream_id != self._parts.store.feed.id:
            return
        if word == frames.WITHDRAWN:
            tracker.settle(frame.owner, frame.seq, "cancelled")
        elif not frame.held:
            tracker.settle(frame.owner, frame.seq, reader=self.id)
        elif not frame.owner.startswith(NAME) or self._reads(frame.owner):
            # Otherwise the name has passed on, and its mail must not wait in this spool.
            tracker.hold(frame.owner, frame.seq)

    async def _step(self) -> None:
        if self._stale:
            await self._catch_up()
        if self._lost_from and not self._lost_events:
            await self._end_loss()
        window = self._window
        again = window.due(time.monotonic())
        if window.may_send and self._urgent and window.room + URGENT_FRAMES > 0:
            await self._send([self._urgent[0]], ahead=True)
        elif window.may_send and again:
            await self._send(Queued(frame.seq, frame.owner, frame.size) for frame in again)
        elif window.may_send and self._queue and window.room > 0:
            await self._send(itertools.islice(self._queue, window.room), queued=True)
        else:
            seconds = window.wait(time.monotonic())
            await wait_set(self._wake, 1 if seconds is None and self._queue else seconds)

    async def _catch_up(self) -> None:
        """Queue the stored messages of the inboxes and topics that are new to this relay."""
        bus = self._parts.store.bus
        # Handing out a message says that no earlier one is wanted, so the follows must be known.
        while self._reconnected:
            connected_at = bus.connected_at
            await self._parts.store.state.feed.sync()
            self._reconnected = connected_at != bus.connected_at
        self._stale = False
        try:
            await self._compare_spool()
            self._begin_loss()
            wanted = self._wanted()
            self._covered &= wanted
            found = await each(self._older, list(wanted - self._covered), width=16)
        except BaseException:
            self._stale = True
            raise
        self._covered |= wanted
        if any(found):
            queued = {item.seq: item for item in itertools.chain(*found, self._queue)}
            self._queue = deque(queued[seq] for seq in sorted(queued))
            self._urgent = deque(item for item in self._queue if item.urgent)

    async def _compare_spool(self) -> None:
        """Once an epoch: if the session does not hold what counts as held, send all that again.

        Its spool may be gone, or a name's mail may be in that of the name's last holder.
        Positions only move forward, so the mail still counts as held while it is on its way.
        """
        record = self._parts.registry.records[self.id]
        inboxes = self._parts.addresses.inboxes(self.id)
        if not record.holds:  # It does not say, and is trusted with its own inboxes.
            inboxes = [inbox for inbox in inboxes if inbox.startswith(NAME)]
        comparing = (record.instance, record.epoch, *sorted(inboxes))
        if comparing == self._compared:
            return
        tracker = self._parts.tracker
        await each(tracker.pending.load, inboxes)
        held = tracker.held(inboxes)
        self._compared = comparing
        if held and fingerprint(mail.event_id or "" for mail in held) != record.holds:
            self._resending = {mail.seq for mail in held}
            # Start from nothing, so that the older mail goes ahead of what is in flight.
            self.forget_replies()
            self._covered = set()

    def _begin_loss(self) -> None:
        lost_from = self._parts.registry.records[self.id].lost_from
        if lost_from and lost_from != self._lost_from:
            self.forget_replies()
            self._covered = set()
        self._lost_from = lost_from

    def _pass_lost_event(self, seq: int) -> None:
        if seq in self._lost_events:
            self._lost_events.remove(seq)
            self._wake.set()

    async def _end_loss(self) -> None:
        """Until this is stored, a relay that starts afresh sends those events once more."""
        resent_from = self._lost_from
        await self._parts.registry.update(
            self.id, lambda old: replace(old, lost_from=0) if old.lost_from == resent_from else old
        )
        self._lost_from = 0

    def _wanted(self) -> set[tuple[str, str]]:
        addresses = self._parts.addresses
        wanted = {(inbox, subjects.inbox(inbox)) for inbox in addresses.inboxes(self.id)}
        for owner in addresses.line(self.id):
            wanted.update((owner, topic) for topic in self._parts.registry.records[owner].follows)
        return wanted

    async def _older(self, wanted: tuple[str, str]) -> list[Queued]:
        owner, subject = wanted
        store = self._parts.store
        tracker = self._parts.tracker
        if subject == subjects.inbox(owner):
            await tracker.pending.load(owner)
            items = [Queued(seq, owner, 0) for seq in tracker.open(owner)]
            waiting = tracker.pending.of(owner).values()
            items += (Queued(mail.seq, owner, mail.size, mail.urgent) for mail in waiting)
        else:
            record = self._parts.registry.records.get(owner)
            pattern = layout.stored_subject(subject)
            if not record or subject not in record.follows or not pattern:
                return []
            after = tracker.done_through(owner)
            if self._lost_from:
                after = min(after, self._lost_from - 1)
            since = record.follows[subject]
            after = max(after, since - DRIFT if store.feed.leader else since)
            until = record.cleared_at if record.successor else store.feed.seq
            events = await store.mail.scan(pattern, after, until)
            events = [event for event in events if self._came_after(owner, since, event)]
            items = [Queued(event.seq, owner, event.size, event.urgent) for event in events]
            if self._lost_from:
                done = (item.seq for item in items if tracker.is_done(owner, item.seq))
                self._lost_events.update(seq for seq in done if seq >= self._lost_from)
        return [item for item in items if self._is_due(owner, item.seq)]

    async def _send(
        self, ready: Iterable[Queued], *, queued: bool = False, ahead: bool = False
    ) -> None:
        """Send the first few: only as many are read from the stream as the window will take."""
        window = self._window
        batch = []
        room = window.byte_room
        for item in itertools.islice(ready, BATCH):
            batch.append(item)
            room -= item.size
            if room <= 0:
                break
        restarts = window.restarts
        missing = [item.seq for item in batch if not item.message]
        read = dict(zip(missing, await each(self._parts.store.mail.get, missing), strict=True))
        for item in batch:
            # What changed during an await may have to go first.
            if self._stale or not window.may_send or restarts != window.restarts:
                return
            if ahead:
                self._urgent.popleft()
            if queued:
                self._queue.popleft()
                if self._reads(item.owner):
                    self._parts.tracker.hand_out(item.owner, item.seq)
            frame = window.frames.get(item.seq)
            if not (frame and (queued or ahead)):
                frame = frame or SentFrame(item.seq, item.owner)
                await self._deliver(frame, item.message or read[item.seq])

    async def _deliver(self, frame: SentFrame, message: StoredMessage | None) -> None:
        parts = self._parts
        if not self._is_due(frame.owner, frame.seq) or not self._reads(frame.owner):
            self._drop(frame)
            self._pass_lost_event(frame.seq)
            return
        waiting = parts.tracker.pending.of(frame.owner).get(frame.seq)
        if message and waiting and message.event_id != waiting.event_id:
            message = None  # A new leader has answered, and its numbers differ.
        subject = message and self._shown_subject(message, frame.owner)
        if not message or not subject:
            self._drop(frame)
            self._pass_lost_event(frame.seq)
            parts.tracker.drop(frame.owner, frame.seq)
            if waiting and waiting.event_id:
                parts.vanished.emit(waiting.event_id)
            return
        reply = parts.store.bus.answer_subject()
        parts.replies[reply] = self, frame
        frame.replies.append(reply)
        if len(frame.replies) > OLD_REPLIES:
            parts.replies.pop(frame.replies.pop(0), None)
        self._window.sent(frame, len(message.data), time.monotonic())
        parts.counts["frames"] += 1
        headers = {
            "Envoy-Subject": subject,
            "Envoy-Stream-Seq": str(frame.seq),
            "Envoy-Stream-Id": self._stream_id,
            "Envoy-Delivered": str(frame.deliveries),
            "Envoy-Stored-At": rfc3339(message.stored_at),
        }
        # Lets a session that has reconnected pass over frames sent before it asked for a rewind.
        if epoch := self._registration[1]:
            headers["Envoy-Epoch"] = epoch
        if sent := parts.sent.get(self.id):
            headers["Envoy-Sent"] = str(sent)
        if frame.seq in self._resending or frame.seq in self._lost_events:
            headers["Envoy-Held"] = "true"
        await parts.store.bus.publish(subjects.relay(self.id), message.data, reply, headers)

    def _is_due(self, owner: str, seq: int) -> bool:
        tracker = self._parts.tracker
        if seq in self._resending:
            return not tracker.is_settled(owner, seq)
        return seq in self._lost_events or not tracker.is_done(owner, seq)

    def _reads(self, inbox: str) -> bool:
        if inbox == self.id:
            return True
        reader = self._parts.addresses.reader(inbox)
        return reader is not None and reader.id == self.id

    def _shown_subject(self, message: StoredMessage, owner: str) -> str | None:
        """The last check of every frame: an inbox that it reads, or a topic that it follows now.

        Legion's listener copies an ad hoc topic to each follower's inbox, but for the sender's.
        Clients expect the same of us.
        """
        if message.subject == subjects.inbox(owner):
            return subjects.inbox(self.id)
        topic = layout.topic_of(message.subject)
        since = self._parts.registry.followers.since(topic, owner)
        if since is None or not self._came_after(owner, since, message) or message.skips == owner:
            return None
        return topic if topic == message.subject else subjects.inbox(self.id)

    def _came_after(self, owner: str, since: int, event: StoredMessage) -> bool:
        """Whether an event counts for a follow that began at the sequence `since`."""
        if event.subject == layout.PADDING:
            return False
        if event.seq > since:
            return True
        record = self._parts.registry.records.get(owner)
        in_cluster = bool(self._parts.store.feed.leader)
        return in_cluster and record is not None and 0 < record.followed_at <= event.stored_at

    def _drop(self, frame: SentFrame) -> None:
        self._window.finished(frame)
        for reply in frame.replies:
            self._parts.replies.pop(reply, None)
