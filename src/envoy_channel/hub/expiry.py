"""Ends what has been kept long enough, and tells the senders of mail that nobody took."""

import hashlib
import itertools
from dataclasses import replace

from envoy_channel.hub.backlog import Waiting
from envoy_channel.hub.clock import now_ms
from envoy_channel.hub.limits import Limits
from envoy_channel.hub.post import Post
from envoy_channel.hub.receipts import Receipts, receipt_key
from envoy_channel.hub.registry import Registry
from envoy_channel.hub.roles import Roles
from envoy_channel.hub.rules import fields, messages
from envoy_channel.hub.rules.record import Record, read_presence
from envoy_channel.hub.services import Refusal
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.tasks import each
from envoy_channel.hub.tracker import Tracker
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, read
from envoy_channel.protocol.http import Json

CROWDED = 0.75
_AT_ONCE = 500
_REMAINS = ("event_id", "source", "source_session", "topic", "issued_at", "payload_summary")


class Expiry:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        tracker: Tracker,
        receipts: Receipts,
        roles: Roles,
        post: Post,
        limits: Limits,
    ) -> None:
        self._store = store
        self._registry = registry
        self._tracker = tracker
        self._receipts = receipts
        self._roles = roles
        self._post = post
        self._limits = limits

    async def report(self, session_id: str, body: Json) -> None:
        """A session's word on its presence, and on the mail that it held in its spool."""
        taken, expired = fields.strings(body, "taken"), fields.strings(body, "expired")
        presence = read_presence(body)
        await self._registry.sync()
        if session_id not in self._registry.records:
            raise Refusal(404, "session is not registered")
        if taken or expired:
            await self._store.feed.sync()
            line = self._registry.line(session_id)
            await each(self._tracker.backlog.load, line)
            for mail in self._named(taken, line):
                self._tracker.settle(mail.recipient, mail.seq)
            await self._expire(self._named(expired, line))
            await self._tracker.save()
        if body.get("presence") is not None:
            await self._registry.update(session_id, lambda old: replace(old, presence=presence))

    async def is_crowded(self) -> bool:
        return (await self._store.mail.info()).size > CROWDED * self._limits.store_bytes

    async def sweep(self) -> None:
        backlog, mail = self._tracker.backlog, self._store.mail
        await self._registry.sync()
        stream = await self._store.feed.sync()
        await backlog.load_all()
        young = await mail.first_since(now_ms() - self._limits.event_seconds * 1000)
        for family in subjects.STORED_FAMILIES:
            if family != subjects.INBOXES:
                await mail.purge(family + ">", young)
        # Delivered mail is kept only to be looked at, so it makes way for new mail.
        unneeded = stream.last_seq + 1 if await self.is_crowded() else young
        for recipient in await backlog.recipients():
            await self._sweep_inbox(recipient, young, unneeded, stream.id)
        await self._forget_sessions()
        await self._store.state.drop_deleted()

    async def follow_sweep(self) -> None:
        """For the hubs that do not sweep: stop counting what the one that does has deleted."""
        backlog = self._tracker.backlog
        oldest = now_ms() - min(self._limits.mail_seconds, self._limits.event_seconds) * 1000
        for recipient in list(backlog.inboxes):
            old = [mail.seq for mail in backlog.of(recipient).values() if mail.stored_at < oldest]
            if not old:
                continue
            first = await self._store.mail.next(subjects.inbox(recipient), 0, reached=old[-1])
            for seq in old:
                if not first or seq < first.seq:
                    self._tracker.drop(recipient, seq)

    async def _sweep_inbox(self, recipient: str, young: int, unneeded: int, stream_id: str) -> None:
        tracker, backlog = self._tracker, self._tracker.backlog
        oldest = now_ms() - self._limits.mail_seconds * 1000
        for waiting in list(backlog.of(recipient).values()):
            if not waiting.event_id and waiting.seq < young:
                tracker.drop(recipient, waiting.seq)
        overdue = [mail for mail in backlog.of(recipient).values() if mail.stored_at < oldest]
        await self._expire(overdue)
        await backlog.load(recipient)
        below = max([unneeded, *(mail.seq + 1 for mail in overdue)])
        below = min([below, *itertools.islice(backlog.of(recipient), 1)])
        await tracker.save()
        if stream_id == self._store.feed.id:
            await self._store.mail.purge(subjects.inbox(recipient), below)

    async def _expire(self, overdue: list[Waiting]) -> None:
        """Tell the senders first: a crash then repeats the notice, under the same key."""
        for start in range(0, len(overdue), _AT_ONCE):
            batch = overdue[start : start + _AT_ONCE]
            remains = dict(zip(batch, await each(self._remains, batch), strict=True))
            by_sender: dict[tuple[str, str], list[Envelope]] = {}
            for mail, envelope in remains.items():
                if envelope and (sender := envelope.get("source_session")):
                    by_sender.setdefault((sender, mail.recipient), []).append(envelope)
            for (sender, recipient), lost in by_sender.items():
                await self._tell(sender, recipient, lost)
            for mail, envelope in remains.items():
                if envelope is None:
                    self._tracker.drop(mail.recipient, mail.seq)
                else:
                    self._tracker.settle(mail.recipient, mail.seq, "expired", remains={**envelope})

    async def _remains(self, mail: Waiting) -> Envelope | None:
        """What stays listed of an expired message. None if it has a receipt already."""
        receipt = mail.event_id and await self._receipts.settled(mail.event_id)
        if not mail.event_id or (receipt and receipt["seq"] == mail.seq):
            return None
        message = await self._store.mail.get(mail.seq)
        envelope = read(message.data).envelope if message else {}
        return {name: value for name, value in envelope.items() if name in _REMAINS}  # type: ignore[return-value]

    async def _tell(self, sender: str, recipient: str, lost: list[Envelope]) -> None:
        if sender in self._registry.records:
            ids = [recipient, *(envelope.get("event_id", "") for envelope in lost)]
            key = hashlib.sha256(" ".join(ids).encode()).hexdigest()[:32]
            await self._post.deposit(messages.expiry_notice(sender, recipient, lost, key, now_ms()))

    def _named(self, event_ids: list[str], line: list[str]) -> list[Waiting]:
        by_event = self._tracker.backlog.by_event
        named = (mail for name in set(event_ids) for mail in by_event.get(receipt_key(name), ()))
        return sorted(mail for mail in named if mail.recipient in line)

    async def _forget_sessions(self) -> None:
        oldest = now_ms() - self._limits.mail_seconds * 1000
        live = await self._registry.live(self._registry.records.values())

        def is_over(record: Record) -> bool:
            if record.id in live or max(record.last_seen, record.updated_at) > oldest:
                return False
            return not any(map(self._tracker.backlog.of, self._registry.line(record.id)))

        for record in list(filter(is_over, self._registry.records.values())):
            await self._registry.update(record.id, lambda old: None if is_over(old) else old)
            if record.id not in self._registry.records:
                await self._roles.release(record.id, self._roles.of(record.id))
                await self._tracker.forget(record.id)
