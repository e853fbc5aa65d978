"""The hub's stated limits and periods."""

from collections.abc import Mapping
from dataclasses import dataclass

from envoy_channel.util.clock import MINUTE_MS
from envoy_channel.util.errors import EnvoyError

ANSWERS = "_ENVOY.answer."
"""The only subjects that sessions may publish to."""

BODY_BYTES = 1024 * 1024
# Well under the broker's 1 MiB, so that a stored message still fits with a frame's headers.
MESSAGE_BYTES = 1_000_000
HEADER_ROOM = 16 * 1024
KEY_BYTES = 256
LABEL_LENGTH = 4096
TOPICS = 2048
SESSIONS = 50_000
ROLES = 50_000
NAMES = 50_000
MEMBER_ENTRIES = 5000
"""Of each of those three, how many one member of a team may have."""
MEMBER_LIST_BYTES = 16 * 1024**2
"""Of the topics and tasks that all of one member's sessions list. Each hub has them in memory."""
RECIPIENTS = 100
RECEIPTS = 250_000
WAIT_SECONDS = 30
LEASE_MS = 5 * MINUTE_MS
BURST_SECONDS = 10

# Shares of the store. Past the first, what nobody waits for is deleted early. Topic events stop
# at the second, as does mail to an inbox that hoards, so no flood shuts other mail out. What is
# left past the third is for the hub, which must write in order to make room.
CROWDED = 0.75
EVENT_SHARE = 0.85
MAIL_SHARE = 0.95
HOARD = 0.25
MEMBER_SHARE = 0.1


@dataclass(frozen=True)
class Limits:
    """Each is set by the variable `ENVOY_HUB_<NAME>`."""

    mail_seconds: int = 30 * 24 * 3600
    event_seconds: int = 72 * 3600
    idle_seconds: int = 12 * 3600
    send_rate: int = 10_000
    member_rate: int = 500
    store_bytes: int = 1024**3
    history_days: int = 30
    """0 keeps no history."""
    history_bytes: int = 512 * 1024**2

    @classmethod
    def read(cls, env: Mapping[str, str]) -> "Limits":
        given = {}
        for name in cls.__dataclass_fields__:
            variable = f"ENVOY_HUB_{name.upper()}"
            if text := env.get(variable, "").strip():
                is_number = text.isascii() and text.isdigit() and len(text) <= 15
                if name == "history_days" and not is_number:
                    raise EnvoyError(f"{variable} must be a whole number")
                if name != "history_days" and not (is_number and int(text)):
                    raise EnvoyError(f"{variable} must be a whole number above 0")
                given[name] = int(text)
        return cls(**given)
