"""Puts envelopes on the bus."""

import asyncio
import json
from collections import Counter

from envoy_channel.hub.limits import EVENT_SHARE, HOARD, MAIL_SHARE
from envoy_channel.hub.mail import messages
from envoy_channel.hub.mail.pending import PendingIndex
from envoy_channel.hub.mail.receipts import receipt_key
from envoy_channel.hub.services import Stored
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.store.message import EVENT_ID
from envoy_channel.hub.store.stream import Declined
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, event_key
from envoy_channel.util.errors import Refusal


class Writer:
    def __init__(self, feed: Feed, backlog: PendingIndex, counts: Counter[str]) -> None:
        self.refused = asyncio.Event()
        """Set when a message finds no room."""
        self._feed = feed
        self._bus = feed.stream.bus
        self._backlog = backlog
        self._counts = counts

    async def store(
        self,
        subject: str,
        envelope: Envelope,
        receipt: asyncio.Event | None = None,
        *,
        makes_room: bool = False,
    ) -> Stored:
        """A `subject` other than the envelope's topic makes it a forward.

        A message that `makes_room` lets another be deleted, and may use the whole store.
        """
        forward = subject != envelope["topic"]
        event_id = receipt_key(envelope.get("event_id") or messages.new_id())
        key = envelope.get("dedupe_key") if forward else event_key(envelope)
        # Every message has an id for the stream, since the hub itself may send it twice.
        headers = {"Nats-Msg-Id": f"{_header_safe(key) if key else event_id}:{subject}"}
        direct = not forward or subjects.is_role(envelope["topic"])
        if direct and subject.startswith(subjects.INBOXES):
            headers[EVENT_ID] = event_id
        data = self._encode(envelope)
        try:
            if not makes_room:
                await self._check_share(subject, len(data), direct=EVENT_ID in headers)
            stored = await self._feed.append(subject, data, headers, receipt)
        except Declined:
            self.refused.set()
            raise
        self._counts["duplicate" if stored.duplicate else "stored"] += 1
        return stored

    async def broadcast(self, envelope: Envelope) -> None:
        """To whoever is subscribed at this moment, and nowhere else."""
        await self._bus.publish(envelope["topic"], self._encode(envelope))

    async def _check_share(self, subject: str, size: int, *, direct: bool) -> None:
        room = self._feed.stream.capacity
        share = (self._feed.size + size) / room
        if share <= EVENT_SHARE:
            return
        if not direct:
            raise Declined("the room that is left is for direct mail", full=True)
        if share > MAIL_SHARE:
            raise Declined(f"it may hold {room} bytes; see ENVOY_HUB_STORE_BYTES", full=True)
        recipient = subject.removeprefix(subjects.INBOXES)
        await self._backlog.load(recipient)
        if (waiting := self._backlog.sizes[recipient]) > HOARD * room:
            raise Declined(f"{waiting} bytes wait for {recipient} already", full=True)

    def _encode(self, envelope: Envelope) -> bytes:
        text = json.dumps(envelope, ensure_ascii=False, separators=(",", ":"))
        data = text.encode(errors="replace")
        if len(data) > (limit := self._bus.message_bytes):
            raise Refusal(
                413,
                f"the message takes {len(data)} bytes with its envelope, and the limit is {limit}; "
                "send less, or the path of a file",
            )
        return data


def _header_safe(key: str) -> str:
    return key if key.isascii() and key.isprintable() and len(key) < 1024 else receipt_key(key)
