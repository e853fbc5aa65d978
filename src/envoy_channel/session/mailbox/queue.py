"""The messages in a mailbox, each with its state, and the spool that keeps some of them."""

import bisect
import heapq
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from operator import attrgetter

from envoy_channel.cards import notices
from envoy_channel.cards.digest import Flood
from envoy_channel.session.mailbox.messages import Flow, PendingMessage, notice
from envoy_channel.session.mailbox.spool import Outcomes, Spool
from envoy_channel.session.mailbox.spool_file import SpoolError
from envoy_channel.session.mailbox.states import PENDING, TRANSITIONS, MessageState, MessageStep
from envoy_channel.util.clock import now_ms

log = logging.getLogger(__name__)

_by_order = attrgetter("order")
_by_priority = attrgetter("priority", "order")
_IN_A_BATCH = (MessageState.OUT, MessageState.READING)
_COUNTED = (*PENDING, MessageState.READING)


class MessageQueue:
    """Owns the state of every message: `advance` is the only way to change one.

    It knows each pending message, though the text of most may be in the spool. Cut ones can be
    far more, and are only in the spool until somebody asks for them.

    A spool that fails must not stop the mail that does not need it, so its errors end here. What
    it refuses stays in memory, and what cannot be read from it is not counted until `maintain`.
    """

    def __init__(self) -> None:
        self.flows: dict[Flow, deque[PendingMessage]] = {}
        """Those that are waiting, oldest first. No flow is empty."""
        self.counts = dict.fromkeys(_COUNTED, 0)
        self.held = 0
        """How many of the pending ones are in the spool."""
        self.in_memory: dict[PendingMessage, None] = {}
        """Those that are waiting, and not in the spool."""
        self.characters_in_memory = 0
        self.problem: str | None = None
        """How the spool last failed, until `maintain` succeeds."""
        self.losses = 0
        """How often the spool has turned out to lack something that was put in it."""
        self.events_from = 0
        """The sequence of the first pending topic event in the spool, or an earlier one; else 0."""
        self.lost_from = 0
        """What `events_from` was when the spool last lost something while it held events."""
        self._held_events = 0
        self._spool: Spool | None = None
        self._by_row: dict[int, PendingMessage] = {}
        self._aside: dict[PendingMessage, None] = {}
        self._unsaved: dict[PendingMessage, None] = {}
        """Those whose state the spool has yet to record."""
        self._newly_held: list[PendingMessage] = []
        self._unreadable = False
        self._newest = (0, 0)

    # What there is.

    @property
    def pending(self) -> int:
        return sum(self.counts[state] for state in PENDING)

    def first(
        self, flows: Iterable[Flow], most: int, *, by_priority: bool = True
    ) -> list[PendingMessage]:
        """The waiting messages of `flows` that go next."""
        queues = [self.flows[flow] for flow in flows if flow in self.flows]
        if len(queues) == 1:
            return list(islice(queues[0], most))
        merged = heapq.merge(*queues, key=_by_priority if by_priority else _by_order)
        return list(islice(merged, most))

    def passed_over(self, room: int, most: int) -> list[PendingMessage]:
        """The next of those that are no longer offered, and that the model has not read."""
        aside = sorted(self._aside, key=_by_priority)
        cut = []
        if self._spool:
            with self._reading():
                cut = self._spool.cut(self._by_row, room, most)
        return sorted([*aside, *cut], key=lambda message: message.size > room)[:most]

    def at(self, row: int) -> PendingMessage | None:
        found = self._by_row.get(row)
        if found is None and self._spool:
            with self._reading():
                found = self._spool.at(row)
        return found if found and found.state in TRANSITIONS else None

    def find(self, event_id: str) -> PendingMessage | None:
        """The message in the spool that has this id."""
        if self._spool and self._spool.file.exists:
            with self._reading():
                if (found := self._spool.find(event_id)) and found.row:
                    return self._by_row.get(found.row, found)
        return None

    def has_outcome(self, event_id: str) -> bool:
        """Whether it has left the spool, and the hub has yet to be told."""
        if self._spool and self._spool.file.exists:
            with self._reading():
                return self._spool.has_outcome(event_id)
        return False

    def count_cut(self) -> tuple[int, int]:
        if self._spool:
            with self._reading():
                return self._spool.count_cut()
        return 0, 0

    def direct_ids(self) -> list[str]:
        if self._spool:
            with self._reading():
                return self._spool.direct_ids()
        return []

    def outcomes(self) -> Outcomes:
        if self._spool:
            with self._reading():
                return self._spool.outcomes()
        return {}

    def summarise(self, messages: Sequence[PendingMessage]) -> Flood | None:
        """Move them to the spool for a digest. None if that cannot be done."""
        if self.hold(messages) and self._spool:
            with self._reading():
                return self._spool.summarise(messages)
        return None

    def load(self, message: PendingMessage) -> bool:
        """Fetch its text from the spool if need be. False if it cannot be shown just now."""
        if message.text or message.row is None:
            return True
        if self._spool and not self._unreadable:
            with self._reading():
                if self._spool.load(message):
                    return True
                self._lose(message)
        return False

    # Changes.

    def add(self, message: PendingMessage) -> None:
        # A clock that is set back must not put it ahead of what came before.
        # A sequence in the stream stays true: by that, the hub resends what the spool loses.
        at, last_seq = self._newest
        seq = message.order[1]
        if message.order <= self._newest:
            message.order = (at + 1, seq) if seq else (at, last_seq + 1)
        self._newest = message.order
        message.size = len(message.text)
        self._enter(message)

    def advance(self, messages: Iterable[PendingMessage], step: MessageStep) -> None:
        """Move each on by the table, and record that in the spool for those that are there."""
        for message in messages:
            following = TRANSITIONS[message.state][step]
            self._leave(message)
            message.state = following
            self._enter(message)
            if message.row is not None and following not in _IN_A_BATCH:
                self._unsaved[message] = None
        self._save()

    def hold(self, messages: Iterable[PendingMessage]) -> bool:
        """Put in the spool those that are not there yet. False if that cannot be done."""
        fresh = [message for message in messages if message.row is None]
        if not fresh:
            return True
        if self._spool:
            with self._writing():
                rows = self._spool.put(fresh)
                for message, row in zip(fresh, rows, strict=True):
                    self._leave_memory(message)
                    message.row = row
                    self._by_row[row] = message
                    self._count_held(message, 1)
                    _unload(message)
                self._newly_held += fresh
                return True
        return False

    def take_newly_held(self) -> list[PendingMessage]:
        """Those that went into the spool since the last call. Their origins can now be told."""
        held = self._newly_held
        self._newly_held = []
        return held

    def forget_outcomes(self, told: Outcomes) -> bool:
        if self._spool:
            with self._writing():
                self._spool.forget_outcomes(told)
                return True
        return False

    def open(self, spool: Spool, *, same_file: bool) -> None:
        """`same_file`: the last spool was moved to this one, so its rows keep their meaning."""
        if not same_file:
            self.forget_rows()
        self._spool = spool

    def skip_unreadable(self) -> None:
        """After a read has failed, stop offering what is in the spool. `maintain` finds it."""
        if not self._unreadable:
            return
        for message in list(self._by_row.values()):
            if message.state is MessageState.WAITING and message not in self._unsaved:
                self._forget(message)

    def forget_rows(self) -> None:
        """The spool is another file now, where the same numbers may name other messages."""
        for message in list(self._by_row.values()):
            self._forget(message)

    def maintain(self) -> None:
        """Expire what is old, and take up again whatever a failure left undone."""
        self.problem = None
        self._unreadable = False
        if self._spool is None:
            return
        with self._writing():
            if self._spool.file.damaged:
                self._spool.file.salvage()
                self._count_loss()
                self.forget_rows()
                self.add(notice(notices.spool_damaged(), now_ms()))
        self._save()
        with self._reading():
            for message in self._spool.pending():
                if message.row not in self._by_row:
                    self._enter(message)
        with self._writing():
            in_use = {row for row, x in self._by_row.items() if x.state in _IN_A_BATCH}
            expired = (self._by_row.get(row) for row in self._spool.expire(in_use))
            self.advance([x for x in expired if x and x.state in TRANSITIONS], MessageStep.EXPIRE)

    # Each index follows from a message's state and row, and changes only here.

    def _enter(self, message: PendingMessage) -> None:
        if message.row is not None:
            self._by_row[message.row] = message
            if message.state in PENDING:
                self._count_held(message, 1)
        if message.state in _COUNTED:
            self.counts[message.state] += 1
        if message.state is MessageState.WAITING:
            _insert(self.flows.setdefault(message.flow, deque()), message)
            if message.row is None:
                self.in_memory[message] = None
                self.characters_in_memory += message.size
        elif message.state is MessageState.ASIDE:
            self._aside[message] = None

    def _leave(self, message: PendingMessage) -> None:
        if message.state in _COUNTED:
            self.counts[message.state] -= 1
        if message.row is not None and message.state in PENDING:
            self._count_held(message, -1)
        if message.state is MessageState.WAITING:
            flow = message.flow
            waiting = self.flows[flow]
            waiting.remove(message)
            if not waiting:
                del self.flows[flow]
            self._leave_memory(message)
        elif message.state is MessageState.ASIDE:
            del self._aside[message]

    def _count_held(self, message: PendingMessage, change: int) -> None:
        self.held += change
        seq = message.order[1]
        if seq and not message.is_direct:
            self._held_events += change
            self.events_from = min(self.events_from or seq, seq) if self._held_events else 0

    def _count_loss(self) -> None:
        self.losses += 1
        self.lost_from = self.events_from or self.lost_from

    def _leave_memory(self, message: PendingMessage) -> None:
        if message in self.in_memory:
            del self.in_memory[message]
            self.characters_in_memory -= message.size

    def _save(self) -> None:
        if self._unsaved and self._spool:
            with self._writing():
                self._spool.save_states(self._unsaved)
                for message in self._unsaved:
                    if message.row and message.state not in (*PENDING, *_IN_A_BATCH):
                        del self._by_row[message.row]
                self._unsaved.clear()

    def _forget(self, message: PendingMessage) -> None:
        """Stop counting one that is in the spool. No batch can settle it any more."""
        if message.row and self._by_row.pop(message.row, None):
            self._leave(message)
        self._unsaved.pop(message, None)
        message.batch = None

    def _lose(self, message: PendingMessage) -> None:
        """It gets no outcome, so our hub still counts it as held, and sends it again."""
        if MessageStep.LOSE in TRANSITIONS[message.state]:
            self._count_loss()
            self.advance([message], MessageStep.LOSE)
            if message.envelope:
                self.add(notice(notices.not_shown(message.envelope, "damaged on disk"), now_ms()))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except SpoolError as error:
            self._unreadable = True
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


def _insert(queue: deque[PendingMessage], message: PendingMessage) -> None:
    if not queue or queue[-1].order <= message.order:
        queue.append(message)
    elif message.order < queue[0].order:
        queue.appendleft(message)
    else:
        bisect.insort(queue, message, key=_by_order)


def _unload(message: PendingMessage) -> None:
    message.text = ""
    message.meta = {}
    message.envelope = {}
