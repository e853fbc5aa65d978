"""The letters that wait for a route, in memory and in the spool, seen as one queue."""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import islice

from envoy_channel.delivery.letters import Lane, Letter
from envoy_channel.errors import EnvoyError
from envoy_channel.session.spool import Spool, Standing

DIRECT = (Lane.URGENT, Lane.DIRECT)
EVENTS = (Lane.EVENTS,)


class Backlog:
    def __init__(self) -> None:
        self.memory: deque[Letter] = deque()
        self.spool: Spool | None = None
        self.out: set[int] = set()
        """Spool rows that a route has in hand."""
        self.aside = 0
        """How many are pending but no longer offered."""
        self._spooled: Counter[tuple[bool, bool]] = Counter()

    def use(self, spool: Spool | None) -> None:
        self.spool = spool
        self.recount()

    def recount(self) -> None:
        """Call after each change to the spool or to `out`."""
        self._spooled = Counter(self.spool.counts(self.out) if self.spool else {})
        self.aside = self.spool.count(Standing.ASIDE, self.out) if self.spool else 0

    @property
    def spooled(self) -> int:
        return self._spooled.total()

    def count(self, *, events: bool, waking: bool = False) -> int:
        held = self._spooled[events, True] + (0 if waking else self._spooled[events, False])
        return held + sum(
            (letter.lane is Lane.EVENTS) == events and (letter.wakes or not waking)
            for letter in self.memory
        )

    def unread(self) -> int:
        """How many more `envoy_read` could show."""
        covered = self.spool.count(Standing.COVERED, self.out) if self.spool else 0
        return len(self.memory) + self.spooled + self.aside + covered

    def item(self, row: int) -> Letter:
        if self.spool and (letter := self.spool.item(row)):
            return letter
        raise EnvoyError(f"there is no item {row}: it was read already, or has expired")

    def first(self, lanes: Sequence[Lane], limit: int) -> list[Letter]:
        """The letters of `lanes` that go next. They stay here until `remove`d."""
        # Memory keeps the order of arrival, which is the stream's whatever the clocks did.
        fresh = [letter for lane in lanes for letter in self.memory if letter.lane is lane]
        held = self.spool.pending(lanes, self.out, limit) if self.spool and self.spooled else []
        merged = heapq.merge(held, fresh, key=lambda letter: (letter.lane, letter.order))
        return list(islice(merged, limit))

    def remove(self, letters: Sequence[Letter], rows: Iterable[int] = ()) -> None:
        taken = set(letters)
        self.memory = deque(letter for letter in self.memory if letter not in taken)
        if held := [*rows, *(letter.row for letter in letters if letter.row is not None)]:
            self.out.update(held)
            self.recount()

    def restore(self, letters: Sequence[Letter], rows: Iterable[int]) -> None:
        self.memory.extendleft(letter for letter in reversed(letters) if letter.row is None)
        self.release([*rows, *(letter.row for letter in letters if letter.row is not None)])

    def set_aside(self, rows: Sequence[int]) -> None:
        if self.spool:
            self.spool.set_aside(rows)
            self.release(rows)

    def release(self, rows: Sequence[int]) -> None:
        if rows:
            self.out.difference_update(rows)
            self.recount()
