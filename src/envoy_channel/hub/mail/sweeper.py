"""Deletes what has been kept long enough, and sooner what nobody needs when room is short."""

import itertools

from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.directory.roles import Roles
from envoy_channel.hub.limits import CROWDED, SESSIONS, Limits
from envoy_channel.hub.mail.expiry import Expiry
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.tasks import each
from envoy_channel.protocol import subjects
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

# Every run of `claude -p` leaves a stopped session, and those must not shut new ones out.
MANY_SESSIONS = SESSIONS * 9 // 10
KEPT_SESSIONS = SESSIONS * 8 // 10
_EVENT_FAMILIES = [family for family in subjects.STORED_FAMILIES if family != subjects.INBOXES]


class Sweeper:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        tracker: DeliveryTracker,
        expiry: Expiry,
        roles: Roles,
        limits: Limits,
    ) -> None:
        self._store = store
        self._registry = registry
        self._tracker = tracker
        self._expiry = expiry
        self._roles = roles
        self._limits = limits

    async def is_crowded(self) -> bool:
        mail = self._store.mail
        return (await mail.info()).size > CROWDED * mail.capacity

    async def is_needed(self) -> bool:
        return len(self._registry.records) > MANY_SESSIONS or await self.is_crowded()

    async def sweep(self) -> None:
        backlog, mail = self._tracker.backlog, self._store.mail
        stream = await self._store.feed.sync()
        await self._registry.sync()
        await backlog.load_all()
        young = await mail.first_since(now_ms() - self._limits.event_seconds * 1000)
        for family in _EVENT_FAMILIES:
            await self._purge(family + ">", young, stream.id)
        # What was delivered is kept only to be looked at, so it makes way for new mail.
        crowded = await self.is_crowded()
        unneeded = stream.last_seq + 1 if crowded else young
        for recipient, count in (await backlog.stored()).items():
            await self._sweep_inbox(recipient, count, young, unneeded, stream.id)
        for family in _EVENT_FAMILIES if crowded else ():
            for topic in await mail.subjects(family + ">"):
                await self._purge(topic, await self._first_wanted(topic, unneeded), stream.id)
        await self._forget_sessions()
        await self._store.state.drop_deleted()
        await self._store.feed.sync()  # For the store's new size.

    async def follow_sweep(self) -> None:
        """For the hubs that do not sweep: stop counting what the one that does has deleted."""
        backlog = self._tracker.backlog
        oldest = now_ms() - min(self._limits.mail_seconds, self._limits.event_seconds) * 1000
        for recipient in list(backlog.inboxes):
            old = [mail.seq for mail in backlog.of(recipient).values() if mail.stored_at < oldest]
            if old:
                inbox = subjects.inbox(recipient)
                kept = await self._store.mail.scan(inbox, old[0] - 1, old[-1])
                for seq in set(old) - {message.seq for message in kept}:
                    self._tracker.drop(recipient, seq)

    async def _sweep_inbox(
        self, recipient: str, count: int, young: int, unneeded: int, stream_id: str
    ) -> None:
        tracker, backlog = self._tracker, self._tracker.backlog
        inbox, oldest = subjects.inbox(recipient), now_ms() - self._limits.mail_seconds * 1000
        for waiting in list(backlog.of(recipient).values()):
            if not waiting.event_id and waiting.seq < young:
                tracker.drop(recipient, waiting.seq)
        overdue = [mail for mail in backlog.of(recipient).values() if mail.stored_at < oldest]
        try:
            await self._expiry.expire(overdue)
        except Refusal:  # A notice may need the room that this sweep makes. The next one sends it.
            overdue = []
        await backlog.load(recipient)
        below = max([unneeded, *(mail.seq + 1 for mail in overdue)])
        first = min([below, *itertools.islice(backlog.of(recipient), 1)])
        # One message that waits must not keep all that came after it.
        behind = []
        if count > len(backlog.of(recipient)):
            position = tracker.position(recipient)
            behind = [
                message.seq
                for message in await self._store.mail.scan(inbox, first, below - 1)
                if position.is_settled(message.seq)
                or (not message.event_id and message.seq < young)
            ]
        await tracker.save()
        await self._purge(inbox, first, stream_id)
        if stream_id == self._store.feed.id:
            await each(self._store.mail.delete, behind, width=16)

    async def _first_wanted(self, topic: str, limit: int) -> int:
        """The lowest sequence on `topic` that a follower has yet to take, or `limit`."""
        for name, since in self._registry.followers.of(topic).items():
            after = max(since, self._tracker.position(name).done_through)
            record = self._registry.records.get(name)
            wanted = await self._store.mail.next(topic, after, limit - 1)
            if wanted and not (record and record.successor and wanted.seq > record.cleared_at):
                limit = min(limit, wanted.seq)
        return limit

    async def _purge(self, pattern: str, below: int, stream_id: str) -> None:
        if stream_id == self._store.feed.id:  # In another stream the sequence means nothing.
            await self._store.mail.purge(pattern, below)

    async def _forget_sessions(self) -> None:
        registry, feed = self._registry, self._store.feed
        oldest = now_ms() - self._limits.mail_seconds * 1000
        live = await registry.live(registry.records.values())

        def is_idle(record: SessionRecord) -> bool:
            line = registry.line(record.id)
            return record.id not in live and not any(map(self._tracker.backlog.of, line))

        async def forget(record: SessionRecord) -> None:
            await self._tracker.backlog.load(record.id)
            stream_id, fed = feed.id, feed.seq
            if not is_idle(record):
                return
            await registry.update(record.id, lambda old: None if old == record else old)
            if record.id not in registry.records:
                await self._roles.release(record.id, self._roles.of(record.id))
                # Without its position, the mail that it took would count as waiting.
                await self._purge(subjects.inbox(record.id), fed + 1, stream_id)
                await self._tracker.forget(record.id)

        idle = sorted(filter(is_idle, registry.records.values()), key=_last_heard)
        over = sum(_last_heard(record) <= oldest for record in idle)
        if len(registry.records) > MANY_SESSIONS:
            over = max(over, len(registry.records) - KEPT_SESSIONS)
        await each(forget, idle[:over], width=16)


def _last_heard(record: SessionRecord) -> int:
    return max(record.last_seen, record.updated_at)
