"""Relay frames: a stored message, sent on to its session with headers that say where it stands."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

RECEIVED = b"received"
PROGRESS = b"progress"
HELD = b"held"
"""Tells our hub that the `done` which follows means spooled, not shown. Legion ignores it."""
DONE = b"done"
NAK = b"nak"

WITHDRAW = "Envoy-Withdraw"
"""The header, with an event id, by which our hub asks a session to give a message up."""
WITHDRAWN = b"withdrawn"
"""The model was not given it, and will not be. This also answers its frame, in place of `done`."""
SHOWN = b"shown"
STOPPED = b"stopped"
"""A seat had begun the task, and has stopped it."""


class Frame(NamedTuple):
    subject: str
    stream_id: str
    seq: int
    delivered: int
    stored_at: int
    gap: bool
    epoch: str | None = None
    """Our hub only: the registration that this run of the relay serves."""
    held: bool = False
    """Our hub only: it was left with the session before, which may have lost it."""
    sent: str | None = None
    """Our hub only: changes whenever the session has sent a message, by whatever means."""


def read_frame(headers: Mapping[str, str] | None) -> Frame | None:
    """None if a header is missing or malformed."""
    if headers is None:
        return None
    try:
        frame = Frame(
            headers["Envoy-Subject"],
            headers["Envoy-Stream-Id"],
            int(headers["Envoy-Stream-Seq"]),
            int(headers["Envoy-Delivered"]),
            milliseconds(headers["Envoy-Stored-At"]),
            headers.get("Envoy-Gap") == "true",
            headers.get("Envoy-Epoch"),
            headers.get("Envoy-Held") == "true",
            headers.get("Envoy-Sent"),
        )
    except (KeyError, ValueError):
        return None
    whole = frame.subject and frame.stream_id and 0 < frame.seq < 2**63 and frame.delivered > 0
    return frame if whole else None


def milliseconds(rfc3339: str) -> int:
    moment = datetime.fromisoformat(rfc3339)
    if moment.tzinfo is None:
        raise ValueError("the time has no zone")
    return int(moment.timestamp() * 1000)
