"""A stored message, and the headers that tell the hub about it without reading its body."""

from collections.abc import Mapping
from typing import NamedTuple

EVENT_ID = "Envoy-Event-Id"
"""Marks direct mail, whose fate is tracked."""
REPLY_TO = "Envoy-Reply-To"
URGENT = "Envoy-Urgent"
SKIPS = "Envoy-Skips"
"""The follower that an event is not for, because that session sent it."""


class StoredMessage(NamedTuple):
    seq: int
    subject: str
    data: bytes
    stored_at: int
    size: int
    """That of `data`, also where a scan left it out."""
    event_id: str | None
    reply_to: str
    urgent: bool
    skips: str

    @classmethod
    def of(
        cls, seq: int, subject: str, data: bytes, stored_at: int, headers: Mapping[str, str] | None
    ) -> "StoredMessage":
        headers = headers or {}
        return cls(
            seq,
            subject,
            data,
            stored_at,
            size=len(data) or int(headers.get("Nats-Msg-Size", 0)),
            event_id=headers.get(EVENT_ID),
            reply_to=headers.get(REPLY_TO, ""),
            urgent=URGENT in headers,
            skips=headers.get(SKIPS, ""),
        )
