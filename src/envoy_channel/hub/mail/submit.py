"""Takes messages in, and answers their senders."""

from collections.abc import Awaitable
from typing import NamedTuple, cast

from envoy_channel.hub.directory import names
from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.names import NAME, PERSON, ROLE, Viewpoint
from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.directory.resolver import Resolver
from envoy_channel.hub.limits import RECIPIENTS, Limits
from envoy_channel.hub.mail import messages
from envoy_channel.hub.mail.forwards import Forwards
from envoy_channel.hub.mail.receipts import Receipts
from envoy_channel.hub.mail.senders import Author, Senders
from envoy_channel.hub.mail.writer import Writer
from envoy_channel.hub.refusals import bad_field, check_rooted_topic
from envoy_channel.hub.services import Principal, Stored
from envoy_channel.hub.store.stream import Stream
from envoy_channel.hub.tasks import Signal, each
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import SHORT_ID_LENGTH, Envelope, read
from envoy_channel.protocol.records import (
    MessageRequest,
    Outcome,
    Published,
    PublishRequest,
    SendRequest,
    Sent,
)
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal


class Outgoing(NamedTuple):
    """One copy of a message, checked and not yet stored."""

    inbox: str
    envelope: Envelope


class Submit:
    """Keeps no state. A send is checked for all its recipients before it is stored for any."""

    def __init__(
        self,
        *,
        mail: Stream,
        writer: Writer,
        forwards: Forwards,
        receipts: Receipts,
        senders: Senders,
        registry: Registry,
        addresses: Addresses,
        resolver: Resolver,
        limits: Limits,
    ) -> None:
        self._mail = mail
        self._writer = writer
        self._forwards = forwards
        self._receipts = receipts
        self._senders = senders
        self._registry = registry
        self._addresses = addresses
        self._resolver = resolver
        self._limits = limits
        self.told_person: Signal[[]] = Signal()
        """Mail for the person was stored. Not an answer, which its asker is watching for."""

    async def send(self, principal: Principal, request: SendRequest) -> list[Sent]:
        author = await self._senders.decide(principal, request)
        target = request.get("target_session")
        addresses = request.get("to") or ([target] if target else [])
        if addresses:
            inboxes = await self._inboxes(addresses, author)
            request = await self._with_whole_id(principal, request)
        elif request.get("in_reply_to"):
            answered = await self._receipts.find(principal, request["in_reply_to"])
            inboxes = [await self._receipts.sender_inbox(answered)]
            if not inboxes[0]:
                raise Refusal(404, f"{request['in_reply_to']} has no sender that can be answered")
            request = {**request, "in_reply_to": answered["event_id"]}
        else:
            raise bad_field("target_session", "is required")
        outgoing = [self._prepare(request, inbox, author) for inbox in inboxes]
        if len(outgoing) == 1:
            return [await self._storing(request, outgoing[0])]
        return await self._store_all(request, outgoing)

    async def publish(self, principal: Principal, request: PublishRequest) -> Published:
        author = await self._senders.decide(principal, request)
        envelope = messages.for_topic(request, now_ms())
        self._senders.sign(envelope, author, Viewpoint(principal.member))
        if subjects.is_role(envelope["topic"]):
            forwarded = await self._forwards.to_role(envelope, keep=request.get("keep", True))
            stored = forwarded.stored
            answer = cast(Published, await self._first_copy(request, envelope, stored))
            answer.update(forwarded.outcome)
            answer["dedupe_key"] = envelope["dedupe_key"]
        else:
            stored = await self.deposit(envelope)
            answer = cast(Published, await self._first_copy(request, envelope, stored))
            answer["recipients"] = len(self._forwards.followers(envelope))
        if stored.duplicate:
            answer["duplicate"] = True
        return answer

    async def deposit(self, envelope: Envelope) -> Stored:
        """Put a complete envelope wherever its topic says."""
        topic = envelope.get("topic", "")
        check_rooted_topic(topic)
        if subjects.is_stored(topic):
            return await self._writer.store(topic, envelope)
        if subjects.is_role(topic):
            return (await self._forwards.to_role(envelope, keep=True)).stored
        return await self._forwards.to_followers(envelope)

    def _storing(self, request: MessageRequest, copy: Outgoing) -> Awaitable[Sent]:
        store = self._to_role if copy.inbox.startswith(ROLE) else self._to_inbox
        return store(request, copy)

    async def _store_all(self, request: MessageRequest, outgoing: list[Outgoing]) -> list[Sent]:
        """A refusal says for whom the message was stored all the same."""
        reached: list[str] = []

        async def store(copy: Outgoing) -> Sent:
            sent = await self._storing(request, copy)
            reached.append(sent.get("to", ""))
            return sent

        try:
            return await each(store, outgoing)
        except Refusal as refusal:
            if not reached:
                raise
            text = f"{refusal}. It was stored for {', '.join(reached)} only"
            raise Refusal(refusal.status, text, **refusal.details) from refusal

    async def _inboxes(self, addresses: list[str], author: Author) -> list[str]:
        """One inbox for each recipient, however often it is named."""
        if len(addresses) > RECIPIENTS:
            raise bad_field("to", f"can have at most {RECIPIENTS} addresses", 413)
        if not all(addresses):
            raise bad_field("to", "cannot hold an empty address")
        by_reader: dict[str, str] = {}
        for address in addresses:
            if names.fold(address) == names.EVERYONE and address not in self._registry.records:
                found = await self._everyone_else(author)
            else:
                found = [await self._resolver.resolve(address, author.viewpoint)]
            for inbox in found:
                reader = self._addresses.reader(inbox)
                by_reader.setdefault(reader.id if reader else inbox, inbox)
        return list(by_reader.values())

    async def _everyone_else(self, author: Author) -> list[str]:
        """By id: what is said to those who are there is not for the next session of a name."""
        everyone = await self._resolver.everyone(author.viewpoint)
        own = self._addresses.reader(author.session.id) if author.session else None
        others = [session_id for session_id in everyone if not own or session_id != own.id]
        if not others:
            raise Refusal(404, "no other session is running in this project")
        return others

    async def _with_whole_id(self, principal: Principal, request: SendRequest) -> SendRequest:
        """A card shows only the start of an id. Any other `in_reply_to` is stored as it is."""
        given = request.get("in_reply_to", "")
        if not SHORT_ID_LENGTH <= len(given) < 32:
            return request
        try:
            answered = await self._receipts.find(principal, given)
        except Refusal as refusal:
            if refusal.status >= 500:
                raise
            return request
        is_start = answered["event_id"].startswith(given)
        return {**request, "in_reply_to": answered["event_id"]} if is_start else request

    def _prepare(self, request: MessageRequest, inbox: str, author: Author) -> Outgoing:
        if inbox.startswith(ROLE):
            envelope = messages.for_role(request, inbox.removeprefix(ROLE), now_ms())
        else:
            envelope = messages.for_inbox(request, inbox, now_ms())
        reader = self._addresses.last_reader(inbox)
        if reader:
            messages.check_mode(envelope, reader.capabilities)
        self._senders.sign(envelope, author, self._addresses.viewpoint_at(inbox))
        envelope["to"] = self._resolver.spell(inbox, author.viewpoint)
        return Outgoing(inbox, envelope)

    async def _to_inbox(self, request: MessageRequest, copy: Outgoing) -> Sent:
        reader = self._addresses.reader(copy.inbox)
        with self._registry.probe(reader.id if reader else "") as probe:
            if reader:
                await probe.send(reader)
            stored = await self._writer.store(copy.envelope["topic"], copy.envelope)
        running = reader and self._registry.may_be_live(reader) and not probe.missing
        sent = await self._answer(request, copy, stored, reader if running else None)
        if sent["outcome"] == "person" and not (stored.duplicate or request.get("in_reply_to")):
            self.told_person.emit()
        last = self._addresses.last_reader(copy.inbox)
        if last and copy.inbox.startswith(NAME):
            sent["recipient"] = last.id
        if last and last.program:
            sent["program"] = last.program
        return sent

    async def _to_role(self, request: MessageRequest, copy: Outgoing) -> Sent:
        forwarded = await self._forwards.to_role(copy.envelope, keep=True)
        holder = self._registry.records.get(forwarded.outcome.get("holder", ""))
        sent = await self._answer(request, copy, forwarded.stored, holder)
        if holder:
            sent["recipient"] = holder.id
        return sent

    async def _answer(
        self, request: MessageRequest, copy: Outgoing, stored: Stored, running: SessionRecord | None
    ) -> Sent:
        sent = cast(Sent, await self._first_copy(request, copy.envelope, stored))
        sent["recipient"] = copy.inbox
        sent["outcome"] = _outcome(copy, running)
        sent["state"] = "stopped" if sent["outcome"] == "closed" else "connected"
        sent["kept_days"] = self._limits.mail_seconds // 86400
        if stored.duplicate:
            sent["duplicate"] = True
        if copy.inbox.startswith((NAME, ROLE)):
            sent["by_name"] = True
        known = self._registry.records.get(copy.inbox)
        if running and sent["outcome"] == "unwakeable" and running.presence.get("note"):
            sent["note"] = running.presence["note"]
        elif sent["outcome"] == "closed" and (why := _why_resuming_is_no_use(known)):
            sent["note"] = why
        return sent

    async def _first_copy(
        self, request: MessageRequest, envelope: Envelope, stored: Stored
    ) -> Envelope:
        """A repeat is answered with the first copy, whose event id is the one with a receipt."""
        if not stored.duplicate:
            return envelope
        kept = await self._mail.get(stored.seq)
        first = read(kept.data).envelope if kept else None
        if request.get("idempotency_key"):
            messages.check_repeat(first, envelope)
        return first or envelope


def _why_resuming_is_no_use(record: SessionRecord | None) -> str | None:
    if record and record.registered:
        return "its Envoy server died, so it may be open still and need reconnecting in /mcp"
    if record and record.presence.get("resumable") is False:
        return "it has no stored conversation, so it cannot be resumed"
    return None


def _outcome(copy: Outgoing, running: SessionRecord | None) -> Outcome:
    """What the message will do, going by what its recipient last said of itself."""
    if copy.inbox.startswith(PERSON):
        return "person"
    if running is None:
        return "closed"
    presence = running.presence
    activity = presence.get("activity")
    if activity == "dialog":
        return "dialog"
    if activity == "busy":
        return "busy"
    if activity == "suspended" or presence.get("wakeable") is False:
        return "unwakeable"
    if not presence.get("wakeable"):
        return "stored"
    return "quiet" if copy.envelope.get("urgency") == "low" else "woken"
