"""A stored message."""

from datetime import datetime
from typing import NamedTuple

EVENT_ID = "Envoy-Event-Id"
"""The header that marks direct mail, whose fate is tracked."""


class StoredMessage(NamedTuple):
    seq: int
    subject: str
    data: bytes
    stored_at: int
    event_id: str | None
    size: int
    """That of `data`, also where a scan left it out."""

    @classmethod
    def of(
        cls, seq: int, subject: str, data: bytes, stored: datetime, headers: dict[str, str] | None
    ) -> "StoredMessage":
        headers = headers or {}
        size = len(data) or int(headers.get("Nats-Msg-Size", 0))
        return cls(seq, subject, data, int(stored.timestamp() * 1000), headers.get(EVENT_ID), size)
