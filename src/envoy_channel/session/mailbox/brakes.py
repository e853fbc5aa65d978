"""When mail stops waking the model. A brake delays or condenses, never drops. Times: seconds."""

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
    answered: bool = False


class LoopBrake:
    """Stops two agents from waking each other for ever. A round is a message after our own."""

    ROUNDS = 25
    QUIET = 600.0

    def __init__(self) -> None:
        self._peers: dict[str, _Exchange] = {}

    def sent(self, peer: str, now: float) -> None:
        self._peers = {p: e for p, e in self._peers.items() if now - e.at < self.QUIET}
        exchange = self._peers.setdefault(peer, _Exchange(now))
        exchange.at, exchange.answered = now, True

    def received(self, peer: str, now: float) -> Verdict:
        exchange = self._peers.get(peer)
        if exchange is None or now - exchange.at >= self.QUIET:
            return Verdict.PASS
        if exchange.rounds >= self.ROUNDS:
            return Verdict.HOLD
        exchange.rounds += exchange.answered
        exchange.at, exchange.answered = now, False
        return Verdict.TRIP if exchange.rounds == self.ROUNDS else Verdict.PASS

    def reset(self) -> None:
        self._peers.clear()


class FloodBrake:
    """Decides whether waiting topic events are shown one by one, as a digest, or not yet."""

    AT_ONCE = 20
    """More events than this, waiting together, are a flood."""
    ALLOWANCE = 60
    REFILL = 5.0
    """Events shown whole draw on an allowance that regains one in this long."""
    CALM = 1.0
    """A flood's digest waits for a pause this long, so that it covers the whole flood."""
    SPACING = 30.0
    """But it waits no longer than this, and digests come no closer together."""

    def __init__(self) -> None:
        self._full_at = self._newest = self._digested = float("-inf")
        self._oldest: float | None = None

    def arrived(self, now: float) -> None:
        self._newest = now
        if self._oldest is None:
            self._oldest = now

    def is_flood(self, waiting: int, now: float) -> bool:
        spent = max(self._full_at - now, 0) / self.REFILL
        return waiting > min(self.AT_ONCE, self.ALLOWANCE - spent)

    def due(self, waiting: int, now: float) -> float:
        """When the waiting events may be shown; `now` or earlier means at once."""
        if not self.is_flood(waiting, now):
            return now
        patience = now if self._oldest is None else self._oldest + self.SPACING
        return max(min(self._newest + self.CALM, patience), self._digested + self.SPACING)

    def shown(self, count: int, now: float) -> None:
        self._full_at = max(self._full_at, now) + count * self.REFILL
        self._oldest = None

    def digested(self, now: float) -> None:
        self._digested, self._oldest = now, None
