"""Rate limits that keep one member, or one guesser, from using the hub up. No I/O and no clock."""

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

_REMEMBERED = 50_000


class Pace:
    """So much a second for each key, after a burst."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst_seconds = burst / per_second
        self._paid_until: dict[str, float] = {}

    def delay(self, key: str, now: float) -> float:
        """For how many seconds `key` has run ahead of its allowance."""
        return max(0, self._paid_until.get(key, now) - now - self._burst_seconds)

    def spend(self, key: str, amount: float, now: float) -> None:
        paid_until = max(self._paid_until.get(key, now), now) + amount / self._per_second
        _remember(self._paid_until, key, paid_until)


class Guesses:
    """An address that has tried too many wrong secrets may try only those that it got right before.

    So members who share a proxy with a guesser keep working. A machine that repeats one stale
    token has guessed once.
    """

    def __init__(self) -> None:
        self._wrong = Pace(per_second=1 / 6, burst=20)
        self._tried: dict[tuple[str, str], bool] = {}

    def may_try(self, address: str, secret_hash: str, now: float) -> bool:
        return (address, secret_hash) in self._tried or not self._wrong.delay(address, now)

    def is_new(self, address: str, secret_hash: str) -> bool:
        return (address, secret_hash) not in self._tried

    def note(self, address: str, secret_hash: str, now: float, *, right: bool) -> None:
        if not right and self.is_new(address, secret_hash):
            self._wrong.spend(address, 1, now)
        _remember(self._tried, (address, secret_hash), right)


def _remember(latest: dict[Key, Value], key: Key, value: Value) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > _REMEMBERED:
        del latest[next(iter(latest))]
