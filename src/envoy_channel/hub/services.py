"""What the hub offers the packages that extend it: `asks`, `history`, `page` and `webhooks`.

`http/server.py` runs their background work and collects their routes. The hub adds no check to
those: each one asks `Services.caller` or checks a signature. A `Refusal` that escapes a route is
answered in the listener's error format.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from starlette.requests import HTTPConnection, Request

from envoy_channel.protocol.envelope import Envelope
from envoy_channel.protocol.records import (
    Cancelled,
    Origin,
    Resolved,
    SendRequest,
    Sent,
    SessionRow,
)


@dataclass(frozen=True)
class Principal:
    """Who calls. It comes from the credential, and no field of a request can change it."""

    kind: Literal["agent", "person", "service"]
    member: str = ""
    """Whose agent or person it is on a team. Empty on a hub with one person."""
    machine: str = ""
    """Which of that member's machines has the credential."""
    name: str = ""
    """What a person who is no member is called in the record."""

    def acts_for(self, member: str) -> bool:
        """Whether it may see and use what is that member's. Without members, it may use all."""
        return not self.member or self.member == member


SERVICE = Principal("service")
"""The hub itself, its webhooks and its asks."""

Identify = Callable[[Request], Awaitable[Principal]]
"""Says who calls, or raises a `Refusal`."""


@dataclass(frozen=True, kw_only=True)
class Site:
    """Where this hub runs."""

    url: str
    """The address people reach it at, with no slash at the end."""
    data_dir: str
    """A private folder that outlives the process; empty on a hub that serves no asks."""
    local: bool
    """Whether this is one person's own hub, on their desktop."""
    serves_asks: bool
    """In a team only one hub does."""
    env: Mapping[str, str] = field(repr=False)


class Stored(NamedTuple):
    seq: int
    duplicate: bool
    """The stream already had this event on this topic, and kept that copy only."""


class Follow(NamedTuple):
    session_id: str
    topic: str
    folder: str
    member: str
    running: bool
    """Going by its heartbeat, so also for some minutes after it was killed."""


class BucketEntry(NamedTuple):
    value: bytes
    revision: int


class Bucket(Protocol):
    """Small values that every hub of a team sees. Each lasts seven days from its last write.

    A key is any text of at most 512 bytes. Every call raises `Refusal` while the bus is down.
    """

    async def get(self, key: str) -> BucketEntry | None: ...

    async def put(self, key: str, value: bytes, *, revision: int | None = None) -> bool:
        """With `revision`, write only if the key is still at it (0: absent); say whether it was."""

    async def delete(self, key: str, *, revision: int | None = None) -> bool:
        """With `revision`, as for `put`: of several hubs that try, one is told True."""

    async def keys(self) -> list[str]: ...

    async def used_keys(self) -> list[str]:
        """Deleted ones too, which takes one request and not one for each."""


class Services(Protocol):
    @property
    def site(self) -> Site: ...

    def caller(self, request: HTTPConnection) -> Principal:
        """Whose bearer token the request carries. Raises `Refusal` for a wrong or missing one."""

    def is_revoked(self, principal: Principal) -> bool:
        """Whether the machine of a caller who was once accepted has been cut off since."""

    def bucket(self, name: str) -> Bucket:
        """The keys under `name`, a lower-case word."""

    async def publish(self, envelope: Envelope) -> Stored:
        """As `SERVICE`, store a complete envelope on its `topic`: an inbox, a role or any other.

        Repeating a call is safe for 72 hours: a copy with the same topic and the same
        `dedupe_key` (if that names its event, else the same `event_id`) is dropped. An inbox need
        not be known yet. Raises `Refusal`: 400 bad topic, 413 too large, 503 or 504 try
        again. Mail for a role with no holder waits for the next.
        """

    async def send(self, principal: Principal, message: SendRequest) -> list[Sent]:
        """`POST /v1/messages/send`, with one answer for each recipient.

        What comes from outside goes through `http.body.checked` first.
        """

    async def cancel(self, principal: Principal, event_id: str, origin: Origin) -> Cancelled:
        """`POST /v1/messages/<event_id>/cancel`."""

    async def mark_read(self, principal: Principal, event_ids: list[str]) -> None:
        """A person has read these messages to `person`."""

    async def resolve(self, principal: Principal, address: str, origin: Origin) -> Resolved:
        """Where an address leads, written by this sender."""

    async def sessions(self, *, stopped: bool = False) -> list[SessionRow]:
        """The rows of `GET /v1/sessions`, which are the same for every caller."""

    async def session(self, session_id: str) -> SessionRow | None:
        """That one's row, running or stopped. None for an id that `/clear` has replaced."""

    def follows(self, prefix: str) -> list[Follow]:
        """Every followed topic that starts so, those of stopped sessions too. From memory."""

    def line(self, session_id: str) -> list[str]:
        """The session that gets this one's mail after `/clear`, then all that it inherits from.

        Answered from memory, so it works while the bus is down.
        """

    def inboxes(self, session_id: str) -> list[str]:
        """`line`, and the inbox of the name that the session has."""

    def member_of(self, inbox: str) -> str:
        """Whose session, name or person it is; empty if it is nobody's. From memory."""

    def address_of(self, inbox: str) -> str:
        """What the inbox's own member would write to reach it. From memory."""

    async def wait_for_change(self, seen: int) -> int:
        """Wait until sessions, mail or receipts have changed since `seen`; return the next `seen`.

        Start with 0, which returns at once. Changes can come thousands a second, so pause between
        calls. A killed session announces nothing: while someone watches, also call `sessions`
        every few seconds.
        """

    def announce_change(self) -> None:
        """Wake this hub's callers of `wait_for_change`, as after a new ask."""
