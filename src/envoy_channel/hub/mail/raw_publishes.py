"""Messages that other programs publish straight onto NATS, to a role or to an inbox."""

import asyncio
import logging

from nats.aio.msg import Msg

from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.mail import messages
from envoy_channel.hub.mail.forwards import Forwards
from envoy_channel.hub.mail.peers import Peers
from envoy_channel.hub.mail.writer import Writer
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.tasks import persist
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, read
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

log = logging.getLogger(__name__)


class RawPublishes:
    """Such a sender gets no answer, so a failure is published as an exception."""

    def __init__(
        self, store: Store, registry: Registry, writer: Writer, forwards: Forwards, peers: Peers
    ) -> None:
        self._registry = registry
        self._writer = writer
        self._forwards = forwards
        self._peers = peers
        self._unaddressed: asyncio.Queue[StoredMessage] = asyncio.Queue(1000)
        store.bus.subscribe(subjects.ROLES + "*", self._forward, queue="envoy-roles")
        store.feed.messages.listen(self._hear)

    async def run(self) -> None:
        async def step() -> None:
            message = await self._unaddressed.get()
            recipient = message.subject.removeprefix(subjects.INBOXES)
            if recipient not in await self._registry.current():
                await self._report(_envelope(message.data, message.subject), "no_holder", recipient)

        await persist("reporting mail for nobody", step)

    def _hear(self, message: StoredMessage) -> None:
        if message.event_id or not message.subject.startswith(subjects.INBOXES):
            return
        known = message.subject.removeprefix(subjects.INBOXES) in self._registry.records
        if not known and self._peers.first and not self._unaddressed.full():
            self._unaddressed.put_nowait(message)

    async def _forward(self, message: Msg) -> None:
        envelope = _envelope(message.data, message.subject)
        if len(envelope) == 1:
            log.warning("a message to a role was no envelope")
            return
        try:
            await self._forwards.to_role(envelope, keep=False, attempts=1)
        except Refusal as error:
            reason = {404: "no_holder", 504: "receipt_timeout"}.get(error.status, "delivery_failed")
            await self._report(envelope, reason, error.details.get("holder"))

    async def _report(self, original: Envelope, reason: str, recipient: str | None) -> None:
        report = messages.exception(original, reason, recipient, now_ms())
        if subjects.is_stored(report["topic"]):
            await self._writer.store(report["topic"], report)
        else:
            await self._writer.broadcast(report)


def _envelope(data: bytes, subject: str) -> Envelope:
    return {**read(data).envelope, "topic": subject}
