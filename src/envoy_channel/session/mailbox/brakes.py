"""When mail stops waking the model. A brake delays or condenses, never drops. Times: seconds."""

import math
from dataclasses import dataclass
from enum import Enum


class Verdict(Enum):
    PASS = "pass"
    TRIP = "trip"
    """The budget ran out with this message: both sides are to be told."""
    HOLD = "hold"


@dataclass(slots=True)
class _Exchange:
    at: float
    rounds: int = 0
    sends: int = 0
    """How many messages this session had sent when the peer's last one came."""


class LoopBrake:
    """Stops agents from waking each other for ever, in a pair or round a longer chain.

    A round is a message from a peer after one of our own. Ours may have gone to anyone, since
    what A sends to B can come back through C.
    """

    ROUNDS = 25
    QUIET = 600.0

    def __init__(self) -> None:
        self._peers: dict[str, _Exchange] = {}
        self._sends = 0
        self._sent_at = -math.inf

    def sent(self, now: float) -> None:
        self._peers = {peer: e for peer, e in self._peers.items() if now - e.at < self.QUIET}
        self._sends += 1
        self._sent_at = now

    def received(self, peer: str, now: float) -> Verdict:
        if now - self._sent_at >= self.QUIET:
            return Verdict.PASS
        exchange = self._peers.get(peer)
        if exchange is None or now - exchange.at >= self.QUIET:
            exchange = self._peers[peer] = _Exchange(now)
        is_round = exchange.sends != self._sends
        exchange.sends = self._sends
        if exchange.rounds >= self.ROUNDS:
            if is_round:
                exchange.at = now
            return Verdict.HOLD
        exchange.rounds += is_round
        exchange.at = now
        return Verdict.TRIP if exchange.rounds == self.ROUNDS else Verdict.PASS

    def reset(self) -> None:
        self._peers.clear()
        self._sent_at = -math.inf


class FloodBrake:
    """Decides whether waiting topic events are shown one by one, as a digest, or not yet."""

    AT_ONCE = 20
    """More than this, waiting together, are a flood."""
    ALLOWANCE = 60
    REFILL = 5.0
    """Those shown whole draw on an allowance that regains one in this long."""
    CALM = 1.0
    """A flood's digest waits for a pause this long, so that it covers the whole flood."""
    SPACING = 30.0
    """But it waits no longer than this, and digests come no closer together."""

    def __init__(self) -> None:
        self._full_at = -math.inf
        self._newest = -math.inf
        self._digested = -math.inf
        self._oldest: float | None = None

    def arrived(self, now: float) -> None:
        self._newest = now
        if self._oldest is None:
            self._oldest = now

    def is_flood(self, waiting: int, now: float) -> bool:
        spent = max(self._full_at - now, 0) / self.REFILL
        return waiting > min(self.AT_ONCE, self.ALLOWANCE - spent)

    def due(self, waiting: int, now: float) -> float:
        """When the waiting messages may be shown; `now` or earlier means at once."""
        if not self.is_flood(waiting, now):
            return now
        patience = now if self._oldest is None else self._oldest + self.SPACING
        return max(min(self._newest + self.CALM, patience), self._digested + self.SPACING)

    def shown(self, count: int, now: float) -> None:
        self._full_at = max(self._full_at, now) + count * self.REFILL
        self._oldest = None

    def digested(self, now: float) -> None:
        self._digested = now
        self._oldest = None

    def is_at_rest(self, now: float) -> bool:
        """Whether a new brake would behave the same."""
        return now >= max(self._full_at, self._newest + self.SPACING, self._digested + self.SPACING)


class DirectFloodBrake(FloodBrake):
    """The same for one sender's direct mail. Each was written for this session, so it is looser."""

    AT_ONCE = 100
    ALLOWANCE = 120
