"""Puts envelopes on the bus."""

import asyncio
import json
from collections import Counter

from envoy_channel.hub.receipts import receipt_key
from envoy_channel.hub.rules import messages
from envoy_channel.hub.services import Refusal, Stored
from envoy_channel.hub.store.stream import EVENT_ID, Stream
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, event_key


class Writer:
    def __init__(self, mail: Stream, counts: Counter[str]) -> None:
        self._mail = mail
        self._counts = counts

    async def store(
        self, subject: str, envelope: Envelope, receipt: asyncio.Event | None = None
    ) -> Stored:
        """A `subject` other than the envelope's topic makes it a forward."""
        forward = subject != envelope["topic"]
        event_id = receipt_key(envelope.get("event_id") or messages.new_id())
        key = envelope.get("dedupe_key") if forward else event_key(envelope)
        # Every message has an id for the stream, since the hub itself may send it twice.
        headers = {"Nats-Msg-Id": f"{_header_safe(key) if key else event_id}:{subject}"}
        direct = not forward or subjects.is_role(envelope["topic"])
        if direct and subject.startswith(subjects.INBOXES):
            headers[EVENT_ID] = event_id
        stored = await self._mail.append(subject, self._encode(envelope), headers, receipt)
        self._counts["duplicate" if stored.duplicate else "stored"] += 1
        return stored

    async def broadcast(self, envelope: Envelope) -> None:
        """To whoever is subscribed at this moment, and nowhere else."""
        await self._mail.bus.publish(envelope["topic"], self._encode(envelope))

    def _encode(self, envelope: Envelope) -> bytes:
        text = json.dumps(envelope, ensure_ascii=False, separators=(",", ":"))
        data = text.encode(errors="replace")
        if len(data) > (limit := self._mail.bus.message_bytes):
            raise Refusal(
                413,
                f"the message takes {len(data)} bytes with its envelope, and the limit is {limit}; "
                "send less, or the path of a file",
            )
        return data


def _header_safe(key: str) -> str:
    return key if key.isascii() and key.isprintable() and len(key) < 1024 else receipt_key(key)
