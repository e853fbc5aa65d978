"""Copies a message into an inbox: that of a role's holder, or of each follower of a topic."""

import asyncio
import contextlib
from typing import NamedTuple

from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.directory.roles import Roles, Vacant
from envoy_channel.hub.limits import Limits
from envoy_channel.hub.mail import messages
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.mail.writer import Writer
from envoy_channel.hub.services import Stored
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.tasks import each
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import ROLE_FORWARD, Envelope, read
from envoy_channel.protocol.http import Json
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

RECEIPT_SECONDS = 1.9
ATTEMPTS = 2
_CONFIRMED = 10_000


class Forwarded(NamedTuple):
    stored: Stored
    outcome: Json
    """The `holder`, or why the message was `kept`."""


class Unconfirmed(Refusal):
    def __init__(self, text: str, reason: str, envelope: Envelope, **details: object) -> None:
        ids = {"event_id": envelope.get("event_id"), "dedupe_key": envelope.get("dedupe_key")}
        super().__init__(504, text, reason=reason, **ids, **details)


class Forwards:
    def __init__(
        self,
        feed: Feed,
        writer: Writer,
        registry: Registry,
        roles: Roles,
        tracker: DeliveryTracker,
        limits: Limits,
    ) -> None:
        self._feed = feed
        self._writer = writer
        self._registry = registry
        self._roles = roles
        self._tracker = tracker
        self._limits = limits
        self._confirmed: dict[tuple[str, str], int] = {}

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
        now = now_ms()

        def counts(record: SessionRecord) -> bool:
            if record.successor in registry.records:  # Its heir follows for itself.
                return False
            recent = now - record.last_seen < self._limits.event_seconds * 1000
            return recent or (record.registered and registry.leases.holds(record.last_seen, now))

        names = registry.followers.of(envelope["topic"]).keys() - {envelope.get("source_session")}
        return list(filter(counts, map(registry.records.__getitem__, names)))

    async def to_followers(self, envelope: Envelope) -> None:
        """The stream does not keep this topic, so each follower gets a copy in its inbox."""
        await self._registry.sync()
        await self._writer.broadcast(envelope)
        followers = [
            record
            for record in self.followers(envelope)
            if record.relayed or self._registry.may_be_live(record)
        ]

        async def reach(record: SessionRecord) -> tuple[str, bool]:
            for _ in range(ATTEMPTS):
                if await self._forward(record, envelope):
                    return record.id, True
            return record.id, False

        reached = await each(reach, followers, width=256)
        if missed := [name for name, confirmed in reached if not confirmed]:
            raise Unconfirmed(
                f"{len(missed)} of {len(followers)} followers did not confirm the message",
                "not_confirmed",
                envelope,
                delivered=[name for name, confirmed in reached if confirmed],
                undelivered=[{"session_id": name, "reason": "receipt_timeout"} for name in missed],
            )

    async def _keep(self, role: str, forward: Envelope, reason: str) -> Forwarded:
        now = now_ms()
        stored = await self._writer.store(subjects.inbox(_shelf(role)), {**forward, "kept_at": now})
        with contextlib.suppress(Refusal):  # Someone may have claimed the role meanwhile.
            await self._hand_over(role, await self._roles.holder(role, surely_running=True))
        until = now + self._limits.mail_seconds * 1000
        return Forwarded(stored, {"kept": True, "kept_reason": reason, "kept_until": until})

    async def _hand_over(self, role: str, holder: SessionRecord) -> None:
        """Doing this twice at once is harmless: the stream drops the second copy of each."""
        shelf, tracker = _shelf(role), self._tracker
        await self._feed.sync()
        await tracker.backlog.load(shelf)
        kept = list(tracker.backlog.of(shelf))
        for seq in kept:
            message = await self._feed.stream.get(seq)
            if message and seq in tracker.backlog.of(shelf):
                envelope = read(message.data).envelope
                envelope["topic"] = subjects.role(role)
                if not await self._forward(holder, envelope, moved=True):
                    break
            tracker.position(shelf).hand_out(seq)
            tracker.drop(shelf, seq)
        if kept:
            await tracker.save()

    async def _forward(
        self, record: SessionRecord, envelope: Envelope, *, moved: bool = False
    ) -> Stored | None:
        """None if the session, which has no relay to fall back on, sent no receipt."""
        confirmation = (envelope.get("dedupe_key", ""), record.id)
        if confirmation in self._confirmed:
            return Stored(self._confirmed[confirmation], duplicate=True)
        receipt = asyncio.Event()
        inbox = subjects.inbox(record.id)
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


def _shelf(role: str) -> str:
    """Kept mail waits in an inbox under a name that no session can have, and expires like any."""
    return f"role:{role}"
