"""The one write queue. Letters come in from any source; routes take them and say what happened.

Choosing a letter (`take`), handing it over (the route) and settling it (`confirm`, `give_back`)
are separate steps, so a route may confirm late, and parcels may settle in any order. Letters of
one subject and urgency are taken in the order they were stored. A route keeps that order by not
taking more while a parcel that it may give back is still out.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import NoReturn

from envoy_channel.delivery import notices
from envoy_channel.delivery.brakes import FloodBrake, LoopBrake
from envoy_channel.delivery.letters import SEPARATOR, Lane, Letter, Origin, Parcel, fitting
from envoy_channel.session import packing
from envoy_channel.session.backlog import Backlog, rows_of
from envoy_channel.session.clock import now_ms, wait_at_most
from envoy_channel.session.settlement import Settlement
from envoy_channel.session.spool import Spool
from envoy_channel.session.store import Store

OVERFLOW_LETTERS = 256
OVERFLOW_CHARACTERS = 8_000_000
"""Past either, waiting letters move to the spool, so they never fill the relay's window."""
UNPACED_FACTOR = 8
"""Without brakes the limits are this much higher. They then only bound what is heard live while
the route is blocked, which no window does."""
OVERTAKEN = 5000
"""A letter passed by this many is spooled too: a relay that restarts at it would repeat more than
the ledger remembers."""
RETRY_SECONDS = 2.0
EXPIRY_SECONDS = 3600.0


class Mailbox:
    def __init__(self, *, paced: bool) -> None:
        self.paced = paced
        """With brakes. Without, each letter wakes and is taken whole, in the order it came."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when what can be taken may have changed."""
        self.on_read: Callable[[Parcel], Awaitable[None]] = self.confirm
        """Settles what `envoy_read` returns. A host that can see evidence replaces it."""
        self.on_spool_change: Callable[[], None] = lambda: None
        self.loops = LoopBrake()
        self._changed, self._chores = asyncio.Event(), asyncio.Event()
        self.backlog = Backlog(self._held, self._spool_failed)
        self.settlement = Settlement()
        self._floods = FloodBrake()
        self._out: set[Parcel] = set()
        self._aside: deque[Parcel] = deque(maxlen=16)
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
        out = sum(len(parcel.letters) + len(parcel.covered) for parcel in self._out)
        return len(self.backlog.memory) + self.backlog.spooled + self.backlog.aside + out

    async def wait_for_waking_mail(self) -> None:
        while (delay := self._due(waking=True)) != 0:
            self._changed.clear()
            await wait_at_most(self._changed, delay)

    def take(self, room: int) -> Parcel | None:
        """All that fits in `room` characters: direct mail, then topic events or their digest."""
        parcel = self._hand_over(packing.for_wake(self.backlog, room, self._floods, monotonic()))
        if parcel is None and self.has_mail:  # All that is left needs a spool, and there is none.
            self._stuck_until = monotonic() + 5 * RETRY_SECONDS
            self._chores.set()
        return parcel

    def take_each(self, limit: int) -> list[Parcel]:
        """The oldest letters, whole, a parcel each."""
        letters: Sequence[Letter]
        if self.backlog.spooled:
            letters = self.backlog.first(list(Lane), limit, OVERFLOW_CHARACTERS)
            letters = fitting(letters, OVERFLOW_CHARACTERS)[0] or letters[:1]
            self.backlog.remove(letters)
        else:
            memory = self.backlog.memory
            letters = [memory.popleft() for _ in range(min(limit, len(memory)))]
        parcels = [Parcel(x.text, x.meta, (x,)) for x in letters]
        self._out.update(parcels)
        self.settlement.handed(letters)
        return parcels

    def take_one(self) -> Parcel | None:
        return next(iter(self.take_each(1)), None)

    async def confirm(self, *parcels: Parcel) -> None:
        """The model has them. They enter the ledger, and only then is their source told."""
        ours = [parcel for parcel in parcels if parcel in self._out or parcel in self._aside]
        self._out.difference_update(ours)
        letters = [letter for parcel in ours for letter in parcel.letters]
        if self.backlog.out or self._aside:
            read, covered = rows_of(letters), [row for parcel in ours for row in parcel.covered]
            if read or covered:
                self.backlog.taken(read=read, covered=covered)
                self.on_spool_change()
        self.settlement.add([letter for letter in letters if letter.row is None])
        self._overtaken += len(letters)
        if not await self.settlement.flush() or (self.paced and self._overtaken > OVERTAKEN):
            self._chores.set()

    def give_back(self, parcel: Parcel) -> None:
        """It was not taken, and goes first again. Of several, give back the newest first."""
        if parcel in self._out:
            self._out.remove(parcel)
            self.backlog.restore(parcel.letters, parcel.covered)
            self._announce()

    def give_up(self, parcel: Parcel, why: str) -> None:
        """Give it back with each card replaced by a notice that it could not be shown."""
        if parcel in self._out:
            for letter in parcel.letters:
                self.backlog.reword(letter, notices.not_shown(letter.envelope, why))
        self.give_back(parcel)

    async def set_aside(self, parcel: Parcel) -> None:
        """Nobody can tell whether it was taken. It stays pending, for `envoy_read` alone.

        It may still be confirmed. If the spool cannot be written, it simply stays out.
        """
        if parcel in self._out and self.backlog.set_aside(parcel.letters, parcel.covered):
            self._out.remove(parcel)
            self._aside.append(parcel)
            await self.settlement.flush()

    def person_spoke(self) -> None:
        self.loops.reset()

    # For the rest of the session.

    def put(self, letter: Letter) -> None:
        self.settlement.claim(letter)
        self.backlog.memory.append(letter)
        if self.paced:
            if letter.lane is Lane.EVENTS:
                self._floods.arrived(monotonic())
            self._stuck_until = 0.0
        if self.paced or len(self.backlog.memory) > OVERFLOW_LETTERS // 2:
            self._chores.set()
        self._announce()

    def tell(self, card: str, origin: Origin | None = None) -> None:
        """Queue a notice of the plugin's own."""
        origins = [origin] if origin else []
        meta = {"producer": "envoy"}
        self.put(Letter(card, meta, {}, None, None, Lane.DIRECT, (now_ms(), 0), True, origins))

    def take_for_reading(self, room: int) -> Parcel | None:
        """The next page for a model that asks, so with no brake."""
        return self._hand_over(packing.for_reading(self.backlog, room))

    def take_item(self, letter: Letter) -> Parcel | None:
        """One letter from the spool, which the model has read to its end."""
        return self._hand_over(packing.Packed([letter.text], [letter], []))

    def open(self, store: Store, spool: Spool, *, same_file: bool) -> None:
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
        self.backlog, self.settlement = Backlog(self._held, self._spool_failed), Settlement()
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

    def _hand_over(self, packed: packing.Packed) -> Parcel | None:
        texts, letters, covered = packed
        if not texts:
            return None
        alone = len(texts) == len(letters) == 1
        meta = letters[0].meta if alone else {"producer": "envoy"}
        parcel = Parcel(SEPARATOR.join(texts), meta, letters, covered)
        self.backlog.remove(letters, covered)
        self._out.add(parcel)
        self.settlement.handed(letters)
        self._announce()
        return parcel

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
            len(memory) >= factor * OVERFLOW_LETTERS
            or (self.paced and self._overtaken > OVERTAKEN)
            or sum(len(letter.text) for letter in memory) > factor * OVERFLOW_CHARACTERS
        )

    def _held(self, letters: Sequence[Letter]) -> None:
        self.settlement.add(letters)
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
        """A parcel's rows would name other letters in another file, so it can no longer settle."""
        for parcel in [p for p in self._out if p.covered or rows_of(p.letters)]:
            self.give_back(parcel)
        self._aside.clear()
        self.backlog.forget_rows()

    def _announce(self) -> None:
        self._changed.set()
        self.on_change()
