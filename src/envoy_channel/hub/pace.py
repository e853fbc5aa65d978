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
    """An address that has tried too many wrong secrets may try no new one for a while.

    So members who share a proxy with a guesser keep working. A machine that repeats one stale
    token has guessed once.
    """

    def __init__(self) -> None:
        self._wrong = Pace(per_second=1 / 6, burst=20)
        self._tried: dict[tuple[str, str], bool] = {}
        """Whether each address and secret is counted as a wrong guess."""

    def may_try(self, address: str, secret_hash: str, now: float) -> bool:
        return (address, secret_hash) in self._tried or not self._wrong.delay(address, now)

    def note(self, address: str, secret_hash: str, now: float, *, wrong: bool) -> None:
        """A secret that turns out to be right after all is taken off the count."""
        was_wrong = self._tried.get((address, secret_hash), False)
        if wrong != was_wrong:
            self._wrong.spend(address, 1 if wrong else -1, now)
        _remember(self._tried, (address, secret_hash), wrong)


def _remember(latest: dict[Key, Value], key: Key, value: Value) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > _REMEMBERED:
        del latest[next(iter(latest))]
