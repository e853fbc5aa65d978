"""A message on its way to the model, and the batches in which routes carry such messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from secrets import token_hex
from typing import NamedTuple, Protocol

from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.session.mailbox.states import MessageState

SEPARATOR = "\n\n"


class Priority(IntEnum):
    """Lower goes first. Messages of one priority keep the order in which they arrived."""

    URGENT = 0
    DIRECT = 1
    EVENTS = 2


class MessageOrigin(Protocol):
    """Whoever would offer the message again after a crash: a relay frame, a replay cursor."""

    async def settle(self, state: MessageState) -> None:
        """It needs no more offering. Unless it is delivered or withdrawn, it is in the spool."""


class Flow(NamedTuple):
    """Messages that are queued, and braked, together."""

    priority: Priority
    wakes: bool
    sender: str
    """Empty except for direct mail that wakes, where one sender's flood holds up no other."""


@dataclass(slots=True, eq=False)
class PendingMessage:
    """While it waits in the spool, its `text`, `meta` and `envelope` are left there."""

    text: str
    meta: dict[str, str]
    envelope: Envelope
    event_id: str | None
    key: str | None
    priority: Priority
    order: tuple[int, int]
    """When it was stored, and its sequence in the stream if that is known."""
    wakes: bool = True
    sender: str = ""
    origins: tuple[MessageOrigin, ...] = ()
    state: MessageState = MessageState.WAITING
    size: int = 0
    """The length of its text, wherever that is."""
    row: int | None = None
    """Its place in the spool, once it is there."""
    batch: "Batch | None" = None
    """The batch that took it last, which alone can settle it."""

    @property
    def is_direct(self) -> bool:
        return self.priority is not Priority.EVENTS

    @property
    def flow(self) -> Flow:
        return _flow(self.priority, self.wakes, self.sender)


@lru_cache(maxsize=64)
def _flow(priority: Priority, wakes: bool, sender: str) -> Flow:
    return Flow(priority, wakes, sender if wakes and priority is not Priority.EVENTS else "")


@dataclass(slots=True, eq=False)
class Batch:
    """What a route hands over in one piece. It must then be confirmed, given back or set aside."""

    text: str
    meta: dict[str, str]
    messages: Sequence[PendingMessage]
    """Those shown whole."""
    covered: Sequence[PendingMessage] = ()
    """Those that a digest or a cut card stands for."""
    was_asked_for: bool = False
    """It is a page of `envoy_read`."""
    _id: str = field(default="", init=False)

    @property
    def id(self) -> str:
        """Unguessable, so a route can take its appearance in a transcript as evidence."""
        self._id = self._id or token_hex(8)
        return self._id

    @property
    def wakes(self) -> bool:
        return any(message.wakes for message in (*self.messages, *self.covered))


def notice(card: str, now_ms: int, origins: tuple[MessageOrigin, ...] = ()) -> PendingMessage:
    """A message in which the plugin itself speaks."""
    meta = {"producer": "envoy"}
    return PendingMessage(card, meta, {}, None, None, Priority.DIRECT, (now_ms, 0), origins=origins)


def priority_of(envelope: Envelope, subject: str) -> Priority:
    """Mail to the session or its role is direct; a topic's event is not, even when forwarded."""
    came_on_inbox = subject.startswith(subjects.INBOXES)
    if not (came_on_inbox and is_personal(envelope.get("topic") or subject)):
        return Priority.EVENTS
    return Priority.URGENT if is_urgent(envelope) else Priority.DIRECT


def is_personal(topic: str) -> bool:
    """Whether it is a session's inbox or a role."""
    return topic.startswith((subjects.INBOXES, subjects.ROLES))


def is_urgent(envelope: Envelope) -> bool:
    return envelope.get("urgency") in ("high", "blocking")
