"""The one write queue. Messages come in from any source; routes take them and say what happened.

Choosing a message (`take`), handing it over (the route) and settling it (`confirm`, `give_back`)
are separate steps, so a route may confirm late, and batches may settle in any order. Messages of
one subject and urgency are taken in the order they were stored. A route keeps that order by not
taking more while a batch that it may give back is still out.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import NoReturn

from envoy_channel.cards import notices
from envoy_channel.session.clock import wait_at_most
from envoy_channel.session.mailbox import packing
from envoy_channel.session.mailbox.brakes import FloodBrake, LoopBrake
from envoy_channel.session.mailbox.messages import (
    SEPARATOR,
    Batch,
    Origin,
    PendingMessage,
    Priority,
    fitting,
)
from envoy_channel.session.mailbox.queue import MessageQueue, rows_of
from envoy_channel.session.mailbox.settlement import Settlement
from envoy_channel.session.mailbox.spool import Spool
from envoy_channel.session.state.store import StateStore
from envoy_channel.util.clock import now_ms

OVERFLOW_MESSAGES = 256
OVERFLOW_CHARACTERS = 8_000_000
"""Past either, waiting messages move to the spool, so they never fill the relay's window."""
UNPACED_FACTOR = 8
"""Without brakes the limits are this much higher. They then only bound what is heard live while
the route is blocked, which no window does."""
OVERTAKEN = 5000
"""A message passed by this many is spooled too: a relay that restarts at it would repeat more than
the ledger remembers."""
RETRY_SECONDS = 2.0
EXPIRY_SECONDS = 3600.0


class Mailbox:
    def __init__(self, *, paced: bool) -> None:
        self.paced = paced
        """With brakes. Without, each message wakes and is taken whole, in the order it came."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when what can be taken may have changed."""
        self.on_read: Callable[[Batch], Awaitable[None]] = self.confirm
        """Settles what `envoy_read` returns. A host that can see evidence replaces it."""
        self.on_spool_change: Callable[[], None] = lambda: None
        self.loops = LoopBrake()
        self._changed, self._chores = asyncio.Event(), asyncio.Event()
        self.backlog = MessageQueue(self._held, self._spool_failed)
        self.settlement = Settlement()
        self._floods = FloodBrake()
        self._out: set[Batch] = set()
        self._aside: deque[Batch] = deque(maxlen=16)
        self._stuck_until = 0.0
        self._tend_at = monotonic() + EXPIRY_SECONDS
        self._overtaken = 0

    # For routes.

    @property
    def has_mail(self) -> bool:
        """Whether `take` would give something now, quiet mail included."""
        return self._due(waking=False) == 0

    @property
    def has_waking_mail(self) -> bool:
        """Whether something not yet handed over deserves to wake the model now."""
        return self._due(waking=True) == 0

    @property
    def pending(self) -> int:
        """Everything that has arrived and is not confirmed."""
        out = sum(len(batch.messages) + len(batch.covered) for batch in self._out)
        return len(self.backlog.memory) + self.backlog.spooled + self.backlog.aside + out

    async def wait_for_waking_mail(self) -> None:
        while (delay := self._due(waking=True)) != 0:
            self._changed.clear()
            await wait_at_most(self._changed, delay)

    def take(self, room: int) -> Batch | None:
        """All that fits in `room` characters: direct mail, then topic events or their digest."""
        batch = self._hand_over(packing.for_wake(self.backlog, room, self._floods, monotonic()))
        if batch is None and self.has_mail:  # All that is left needs a spool, and there is none.
            self._stuck_until = monotonic() + 5 * RETRY_SECONDS
            self._chores.set()
        return batch

    def take_each(self, limit: int) -> list[Batch]:
        """The oldest messages, whole, a batch each."""
        messages: Sequence[PendingMessage]
        if self.backlog.spooled:
            messages = self.backlog.first(list(Priority), limit, OVERFLOW_CHARACTERS)
            messages = fitting(messages, OVERFLOW_CHARACTERS)[0] or messages[:1]
            self.backlog.remove(messages)
        else:
            memory = self.backlog.memory
            messages = [memory.popleft() for _ in range(min(limit, len(memory)))]
        batches = [Batch(x.text, x.meta, (x,)) for x in messages]
        self._out.update(batches)
        self.settlement.handed(messages)
        return batches

    def take_one(self) -> Batch | None:
        return next(iter(self.take_each(1)), None)

    async def confirm(self, *batches: Batch) -> None:
        """The model has them. They enter the ledger, and only then is their source told."""
        ours = [batch for batch in batches if batch in self._out or batch in self._aside]
        self._out.difference_update(ours)
        messages = [message for batch in ours for message in batch.messages]
        if self.backlog.out or self._aside:
            read, covered = rows_of(messages), [row for batch in ours for row in batch.covered]
            if read or covered:
                self.backlog.taken(read=read, covered=covered)
                self.on_spool_change()
        self.settlement.add([message for message in messages if message.row is None])
        self._overtaken += len(messages)
        if not await self.settlement.flush() or (self.paced and self._overtaken > OVERTAKEN):
            self._chores.set()

    def give_back(self, batch: Batch) -> None:
        """It was not taken, and goes first again. Of several, give back the newest first."""
        if batch in self._out:
            self._out.remove(batch)
            self.backlog.restore(batch.messages, batch.covered)
            self._announce()

    def give_up(self, batch: Batch, why: str) -> None:
        """Give it back with each card replaced by a notice that it could not be shown."""
        if batch in self._out:
            for message in batch.messages:
                self.backlog.reword(message, notices.not_shown(message.envelope, why))
        self.give_back(batch)

    async def set_aside(self, batch: Batch) -> None:
        """Nobody can tell whether it was taken. It stays pending, for `envoy_read` alone.

        It may still be confirmed. If the spool cannot be written, it simply stays out.
        """
        if batch in self._out and self.backlog.set_aside(batch.messages, batch.covered):
            self._out.remove(batch)
            self._aside.append(batch)
            await self.settlement.flush()

    def person_spoke(self) -> None:
        self.loops.reset()

    # For the rest of the session.

    def put(self, message: PendingMessage) -> None:
        self.settlement.claim(message)
        self.backlog.memory.append(message)
        if self.paced:
            if message.priority is Priority.EVENTS:
                self._floods.arrived(monotonic())
            self._stuck_until = 0.0
        if self.paced or len(self.backlog.memory) > OVERFLOW_MESSAGES // 2:
            self._chores.set()
        self._announce()

    def tell(self, card: str, origin: Origin | None = None) -> None:
        """Queue a notice of the plugin's own."""
        origins = [origin] if origin else []
        meta = {"producer": "envoy"}
        self.put(
            PendingMessage(
                card, meta, {}, None, None, Priority.DIRECT, (now_ms(), 0), True, origins
            )
        )

    def take_for_reading(self, room: int) -> Batch | None:
        """The next page for a model that asks, so with no brake."""
        return self._hand_over(packing.for_reading(self.backlog, room))

    def take_item(self, message: PendingMessage) -> Batch | None:
        """One message from the spool, which the model has read to its end."""
        return self._hand_over(packing.Packed([message.text], [message], []))

    def open(self, store: StateStore, spool: Spool, *, same_file: bool) -> None:
        """Record in one id's files from here on. `same_file`: the last spool was moved to this."""
        if not same_file:
            self._recall_rows()
        self.settlement.store, self.backlog.spool = store, spool
        self._tend()
        self._chores.set()
        self._announce()

    def close(self) -> None:
        self.settlement.store = None

    def empty(self) -> None:
        """Forget all that is pending: it is another conversation's, and stays stored for that."""
        self._out.clear()
        self._aside.clear()
        self.backlog, self.settlement = MessageQueue(self._held, self._spool_failed), Settlement()
        self.loops.reset()
        self._announce()

    async def run(self) -> NoReturn:
        """Does what needs no route: spooling, expiry, and settling after the disk has failed."""
        while True:
            waits = (self.settlement.behind and RETRY_SECONDS, self._due(waking=False))
            soonest = min([self._tend_at - monotonic(), *filter(None, waits)])
            await wait_at_most(self._chores, soonest)
            self._chores.clear()
            if monotonic() >= self._tend_at:
                self._tend()
            if not self.backlog.problem and self._overflows():
                self._overtaken = 0
                self.backlog.hold(list(self.backlog.memory))
            await self.settlement.flush()
            self._announce()

    def _hand_over(self, packed: packing.Packed) -> Batch | None:
        texts, messages, covered = packed
        if not texts:
            return None
        alone = len(texts) == len(messages) == 1
        meta = messages[0].meta if alone else {"producer": "envoy"}
        batch = Batch(SEPARATOR.join(texts), meta, messages, covered)
        self.backlog.remove(messages, covered)
        self._out.add(batch)
        self.settlement.handed(messages)
        self._announce()
        return batch

    def _due(self, *, waking: bool) -> float | None:
        """Seconds until there is something to take; None if nothing waits."""
        backlog = self.backlog
        if not (backlog.memory or backlog.spooled):
            return None
        if not self.paced:
            return 0
        now = monotonic()
        if backlog.count(events=False, waking=waking):
            due = now
        elif backlog.count(events=True, waking=waking):
            due = self._floods.due(backlog.count(events=True), now)
        else:
            return None
        return max(due - now, self._stuck_until - now, 0)

    def _overflows(self) -> bool:
        memory, factor = self.backlog.memory, 1 if self.paced else UNPACED_FACTOR
        return (
            len(memory) >= factor * OVERFLOW_MESSAGES
            or (self.paced and self._overtaken > OVERTAKEN)
            or sum(len(message.text) for message in memory) > factor * OVERFLOW_CHARACTERS
        )

    def _held(self, messages: Sequence[PendingMessage]) -> None:
        self.settlement.add(messages)
        self._chores.set()
        self.on_spool_change()

    def _spool_failed(self) -> None:
        self._tend_at = min(self._tend_at, monotonic() + RETRY_SECONDS)
        self._chores.set()

    def _tend(self) -> None:
        self._tend_at = monotonic() + EXPIRY_SECONDS
        if self.backlog.salvage():
            self._recall_rows()
            self.tell(notices.spool_damaged())
        self.backlog.tend()
        self.on_spool_change()

    def _recall_rows(self) -> None:
        """A batch's rows would name other messages in another file, so it can no longer settle."""
        for batch in [p for p in self._out if p.covered or rows_of(p.messages)]:
            self.give_back(batch)
        self._aside.clear()
        self.backlog.forget_rows()

    def _announce(self) -> None:
        self._changed.set()
        self.on_change()
