"""Mail whose topic names no inbox: for a role's holder, or for the followers of an ad hoc topic."""

import asyncio
import contextlib
from typing import NamedTuple

from envoy_channel.hub.directory.names import ROLE
from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.directory.roles import Roles, Vacant
from envoy_channel.hub.limits import Limits
from envoy_channel.hub.mail import messages
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.mail.writer import Writer
from envoy_channel.hub.services import Stored
from envoy_channel.hub.store import layout
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.tasks import each
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import ROLE_FORWARD, Envelope, other_member, read
from envoy_channel.protocol.records import Published
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

RECEIPT_SECONDS = 1.9
ATTEMPTS = 2
_CONFIRMED = 10_000


class Forwarded(NamedTuple):
    stored: Stored
    outcome: Published
    """The `holder`, or why the message was `kept`."""


class Unconfirmed(Refusal):
    def __init__(self, text: str, reason: str, envelope: Envelope, **details: object) -> None:
        ids = {"event_id": envelope.get("event_id"), "dedupe_key": envelope.get("dedupe_key")}
        super().__init__(504, text, reason=reason, **ids, **details)


class Forwards:
    """Copies such mail into sessions' inboxes. One that has no relay must confirm its copy."""

    def __init__(
        self,
        feed: Feed,
        writer: Writer,
        registry: Registry,
        roles: Roles,
        tracker: DeliveryTracker,
        limits: Limits,
    ) -> None:
        self.moving = asyncio.Lock()
        """Held while a message that was kept for a role is in two inboxes."""
        self._feed = feed
        self._writer = writer
        self._registry = registry
        self._roles = roles
        self._tracker = tracker
        self._limits = limits
        self._confirmed: dict[tuple[str, str], int] = {}
        """The latest keys that a session has confirmed, each with its copy's sequence."""

    async def to_role(
        self, envelope: Envelope, *, keep: bool, attempts: int = ATTEMPTS
    ) -> Forwarded:
        """With `keep`, a message that finds no holder waits for the next."""
        role = envelope["topic"].removeprefix(subjects.ROLES)
        key = envelope.get("dedupe_key") or f"publish.{messages.new_id()}"
        forward: Envelope = {**envelope, "dedupe_key": ROLE_FORWARD + key}
        for _ in range(attempts):
            try:
                holder = await self._roles.holder(role, surely_running=keep)
            except Vacant as vacancy:
                if not keep:
                    raise
                return await self._keep(role, forward, vacancy.details["reason"])
            try:
                messages.check_mode(envelope, holder.capabilities)
            except Refusal as error:
                raise Refusal(403, str(error), reason="capability", holder=holder.id) from error
            await self._hand_over(role, holder)
            if stored := await self._forward(holder, forward):
                return Forwarded(stored, {"holder": holder.id})
        text = f"session {holder.id}, which holds role {role}, did not confirm the message"
        raise Unconfirmed(text, "receipt_timeout", envelope, holder=holder.id, attempts=attempts)

    async def hand_over_kept(self, session_id: str) -> None:
        """Give a session what was kept for its roles. If this fails, its next heartbeat does."""
        record = self._registry.records.get(session_id)
        if record and record.registered:
            with contextlib.suppress(Refusal):
                for role in self._roles.of(session_id):
                    await self._hand_over(role, record)

    def followers(self, envelope: Envelope) -> list[SessionRecord]:
        """Those who are running or stopped not long ago, the sender left out."""
        registry = self._registry
        oldest = now_ms() - self._limits.event_seconds * 1000

        def counts(record: SessionRecord) -> bool:
            if record.id == envelope.get("source_session"):
                return False
            if record.successor in registry.records:  # That one follows for itself.
                return False
            return record.last_seen > oldest or registry.has_lease(record)

        following = registry.followers.of(envelope["topic"])
        return list(filter(counts, (registry.records[session_id] for session_id in following)))

    async def to_followers(self, envelope: Envelope) -> Stored:
        """The event is stored once for all relays. A follower that has none gets a copy."""
        await self._registry.current()
        subject = layout.stored_subject(envelope["topic"])
        stored = Stored(0, duplicate=False)
        if subject:
            stored = await self._writer.store(subject, envelope)
        if stored.duplicate:  # If the first try failed half way, this finishes it.
            first = await self._feed.stream.get(stored.seq)
            envelope = read(first.data).envelope if first else envelope
        await self._writer.broadcast(envelope)

        def needs_copy(record: SessionRecord) -> bool:
            return not subject if record.relayed else self._registry.may_be_live(record)

        async def reach(record: SessionRecord) -> bool:
            try:
                for _ in range(ATTEMPTS):
                    if await self._forward(record, envelope):
                        return True
            except Refusal as refusal:
                if refusal.status != 429:  # Its member's allowance is not the publisher's.
                    raise
            return False

        followers = self.followers(envelope)
        copied = list(filter(needs_copy, followers))
        confirmed = await each(reach, copied, width=256)
        missed = [record.id for record, ok in zip(copied, confirmed, strict=True) if not ok]
        if missed:
            reached = [r.id for r in followers if (r.relayed or r in copied) and r.id not in missed]
            raise Unconfirmed(
                f"{len(missed)} of {len(missed + reached)} followers did not confirm the message",
                "not_confirmed",
                envelope,
                delivered=reached,
                undelivered=[{"session_id": name, "reason": "receipt_timeout"} for name in missed],
            )
        return stored

    async def _keep(self, role: str, forward: Envelope, reason: str) -> Forwarded:
        now = now_ms()
        stored = await self._writer.store(subjects.inbox(ROLE + role), {**forward, "kept_at": now})
        with contextlib.suppress(Refusal):  # Someone may have claimed the role meanwhile.
            await self._hand_over(role, await self._roles.holder(role, surely_running=True))
        until = now + self._limits.mail_seconds * 1000
        return Forwarded(stored, {"kept": True, "kept_reason": reason, "kept_until": until})

    async def _hand_over(self, role: str, holder: SessionRecord) -> None:
        """Doing this twice at once is harmless: the stream drops the second copy of each."""
        inbox = ROLE + role
        await self._feed.sync()
        await self._tracker.pending.load(inbox)
        kept = list(self._tracker.pending.of(inbox))
        for seq in kept:
            async with self.moving:
                if seq in self._tracker.pending.of(inbox) and not await self._move(
                    role, seq, holder
                ):
                    break
        if kept:
            await self._tracker.save()

    async def _move(self, role: str, seq: int, holder: SessionRecord) -> bool:
        """False if the holder did not confirm it."""
        inbox = ROLE + role
        message = await self._feed.stream.get(seq)
        if message:
            envelope = read(message.data).envelope
            envelope["topic"] = subjects.role(role)
            stored = await self._forward(holder, envelope, moved=True)
            if not stored:
                return False
            first = await self._feed.stream.get(stored.seq) if stored.duplicate else message
            if not first or first.event_id != message.event_id:
                reason = "its holder already had a message under the same key"
                self._tracker.settle(inbox, seq, "cancelled", reason=reason)
        self._tracker.drop(inbox, seq)
        return True

    async def _forward(
        self, record: SessionRecord, envelope: Envelope, *, moved: bool = False
    ) -> Stored | None:
        """None if the session, which has no relay to fall back on, sent no receipt."""
        confirmation = (envelope.get("dedupe_key", ""), record.id)
        if confirmation in self._confirmed:
            return Stored(self._confirmed[confirmation], duplicate=True)
        receipt = asyncio.Event()
        inbox = subjects.inbox(record.id)
        if record.member and other_member(envelope) == record.member:
            address = envelope["from_address"].removeprefix(f"{record.member}:")
            envelope = {**envelope, "from_address": address}
        stored = await self._writer.store(inbox, envelope, receipt, makes_room=moved)
        if record.relayed:
            return stored
        try:
            await asyncio.wait_for(receipt.wait(), RECEIPT_SECONDS)
        except TimeoutError:
            return None
        self._confirmed[confirmation] = stored.seq
        if len(self._confirmed) > _CONFIRMED:
            del self._confirmed[next(iter(self._confirmed))]
        return stored
