"""What a session keeps through a change of id, and lends to each id's connection."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from envoy_channel.protocol.envelope import Envelope
from envoy_channel.session.hub_client import HubClient
from envoy_channel.session.mailbox.mailbox import Mailbox
from envoy_channel.session.profile import Profile
from envoy_channel.session.promises import Promises
from envoy_channel.session.roles import HeldRole

RECENT = 50

Withdraw = Callable[[str], Literal["withdrawn", "stopped"] | None]
"""Asked first when a sender cancels the message with this id. None leaves it to the mailbox."""


@dataclass(frozen=True)
class SessionParts:
    profile: Profile
    link: HubClient
    mailbox: Mailbox
    roles: HeldRole
    withdraw: Withdraw | None
    promises: Promises = field(default_factory=Promises)
    recent: deque[Envelope] = field(default_factory=lambda: deque(maxlen=RECENT))
    """The envelopes of the latest arrivals, newest first."""
    left: deque[str] = field(default_factory=deque)
    """Earlier ids that the hub has still to be told are gone."""
