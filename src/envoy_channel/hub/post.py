"""Takes messages in: stores them, or forwards them to a role's holder or a topic's followers."""

import asyncio
import json
import time
from collections import Counter

from envoy_channel.hub.clock import now_ms
from envoy_channel.hub.limits import Limits
from envoy_channel.hub.receipts import receipt_key
from envoy_channel.hub.registry import Registry
from envoy_channel.hub.roles import Roles
from envoy_channel.hub.rules import fields, messages
from envoy_channel.hub.rules.rate import Rate
from envoy_channel.hub.rules.record import Record
from envoy_channel.hub.services import Caller, Refusal, Stored
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.store.stream import EVENT_ID
from envoy_channel.hub.tasks import each, wait_set
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import ROLE_FORWARD, Envelope, event_key, read
from envoy_channel.protocol.http import Json

RECEIPT_SECONDS = 1.9
ATTEMPTS = 2
_CONFIRMED = 10_000


class Unconfirmed(Refusal):
    def __init__(self, text: str, reason: str, envelope: Envelope, **details: object) -> None:
        ids = {"event_id": envelope.get("event_id"), "dedupe_key": envelope.get("dedupe_key")}
        super().__init__(504, text, reason=reason, **ids, **details)


class Post:
    def __init__(
        self, store: Store, registry: Registry, roles: Roles, limits: Limits, counts: Counter[str]
    ) -> None:
        self._store = store
        self._registry = registry
        self._roles = roles
        self._limits = limits
        self._counts = counts
        self._rate = Rate(limits.send_rate)
        self._confirmed: dict[tuple[str, str], None] = {}

    async def send(self, body: Json, caller: Caller) -> Json:
        fields.required(body, "target_session")
        target = fields.short(body, "target_session")
        envelope = self._admit(messages.for_send(body, target, caller, now_ms()), caller)
        record = self._recipient(target)
        if not record or not record.registered:  # Another hub may know better.
            await self._registry.sync()
            record = self._recipient(target)
        if not record:
            raise Refusal(404, f"no live session {target}")
        messages.check_mode(envelope, record.capabilities)
        with self._registry.probe() as probe:
            await probe.send(record)
            answer = await self._answer(envelope, await self._append(envelope["topic"], envelope))
        live = self._registry.may_be_live(record) and not probe.missing
        return answer | {
            "recipient": target,
            "state": "connected" if live else "stopped",
            "kept_days": self._limits.mail_seconds // 86400,
        }

    async def publish(self, body: Json, caller: Caller) -> Json:
        envelope = self._admit(messages.for_publish(body, caller, now_ms()), caller)
        if subjects.is_role(envelope["topic"]):
            holder, stored = await self.to_role(envelope)
            answer = await self._answer(envelope, stored)
            return answer | {"dedupe_key": envelope["dedupe_key"], "holder": holder}
        return await self._answer(envelope, await self.deposit(envelope))

    async def deposit(self, envelope: Envelope) -> Stored:
        """Put a complete envelope wherever its topic says."""
        topic = fields.topic(envelope.get("topic", ""), "topic", pattern=False)
        if subjects.is_stored(topic):
            return await self._append(topic, envelope)
        if subjects.is_role(topic):
            return (await self.to_role(envelope))[1]
        if not topic.startswith(subjects.ROOT):
            raise fields.bad("topic", f"must start with {subjects.ROOT}")
        await self._to_followers(envelope)
        return Stored(0, duplicate=False)

    async def broadcast(self, envelope: Envelope) -> None:
        """To whoever is subscribed at this moment, and nowhere else."""
        await self._store.bus.publish(envelope["topic"], self._encode(envelope))

    async def to_role(self, envelope: Envelope, attempts: int = ATTEMPTS) -> tuple[str, Stored]:
        role = envelope["topic"].removeprefix(subjects.ROLES)
        key = envelope.get("dedupe_key") or f"publish.{messages.new_id()}"
        forward: Envelope = {**envelope, "dedupe_key": ROLE_FORWARD + key}
        for _ in range(attempts):
            holder = await self._roles.holder(role)
            if holder.id == envelope.get("source_session"):
                return holder.id, Stored(0, duplicate=False)
            try:
                messages.check_mode(envelope, holder.capabilities)
            except Refusal as error:
                raise Refusal(403, str(error), reason="capability", holder=holder.id) from error
            if stored := await self._forward(holder, forward, live=True):
                return holder.id, stored
        text = f"session {holder.id}, which holds role {role}, did not confirm the message"
        raise Unconfirmed(text, "receipt_timeout", envelope, holder=holder.id, attempts=attempts)

    async def _to_followers(self, envelope: Envelope) -> None:
        """The stream does not keep this topic, so each follower gets a copy in its inbox."""
        await self._registry.sync()
        await self.broadcast(envelope)
        oldest = now_ms() - self._limits.event_seconds * 1000
        names = self._registry.followers.of(envelope["topic"]).keys()
        followers = [
            record
            for name in names - {envelope.get("source_session")}
            if (record := self._registry.records[name]).last_seen > oldest and not record.successor
        ]

        async def reach(record: Record) -> bool:
            live = self._registry.may_be_live(record)
            if not live and not record.relayed:
                return True
            for _ in range(ATTEMPTS):
                if await self._forward(record, envelope, live=live):
                    return True
            return False

        reached = dict(
            zip((r.id for r in followers), await each(reach, followers, 256), strict=True)
        )
        if missed := [name for name, confirmed in reached.items() if not confirmed]:
            raise Unconfirmed(
                f"{len(missed)} of {len(followers)} followers did not confirm the message",
                "not_confirmed",
                envelope,
                delivered=[name for name, confirmed in reached.items() if confirmed],
                undelivered=[{"session_id": name, "reason": "receipt_timeout"} for name in missed],
            )

    async def _forward(self, record: Record, envelope: Envelope, *, live: bool) -> Stored | None:
        """None if the session, which has no relay to fall back on, sent no receipt."""
        confirmation = (envelope.get("dedupe_key", ""), record.id)
        if confirmation in self._confirmed:
            return Stored(0, duplicate=True)
        receipt = asyncio.Event()
        stored = await self._append(subjects.inbox(record.id), envelope, receipt)
        if record.relayed or not live:
            return stored
        try:
            async with asyncio.timeout(RECEIPT_SECONDS):
                await wait_set(receipt, None)
        except TimeoutError:
            return None
        self._confirmed[confirmation] = None
        if len(self._confirmed) > _CONFIRMED:
            del self._confirmed[next(iter(self._confirmed))]
        return stored

    async def _append(
        self, subject: str, envelope: Envelope, receipt: asyncio.Event | None = None
    ) -> Stored:
        event_id = receipt_key(envelope.get("event_id") or messages.new_id())
        key = envelope.get("dedupe_key") if receipt else event_key(envelope)
        # Every message has an id for the stream, since the hub itself may send it twice.
        headers = {"Nats-Msg-Id": f"{_header_safe(key) if key else event_id}:{subject}"}
        direct = not receipt or subjects.is_role(envelope["topic"])
        if direct and subject.startswith(subjects.INBOXES):
            headers[EVENT_ID] = event_id
        stored = await self._store.mail.append(subject, self._encode(envelope), headers, receipt)
        self._counts["duplicate" if stored.duplicate else "stored"] += 1
        return stored

    async def _answer(self, envelope: Envelope, stored: Stored) -> Json:
        """A repeat is answered with the first copy, whose event id is the one with a receipt."""
        if not stored.duplicate:
            return dict(envelope)
        first = await self._store.mail.get(stored.seq) if stored.seq else None
        return {**(read(first.data).envelope if first else envelope), "duplicate": True}

    def _recipient(self, target: str) -> Record | None:
        record = self._registry.heir(target)
        oldest = now_ms() - self._limits.mail_seconds * 1000
        if record and (record.last_seen > oldest or self._registry.may_be_live(record)):
            return record
        return None

    def _admit(self, envelope: Envelope, caller: Caller) -> Envelope:
        name = envelope.get("source_session")
        self._rate.admit(name or f"<{caller}>", time.monotonic())
        if name:
            envelope["sender"] = {"session_id": name}
            if record := self._registry.records.get(name):
                known = {
                    "machine": record.host or record.machine_id,
                    "cwd": record.dir,
                    "title": record.title,
                    "roles": self._roles.of(name),
                }
                envelope["sender"].update({k: v for k, v in known.items() if v})  # type: ignore[typeddict-item]
        return envelope

    def _encode(self, envelope: Envelope) -> bytes:
        text = json.dumps(envelope, ensure_ascii=False, separators=(",", ":"))
        data = text.encode(errors="replace")
        if len(data) > (limit := self._store.bus.message_bytes):
            raise Refusal(
                413,
                f"the message takes {len(data)} bytes with its envelope, and the limit is {limit}; "
                "send less, or the path of a file",
            )
        return data


def _header_safe(key: str) -> str:
    return key if key.isascii() and key.isprintable() and len(key) < 1024 else receipt_key(key)
