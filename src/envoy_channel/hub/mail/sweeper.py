"""Deletes what has been kept long enough, and sooner what nobody needs when room is short."""

import itertools

from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.directory.roles import Roles
from envoy_channel.hub.limits import CROWDED, MEMBER_ENTRIES, SESSIONS, Limits
from envoy_channel.hub.mail.expiry import Expiry
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.store import layout
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.tasks import each
from envoy_channel.protocol import subjects
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

_EVENT_FAMILIES = [family for family in layout.FAMILIES if family != subjects.INBOXES]


class Sweeper:
    """The only part that deletes from the mail stream, and that forgets sessions and names."""

    def __init__(
        self,
        *,
        store: Store,
        registry: Registry,
        addresses: Addresses,
        roles: Roles,
        tracker: DeliveryTracker,
        expiry: Expiry,
        limits: Limits,
    ) -> None:
        self._store = store
        self._registry = registry
        self._addresses = addresses
        self._roles = roles
        self._tracker = tracker
        self._pending = tracker.pending
        self._expiry = expiry
        self._limits = limits

    async def is_crowded(self) -> bool:
        mail = self._store.mail
        return (await mail.info()).size > CROWDED * mail.capacity

    async def is_needed(self) -> bool:
        registry = self._registry
        most_of_one = max(registry.counts.values(), default=0)
        if _excess(len(registry.records), SESSIONS) or _excess(most_of_one, MEMBER_ENTRIES):
            return True
        return await self.is_crowded()

    async def sweep(self) -> None:
        mail = self._store.mail
        stream = await self._store.feed.sync()
        await self._registry.current()
        await self._pending.load_all()
        young = await mail.first_since(now_ms() - self._limits.event_seconds * 1000)
        for family in _EVENT_FAMILIES:
            await self._purge(family + ">", young, stream.id)
        # What was delivered is kept only to be looked at, so it makes way for new mail.
        crowded = await self.is_crowded()
        unneeded = stream.last_seq + 1 if crowded else young
        for inbox, count in (await self._pending.stored()).items():
            await self._sweep_inbox(inbox, count, young, unneeded, stream.id)
        for family in _EVENT_FAMILIES if crowded else ():
            for subject in await mail.subjects(family + ">"):
                await self._purge(subject, await self._first_wanted(subject, unneeded), stream.id)
        await self._forget_sessions()
        await self._forget_names()
        await self._store.state.drop_deleted()
        stream = await self._store.feed.sync()  # Also for the store's new size.
        self._tracker.pass_deleted(stream.first_seq)

    async def follow_sweep(self) -> None:
        """For the hubs that do not sweep: stop counting what the one that does has deleted."""
        oldest = now_ms() - min(self._limits.mail_seconds, self._limits.event_seconds) * 1000
        for inbox in self._pending.inboxes:
            old = [mail.seq for mail in self._pending.of(inbox).values() if mail.stored_at < oldest]
            if old:
                kept = await self._store.mail.scan(subjects.inbox(inbox), old[0] - 1, old[-1])
                for seq in set(old) - {message.seq for message in kept}:
                    self._tracker.drop(inbox, seq)

    async def _sweep_inbox(
        self, inbox: str, count: int, young: int, unneeded: int, stream_id: str
    ) -> None:
        """Below `young`, events are too old to keep. Below `unneeded`, so is settled mail."""
        subject = subjects.inbox(inbox)
        for waiting in list(self._pending.of(inbox).values()):
            if not waiting.event_id and waiting.seq < young:
                self._tracker.drop(inbox, waiting.seq)
        oldest = now_ms() - self._limits.mail_seconds * 1000
        overdue = [mail for mail in self._pending.of(inbox).values() if mail.stored_at < oldest]
        try:
            await self._expiry.expire(overdue)
        except Refusal:  # A notice may need the room that this sweep makes. The next one sends it.
            overdue = []
        await self._pending.load(inbox)
        below = max([unneeded, *(mail.seq + 1 for mail in overdue)])
        first = min([below, *itertools.islice(self._pending.of(inbox), 1)])
        # One message that waits must not keep all that came after it.
        behind = []
        if count > len(self._pending.of(inbox)):
            behind = [
                message.seq
                for message in await self._store.mail.scan(subject, first, below - 1)
                if self._tracker.is_settled(inbox, message.seq)
                or (not message.event_id and message.seq < young)
            ]
        await self._tracker.save()
        await self._purge(subject, first, stream_id)
        if stream_id == self._store.feed.id:
            await each(self._store.mail.delete, behind, width=16)

    async def _first_wanted(self, subject: str, limit: int) -> int:
        """The lowest sequence on `subject` that a follower has yet to take, or `limit`."""
        topic = layout.topic_of(subject)
        for session_id, since in self._registry.followers.of(topic).items():
            record = self._registry.records.get(session_id)
            if not record or (topic != subject and not record.relayed):  # That one got a copy.
                continue
            after = max(since, self._tracker.done_through(session_id))
            wanted = await self._store.mail.next(subject, after, limit - 1)
            if wanted and not (record.successor and wanted.seq > record.cleared_at):
                limit = min(limit, wanted.seq)
        return limit

    async def _purge(self, pattern: str, below: int, stream_id: str) -> None:
        if stream_id == self._store.feed.id:  # In another stream the sequence means nothing.
            await self._store.mail.purge(pattern, below)

    async def _forget_sessions(self) -> None:
        registry = self._registry
        oldest = now_ms() - self._limits.mail_seconds * 1000
        live = await registry.live(registry.records.values())

        def is_idle(record: SessionRecord) -> bool:
            line = self._addresses.line(record.id)
            return record.id not in live and not any(map(self._pending.of, line))

        async def forget(record: SessionRecord) -> None:
            await self._pending.load(record.id)
            stream_id = self._store.feed.id
            fed = self._store.feed.seq
            if not is_idle(record):
                return
            await registry.update(record.id, lambda old: None if old == record else old)
            if record.id not in registry.records:
                await self._roles.release(record.id, self._roles.of(record.id))
                await self._forget_inbox(record.id, fed, stream_id)

        idle = sorted(filter(is_idle, registry.records.values()), key=_last_heard)
        over = sum(_last_heard(record) <= oldest for record in idle)
        over = max(over, _excess(len(registry.records), SESSIONS))
        doomed = {record.id: record for record in idle[:over]}
        for member, count in registry.counts.items():
            own = (record for record in idle if record.member == member)
            for record in itertools.islice(own, _excess(count, MEMBER_ENTRIES)):
                doomed[record.id] = record
        await each(forget, list(doomed.values()), width=16)

    async def _forget_names(self) -> None:
        """A name goes once its last holder has gone, and no mail waits for the next."""
        for name in self._addresses.given_names():
            await self._pending.load(name.inbox)
            stream_id = self._store.feed.id
            fed = self._store.feed.seq
            if not self._addresses.last_reader(name.inbox) and not self._pending.of(name.inbox):
                await self._addresses.forget_name(name.inbox)
                if not self._addresses.exists(name.inbox):
                    await self._forget_inbox(name.inbox, fed, stream_id)

    async def _forget_inbox(self, inbox: str, through: int, stream_id: str) -> None:
        await self._purge(subjects.inbox(inbox), through + 1, stream_id)
        await self._tracker.forget(inbox)


def _excess(sessions: int, limit: int) -> int:
    """How many to forget early. Each `claude -p` leaves one, and must not shut new ones out."""
    return sessions - limit * 8 // 10 if sessions > limit * 9 // 10 else 0


def _last_heard(record: SessionRecord) -> int:
    return max(record.last_seen, record.updated_at)
