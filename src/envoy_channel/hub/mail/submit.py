"""Takes messages in, and answers their senders."""

import time
from typing import cast

from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.directory.roles import Roles
from envoy_channel.hub.http import fields
from envoy_channel.hub.limits import Limits
from envoy_channel.hub.mail import messages
from envoy_channel.hub.mail.forwards import Forwards
from envoy_channel.hub.mail.rate import Rate
from envoy_channel.hub.mail.writer import Writer
from envoy_channel.hub.services import Principal, Stored
from envoy_channel.hub.store.stream import Stream
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, Sender, read
from envoy_channel.protocol.http import Json
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal


class Submit:
    def __init__(
        self,
        mail: Stream,
        writer: Writer,
        forwards: Forwards,
        registry: Registry,
        roles: Roles,
        limits: Limits,
    ) -> None:
        self._mail = mail
        self._writer = writer
        self._forwards = forwards
        self._registry = registry
        self._roles = roles
        self._limits = limits
        self._rate = Rate(limits.send_rate)

    async def send(self, body: Json, caller: Principal) -> Json:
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
            answer = await self._answer(
                body, envelope, await self._writer.store(envelope["topic"], envelope)
            )
        live = self._registry.may_be_live(record) and not probe.missing
        return answer | {
            "recipient": target,
            "state": "connected" if live else "stopped",
            "kept_days": self._limits.mail_seconds // 86400,
        }

    async def publish(self, body: Json, caller: Principal) -> Json:
        envelope = self._admit(messages.for_publish(body, caller, now_ms()), caller)
        if subjects.is_role(envelope["topic"]):
            keep = fields.optional(body, "keep", True)
            stored, outcome = await self._forwards.to_role(envelope, keep=keep)
            answer = await self._answer(body, envelope, stored)
            return answer | {"dedupe_key": envelope["dedupe_key"]} | outcome
        answer = await self._answer(body, envelope, await self.deposit(envelope))
        return answer | {"recipients": len(self._forwards.followers(envelope))}

    async def deposit(self, envelope: Envelope) -> Stored:
        """Put a complete envelope wherever its topic says."""
        topic = fields.topic(envelope.get("topic", ""), "topic", pattern=False)
        if subjects.is_stored(topic):
            return await self._writer.store(topic, envelope)
        if subjects.is_role(topic):
            return (await self._forwards.to_role(envelope, keep=True)).stored
        if not topic.startswith(subjects.ROOT):
            raise fields.bad("topic", f"must start with {subjects.ROOT}")
        await self._forwards.to_followers(envelope)
        return Stored(0, duplicate=False)

    async def _answer(self, body: Json, envelope: Envelope, stored: Stored) -> Json:
        """A repeat is answered with the first copy, whose event id is the one with a receipt."""
        if not stored.duplicate:
            return dict(envelope)
        kept = await self._mail.get(stored.seq)
        first = read(kept.data).envelope if kept else None
        if body.get("idempotency_key"):
            messages.check_repeat(first, envelope)
        return {**(first or envelope), "duplicate": True}

    def _recipient(self, target: str) -> SessionRecord | None:
        record = self._registry.heir(target)
        oldest = now_ms() - self._limits.mail_seconds * 1000
        if record and (record.last_seen > oldest or self._registry.may_be_live(record)):
            return record
        return None

    def _admit(self, envelope: Envelope, caller: Principal) -> Envelope:
        name = envelope.get("source_session")
        self._rate.admit(name or f"<{caller.kind}>", time.monotonic())
        if name:
            record = self._registry.records.get(name) or SessionRecord(id=name)
            known = {
                "session_id": name,
                "machine": record.host or record.machine_id,
                "cwd": record.dir,
                "title": record.title,
                "roles": self._roles.of(name),
            }
            envelope["sender"] = cast(Sender, {key: value for key, value in known.items() if value})
        return envelope
