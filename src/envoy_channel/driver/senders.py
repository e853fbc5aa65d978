"""A seat's dealings with those who write to it: whether they may, and what they are told."""

import uuid
from collections.abc import Awaitable, Callable, Collection

import anyio

from envoy_channel.cards import cards
from envoy_channel.driver import task_messages
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.protocol.http import Exchange, T
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.protocol.records import ReportRequest, Resolved, ResolveRequest
from envoy_channel.session.session import Session
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.errors import EnvoyError


class SeatSenders:
    """Each call goes on trying until the hub has answered it, or refused it for good."""

    def __init__(
        self, session: Session, role: str, allowed: Collection[str], say: Callable[[str], None]
    ) -> None:
        self._session = session
        self._role = role
        self._allowed = allowed
        self._say = say

    async def allow(self, envelope: Envelope) -> bool:
        """Names are looked up for each message, as they pass from one session to the next."""
        if task_messages.is_listed(envelope, self._allowed):
            return True
        names = task_messages.names_among(task_messages.meant_for(envelope, self._allowed))
        if "from_address" not in envelope:  # Legion's listener has titles, but no names.
            return task_messages.has_title(envelope, names)
        for name in names:
            found = await self._resolve(name)
            if found and task_messages.is_from(envelope, found):
                return True
        return False

    async def refuse(self, envelope: Envelope, reason: str) -> None:
        """Have the receipt say that no model was given it. Legion's listener keeps no receipts."""
        report = ReportRequest(refused=[envelope.get("event_id", "")], reason=reason)
        await self._call(lambda hub: hub.report(self._session.id, report))

    async def reply(self, to: Envelope, text: str, key: str) -> None:
        """`key`, a UUID, makes a repeat harmless."""
        session = self._session
        fields = {"in_reply_to": to.get("event_id", ""), "expects_reply": "none"}
        sender = to.get("source_session")
        if not sender and "member" not in to:  # A team's topics are for all its members to read.
            topic = f"{subjects.ROOT}seat.{self._role}"
            await _persist(lambda: session.publish(topic, text, idempotency_key=key, **fields))
            key = str(uuid.uuid5(uuid.UUID(key), "the direct copy"))
        address = to["reply_to"] if "from_address" in to else sender
        if not address:
            return
        sent = await _persist(lambda: session.send(address, text, idempotency_key=key, **fields))
        if sent is None:
            self._say(f"The answer to {cards.address(to)} was refused by the hub.")

    async def _resolve(self, name: str) -> Resolved | None:
        question = ResolveRequest(address=name, source_session=self._session.id)
        return await self._call(lambda hub: hub.resolve(question))

    async def _call(self, describe: Callable[[HubApi], Exchange[T]]) -> T | None:
        return await _persist(lambda: self._session.link.call(describe))


async def _persist(attempt: Callable[[], Awaitable[T]]) -> T | None:
    """None if it is refused."""
    retries = Backoff(0.5, 5.0)
    while True:
        try:
            return await attempt()
        except EnvoyError as error:
            if isinstance(error, HubError) and error.refused:
                return None
        await anyio.sleep(retries.next_pause())
