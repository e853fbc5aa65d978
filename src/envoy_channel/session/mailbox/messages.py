"""A message on its way to the model, and the batches in which routes carry such messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from secrets import token_hex
from typing import Protocol

from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope

SEPARATOR = "\n\n"


class Priority(IntEnum):
    """Lower goes first. Within a lane, messages keep the order in which they were stored."""

    URGENT = 0
    DIRECT = 1
    EVENTS = 2


class Origin(Protocol):
    """Whoever would offer the message again after a crash: a relay frame, a replay cursor."""

    async def settle(self, held: bool) -> None:
        """The message needs no more offering: it was shown, or is `held` in the spool."""


@dataclass(slots=True, eq=False)
class PendingMessage:
    text: str
    meta: dict[str, str]
    envelope: Envelope
    event_id: str | None
    key: str | None
    priority: Priority
    order: tuple[int, int]
    """When it was stored, and its sequence in the stream if that is known."""
    wakes: bool = True
    origins: list[Origin] = field(default_factory=list)
    row: int | None = None
    """Its place in the spool, once it is there."""


@dataclass(slots=True, eq=False)
class Batch:
    """What a route hands over in one piece. It must then be confirmed or given back."""

    text: str
    meta: dict[str, str]
    messages: Sequence[PendingMessage]
    """Those shown whole."""
    covered: Sequence[int] = ()
    """Spool rows that a digest or a cut card stands for."""
    _id: str = field(default="", init=False)

    @property
    def id(self) -> str:
        """Unguessable, so a route can take its appearance in a transcript as evidence."""
        self._id = self._id or token_hex(8)
        return self._id

    @property
    def wakes(self) -> bool:
        return bool(self.covered) or any(message.wakes for message in self.messages)


def priority_of(envelope: Envelope, subject: str) -> Priority:
    """Mail to the session or its role is direct; a topic's event is not, even when forwarded."""
    topic = envelope.get("topic") or subject
    if not subject.startswith(subjects.INBOXES) or not topic.startswith(
        (subjects.INBOXES, subjects.ROLES)
    ):
        return Priority.EVENTS
    return Priority.URGENT if envelope.get("urgency") in ("high", "blocking") else Priority.DIRECT


def fitting(messages: Sequence[PendingMessage], room: int) -> tuple[Sequence[PendingMessage], int]:
    """The leading messages that fit whole in `room` characters, and the room they leave."""
    for count, message in enumerate(messages):
        if len(message.text) > room:
            return messages[:count], room
        room -= len(message.text) + len(SEPARATOR)
    return messages, room


def cut(message: PendingMessage, room: int) -> str:
    """The start of a card that is too large, and where to find all of it."""
    size = len(message.text)
    pointer = f"…\n[Cut from {size} characters. envoy_read with item={message.row} has it all.]"
    return message.text[: max(room - len(pointer), 0)] + pointer
