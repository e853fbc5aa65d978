"""The letters that wait for a route, in memory and in the spool, seen as one queue.

A spool that fails must not stop the mail that does not need it, so its errors end here. What it
refuses stays in memory, and what cannot be read from it is not counted until `tend` finds it again.
"""

import heapq
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from envoy_channel.delivery.digest import Flood
from envoy_channel.delivery.letters import Lane, Letter
from envoy_channel.errors import EnvoyError
from envoy_channel.session.spool import Kind, Spool, Standing
from envoy_channel.session.spool_file import SpoolError

log = logging.getLogger(__name__)

DIRECT = (Lane.URGENT, Lane.DIRECT)
EVENTS = (Lane.EVENTS,)


class Backlog:
    def __init__(self, on_held: Callable[[Sequence[Letter]], None], on_fault: Callable[[], None]):
        self.memory: deque[Letter] = deque()
        self.spool: Spool | None = None
        self.out: set[int] = set()
        """Spool rows that a route has in hand. The counts leave them out."""
        self.spooled = 0
        """How many wait in the spool."""
        self.aside = 0
        """How many are pending but no longer offered."""
        self.problem: str | None = None
        """How the spool last failed, until `tend` succeeds."""
        self._on_held, self._on_fault = on_held, on_fault
        self._tally: Counter[Kind] = Counter()
        self._unrecorded: deque[tuple[Sequence[int], Sequence[int]]] = deque()

    # What there is.

    def count(self, *, events: bool, waking: bool = False) -> int:
        return self._waiting(events=events, waking=waking) + sum(
            (letter.lane is Lane.EVENTS) == events and (letter.wakes or not waking)
            for letter in self.memory
        )

    def unread(self) -> int:
        """How many more `envoy_read` could show."""
        return len(self.memory) + self._tally.total()

    def holds(self, event_id: str | None) -> bool:
        """Whether the message is pending in the spool."""
        if self.spool and (self.spooled or self.aside or self.out or self.problem):
            with self._reading():
                return self.spool.holds(event_id)
        return False

    def item(self, row: int) -> Letter:
        with self._reading():
            if self.spool and (letter := self.spool.item(row)):
                return letter
            raise EnvoyError(f"there is no item {row}: it was read already, or has expired")
        raise EnvoyError(self.problem)

    def first(self, lanes: Sequence[Lane], limit: int, room: int) -> list[Letter]:
        """The letters of `lanes` that go next, of which only the first `room` characters' worth
        are sure to be in order. They stay here until `remove`d.
        """
        # Memory keeps the order of arrival, which is the stream's whatever the clocks did.
        fresh = [letter for lane in lanes for letter in self.memory if letter.lane is lane]
        held = []
        if self.spool and any(self._waiting(events=lane in EVENTS) for lane in lanes):
            with self._reading():
                if not (held := self.spool.waiting(lanes, self.out, room)):
                    raise SpoolError(f"{self.spool.file.path} was changed by another program")
        merged = heapq.merge(held, fresh, key=lambda letter: (letter.lane, letter.order))
        return list(islice(merged, limit))

    def passed_over(self, room: int) -> list[Letter]:
        """The next of those that are no longer offered, and that the model has not read."""
        if self.spool:
            with self._reading():
                return self.spool.unread(self.out, room)
        return []

    def flood(self) -> Flood | None:
        """Every waiting event, moved to the spool; None if that cannot be done."""
        if self.hold([x for x in self.memory if x.lane is Lane.EVENTS]) and self.spool:
            with self._reading():
                return self.spool.flood(self.out)
        return None

    # Changes.

    def hold(self, letters: Sequence[Letter]) -> bool:
        """Move letters from memory to the spool, which lets their source be told `done`."""
        if not letters:
            return True
        if self.spool is None:
            return False
        try:
            replaced = self.spool.put(letters)
        except SpoolError as error:
            self._fail(error)
            return False
        self.memory = deque(letter for letter in self.memory if letter.row is None)
        self._count(Counter(Kind(Standing.WAITING, x.lane in EVENTS, x.wakes) for x in letters))
        if replaced:
            self._recount()
        self._on_held(letters)
        return True

    def remove(self, letters: Sequence[Letter], rows: Iterable[int] = ()) -> None:
        taken = set(letters)
        self.memory = deque(letter for letter in self.memory if letter not in taken)
        self._lend({*rows, *rows_of(letters)})

    def restore(self, letters: Sequence[Letter], rows: Iterable[int]) -> None:
        self.memory.extendleft(letter for letter in reversed(letters) if letter.row is None)
        self._release({*rows, *rows_of(letters)})

    def reword(self, letter: Letter, text: str) -> None:
        letter.text = text
        if self.spool and letter.row is not None:
            with self._writing():
                self.spool.reword(letter)

    def set_aside(self, letters: Sequence[Letter], rows: Iterable[int]) -> bool:
        """Stop offering letters that are out. If that cannot be done, they stay out."""
        if self.spool and self.hold([letter for letter in letters if letter.row is None]):
            self._lend(aside := {*rows, *rows_of(letters)})
            with self._writing():
                self.spool.set_aside(list(aside))
                self._release(aside)
                return True
        return False

    def taken(self, *, read: Sequence[int], covered: Sequence[int]) -> None:
        """The rows stay out until the spool has recorded this, so that none is offered again."""
        self._lend({*read, *covered})
        self._unrecorded.append((read, covered))
        with self._writing():
            self._record_taken()

    def forget_rows(self) -> None:
        """The spool is another file now, where the same numbers may name other letters."""
        self.out.clear()
        self._unrecorded.clear()

    def salvage(self) -> bool:
        """Whether the spool was damaged, and is now a new file with what could be saved."""
        if self.spool and self.spool.file.damaged:
            with self._writing():
                self.spool.file.salvage()
                return True
        return False

    def tend(self) -> None:
        """Expire what is old, and take up again whatever a failure left undone."""
        self.problem = None
        if self.spool:
            with self._writing():
                self._record_taken()
                self.spool.expire()
            self._recount()

    # The counts follow each change, as counting a large spool every time would be quadratic.

    def _waiting(self, *, events: bool, waking: bool = False) -> int:
        quiet = 0 if waking else self._tally[Kind(Standing.WAITING, events, False)]
        return quiet + self._tally[Kind(Standing.WAITING, events, True)]

    def _record_taken(self) -> None:
        while self.spool and self._unrecorded:
            read, covered = self._unrecorded[0]
            self.spool.taken(read=read, covered=covered)
            self._unrecorded.popleft()
            self._release({*read, *covered})

    def _lend(self, rows: set[int]) -> None:
        if self.spool and (rows := rows - self.out):
            self.out |= rows
            with self._reading():
                self._tally -= self.spool.tally(rows)
                self._count()

    def _release(self, rows: set[int]) -> None:
        if self.spool and (rows := rows & self.out):
            self.out -= rows
            with self._reading():
                self._count(self.spool.tally(rows))

    def _recount(self) -> None:
        self._tally.clear()
        if self.spool:
            with self._reading():
                self._count(self.spool.tally(self.out, others=True))

    def _count(self, more: Counter[Kind] | None = None) -> None:
        self._tally.update(more)
        counts = self._tally.items()
        self.spooled = sum(n for kind, n in counts if kind.standing == Standing.WAITING)
        self.aside = sum(n for kind, n in counts if kind.standing == Standing.ASIDE)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except SpoolError as error:
            self._tally.clear()
            self._count()
            self._fail(error)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except SpoolError as error:
            self._fail(error)

    def _fail(self, error: SpoolError) -> None:
        log.warning("%s", error)
        self.problem = str(error)
        self._on_fault()


def rows_of(letters: Iterable[Letter]) -> list[int]:
    return [letter.row for letter in letters if letter.row is not None]
