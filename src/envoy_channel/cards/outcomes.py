"""What will happen to a message, as its sender is told: by a tool, a command or the page.

Apart from the notices, so that a command need not load all that renders cards.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Building the records would slow every command's start.
    from envoy_channel.protocol.records import Sent

OUTCOMES = {
    "woken": "woken",
    "busy": "busy, and reads it at its next step",
    "dialog": "stuck on a dialog, and reads it once that is answered",
    "quiet": "not woken, and reads it with its next turn",
    "unwakeable": "cannot be woken",
    "closed": "closed; it waits until that session is resumed",
    "person": "it waits for them",
}
_CLOSED_NAME = "closed; it waits for the next session of that name"


def describe(sent: Sent) -> str:
    kind = sent.get("outcome", "stored")
    words = OUTCOMES.get(kind, "stored")
    if kind == "closed" and sent.get("by_name"):
        words = _CLOSED_NAME
    elif kind == "closed" and sent.get("note"):
        words = "not running"
    if sent.get("note"):
        words += f" ({sent['note']})"
    if sent.get("duplicate"):
        words = "sent already, and delivered once"
    return words
