"""Ends mail that nobody took, and tells its senders."""

import hashlib
from dataclasses import replace

from envoy_channel.hub.directory.record import read_presence
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.http import fields
from envoy_channel.hub.mail import messages
from envoy_channel.hub.mail.pending import Waiting
from envoy_channel.hub.mail.receipts import Receipts, receipt_key
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.mail.writer import Writer
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.tasks import each
from envoy_channel.protocol.envelope import Envelope, read
from envoy_channel.protocol.http import Json
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

_AT_ONCE = 500
_REMAINS = ("event_id", "source", "source_session", "topic", "issued_at", "payload_summary")


class Expiry:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        tracker: DeliveryTracker,
        receipts: Receipts,
        writer: Writer,
    ) -> None:
        self._store = store
        self._registry = registry
        self._tracker = tracker
        self._receipts = receipts
        self._writer = writer

    async def report(self, session_id: str, body: Json) -> None:
        """A session's word on its presence, and on the mail that it held in its spool."""
        taken, expired = fields.strings(body, "taken"), fields.strings(body, "expired")
        cut = fields.strings(body, "cut")
        refused = fields.strings(body, "refused")
        reason = fields.short(body, "reason")
        presence = read_presence(body)
        await self._registry.sync()
        if session_id not in self._registry.records:
            raise Refusal(404, "session is not registered")
        if taken or expired or cut or refused:
            await self._store.feed.sync()
            line = self._registry.line(session_id)
            await each(self._tracker.backlog.load, line)
            for mail in self._named(cut, line):
                self._tracker.note_cut(mail)
            for mail in self._named(refused, line):
                self._tracker.settle(mail.recipient, mail.seq, "refused", reason=reason)
            for mail in self._named(taken, line):
                self._tracker.settle(mail.recipient, mail.seq)
            await self.expire(self._named(expired, line))
            await self._tracker.save()
        if body.get("presence") is not None:
            await self._registry.update(session_id, lambda old: replace(old, presence=presence))

    async def expire(self, overdue: list[Waiting]) -> None:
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
            notice = messages.expiry_notice(sender, recipient, lost, key, now_ms())
            await self._writer.store(notice["topic"], notice, makes_room=True)

    def _named(self, event_ids: list[str], line: list[str]) -> list[Waiting]:
        by_event = self._tracker.backlog.by_event
        named = (mail for name in set(event_ids) for mail in by_event.get(receipt_key(name), ()))
        return sorted(mail for mail in named if mail.recipient in line)
