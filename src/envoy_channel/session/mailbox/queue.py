"""The messages that wait for a route, in memory and in the spool, seen as one queue.

A spool that fails must not stop the mail that does not need it, so its errors end here. What it
refuses stays in memory, and what cannot be read from it is not counted until `tend` finds it again.
"""

import heapq
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from envoy_channel.cards.digest import Flood
from envoy_channel.session.mailbox.messages import PendingMessage, Priority
from envoy_channel.session.mailbox.spool import Spool, SpoolReason, SpoolState
from envoy_channel.session.mailbox.spool_file import SpoolError
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)

DIRECT = (Priority.URGENT, Priority.DIRECT)
EVENTS = (Priority.EVENTS,)


class MessageQueue:
    def __init__(
        self, on_held: Callable[[Sequence[PendingMessage]], None], on_fault: Callable[[], None]
    ):
        self.memory: deque[PendingMessage] = deque()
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
        self._tally: Counter[SpoolReason] = Counter()
        self._unrecorded: deque[tuple[Sequence[int], Sequence[int]]] = deque()

    # What there is.

    def count(self, *, events: bool, waking: bool = False) -> int:
        return self._waiting(events=events, waking=waking) + sum(
            (message.priority is Priority.EVENTS) == events and (message.wakes or not waking)
            for message in self.memory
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

    def item(self, row: int) -> PendingMessage:
        with self._reading():
            if self.spool and (message := self.spool.item(row)):
                return message
            raise EnvoyError(f"there is no item {row}: it was read already, or has expired")
        raise EnvoyError(self.problem)

    def first(self, priorities: Sequence[Priority], limit: int, room: int) -> list[PendingMessage]:
        """The messages of `lanes` that go next, of which only the first `room` characters' worth
        are sure to be in order. They stay here until `remove`d.
        """
        # Memory keeps the order of arrival, which is the stream's whatever the clocks did.
        fresh = [
            message
            for priority in priorities
            for message in self.memory
            if message.priority is priority
        ]
        held = []
        if self.spool and any(self._waiting(events=priority in EVENTS) for priority in priorities):
            with self._reading():
                if not (held := self.spool.waiting(priorities, self.out, room)):
                    raise SpoolError(f"{self.spool.file.path} was changed by another program")
        merged = heapq.merge(held, fresh, key=lambda message: (message.priority, message.order))
        return list(islice(merged, limit))

    def passed_over(self, room: int) -> list[PendingMessage]:
        """The next of those that are no longer offered, and that the model has not read."""
        if self.spool:
            with self._reading():
                return self.spool.unread(self.out, room)
        return []

    def flood(self) -> Flood | None:
        """Every waiting event, moved to the spool; None if that cannot be done."""
        if self.hold([x for x in self.memory if x.priority is Priority.EVENTS]) and self.spool:
            with self._reading():
                return self.spool.flood(self.out)
        return None

    # Changes.

    def hold(self, messages: Sequence[PendingMessage]) -> bool:
        """Move messages from memory to the spool, which lets their source be told `done`."""
        if not messages:
            return True
        if self.spool is None:
            return False
        try:
            replaced = self.spool.put(messages)
        except SpoolError as error:
            self._fail(error)
            return False
        self.memory = deque(message for message in self.memory if message.row is None)
        self._count(
            Counter(
                SpoolReason(SpoolState.WAITING, x.priority in EVENTS, x.wakes) for x in messages
            )
        )
        if replaced:
            self._recount()
        self._on_held(messages)
        return True

    def remove(self, messages: Sequence[PendingMessage], rows: Iterable[int] = ()) -> None:
        taken = set(messages)
        self.memory = deque(message for message in self.memory if message not in taken)
        self._lend({*rows, *rows_of(messages)})

    def restore(self, messages: Sequence[PendingMessage], rows: Iterable[int]) -> None:
        self.memory.extendleft(message for message in reversed(messages) if message.row is None)
        self._release({*rows, *rows_of(messages)})

    def reword(self, message: PendingMessage, text: str) -> None:
        message.text = text
        if self.spool and message.row is not None:
            with self._writing():
                self.spool.reword(message)

    def set_aside(self, messages: Sequence[PendingMessage], rows: Iterable[int]) -> bool:
        """Stop offering messages that are out. If that cannot be done, they stay out."""
        if self.spool and self.hold([message for message in messages if message.row is None]):
            self._lend(aside := {*rows, *rows_of(messages)})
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
        """The spool is another file now, where the same numbers may name other messages."""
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
        quiet = 0 if waking else self._tally[SpoolReason(SpoolState.WAITING, events, False)]
        return quiet + self._tally[SpoolReason(SpoolState.WAITING, events, True)]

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

    def _count(self, more: Counter[SpoolReason] | None = None) -> None:
        self._tally.update(more)
        counts = self._tally.items()
        self.spooled = sum(n for kind, n in counts if kind.standing == SpoolState.WAITING)
        self.aside = sum(n for kind, n in counts if kind.standing == SpoolState.ASIDE)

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


def rows_of(messages: Iterable[PendingMessage]) -> list[int]:
    return [message.row for message in messages if message.row is not None]
