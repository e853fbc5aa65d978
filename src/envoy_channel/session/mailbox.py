"""The one write queue. Letters come in from any source; routes take them and say what happened.

Choosing a letter (`take`), handing it over (the route) and settling it (`confirm`, `give_back`)
are separate steps, so a route may confirm late, and parcels may settle in any order. Letters of
one subject and urgency are taken in the order they were stored. A route keeps that order by not
taking more while a parcel that it may give back is still out.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import NoReturn

import anyio

from envoy_channel.delivery import notices
from envoy_channel.delivery.brakes import FloodBrake, LoopBrake
from envoy_channel.delivery.letters import SEPARATOR, Lane, Letter, Origin, Parcel
from envoy_channel.session import packing
from envoy_channel.session.backlog import Backlog
from envoy_channel.session.clock import now_ms, wait_at_most
from envoy_channel.session.settlement import Settlement
from envoy_channel.session.spool import Spool, SpoolError
from envoy_channel.session.store import Store

log = logging.getLogger(__name__)

OVERFLOW_LETTERS = 256
OVERFLOW_CHARACTERS = 8_000_000
"""Past either, waiting letters move to the spool, so they never fill the relay's window."""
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
        self.backlog = Backlog()
        self.settlement = Settlement()
        self._floods = FloodBrake()
        self._out: set[Parcel] = set()
        self._aside: deque[Parcel] = deque(maxlen=16)
        self._changed, self._chores = asyncio.Event(), asyncio.Event()
        self._stuck_until = 0.0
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
        try:
            packed = packing.for_wake(self.backlog, room, self._floods, self._hold, monotonic())
        except SpoolError as error:
            self._stick(error)
            return None
        return self._hand_over(packed)

    def take_each(self, limit: int) -> list[Parcel]:
        """The oldest letters, whole, a parcel each."""
        if self.backlog.spooled:  # Left by a run with brakes.
            letters = self.backlog.first(list(Lane), limit)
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
            read = [letter.row for letter in letters if letter.row is not None]
            self._settle_rows(read, [row for parcel in ours for row in parcel.covered])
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
        for letter in parcel.letters:
            letter.text = notices.not_shown(letter.envelope, why)
        self.give_back(parcel)

    async def set_aside(self, parcel: Parcel) -> None:
        """Nobody can tell whether it was taken. It stays pending, for `envoy_read` alone.

        It may still be confirmed. If the spool cannot be written, it simply stays out.
        """
        if parcel not in self._out:
            return
        try:
            self._hold([letter for letter in parcel.letters if letter.row is None])
            rows = [*parcel.covered, *(x.row for x in parcel.letters if x.row is not None)]
            self.backlog.set_aside(rows)
        except SpoolError as error:
            log.warning("%s", error)
            return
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
            self._chores.set()
        self._announce()

    def tell(self, card: str, origin: Origin | None = None) -> None:
        """Queue a notice of the plugin's own."""
        origins = [origin] if origin else []
        meta = {"producer": "envoy"}
        self.put(Letter(card, meta, {}, None, None, Lane.DIRECT, (now_ms(), 0), True, origins))

    def take_for_reading(self, room: int) -> Parcel | None:
        """The next page for a model that asks, so with no brake."""
        return self._hand_over(packing.for_reading(self.backlog, room, self._hold))

    def take_item(self, letter: Letter) -> Parcel | None:
        """One letter from the spool, which the model has read to its end."""
        return self._hand_over(packing.Packed([letter.text], [letter], []))

    def open(self, store: Store, spool: Spool) -> None:
        """Record in one id's files from here on."""
        self.settlement.store = store
        try:
            spool.expire()
            self.backlog.use(spool)
        except SpoolError as error:
            log.warning("%s", error)
            self.backlog.use(None)
        self._chores.set()
        self._announce()

    def close(self) -> None:
        self.settlement.store = None

    def empty(self) -> None:
        """Forget all that is pending: it is another conversation's, and stays stored for that."""
        self._out.clear()
        self._aside.clear()
        self.backlog, self.settlement = Backlog(), Settlement()
        self.loops.reset()
        self._announce()

    async def run(self) -> NoReturn:
        """Does what needs no route: spooling, expiry, and settling after the disk has failed."""
        expires = monotonic() + EXPIRY_SECONDS
        while True:
            await wait_at_most(self._chores, self._next_chore(expires))
            self._chores.clear()
            try:
                if self._overflows():
                    self._overtaken = 0
                    self._hold(list(self.backlog.memory))
                if monotonic() >= expires and self.backlog.spool:
                    self.backlog.spool.expire()
                    self.backlog.recount()
                    self.on_spool_change()
            except SpoolError as error:
                log.warning("%s", error)
                await anyio.sleep(RETRY_SECONDS)
            if monotonic() >= expires:
                expires = monotonic() + EXPIRY_SECONDS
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

    def _next_chore(self, expires: float) -> float:
        waits = (expires - monotonic(), self.settlement.behind and RETRY_SECONDS)
        return min(wait for wait in (*waits, self._due(waking=False), EXPIRY_SECONDS) if wait)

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
        memory = self.backlog.memory
        return self.paced and (
            len(memory) >= OVERFLOW_LETTERS
            or self._overtaken > OVERTAKEN
            or sum(len(letter.text) for letter in memory) > OVERFLOW_CHARACTERS
        )

    def _hold(self, letters: Sequence[Letter]) -> None:
        """Move letters from memory to the spool, which lets their source be told `done`."""
        if not letters:
            return
        if self.backlog.spool is None:
            raise SpoolError("the session has no spool to hold mail in")
        self.backlog.spool.put(letters)
        held = set(letters)
        self.backlog.memory = deque(x for x in self.backlog.memory if x not in held)
        self.backlog.recount()
        self.settlement.add(letters)
        self._chores.set()
        self.on_spool_change()

    def _settle_rows(self, read: list[int], covered: list[int]) -> None:
        try:
            if self.backlog.spool and (read or covered):
                self.backlog.spool.taken(read=read, covered=covered)
                self.backlog.release([*read, *covered])
                self.on_spool_change()
        except SpoolError as error:  # They stay out, so that this run does not repeat them.
            log.warning("%s", error)

    def _stick(self, error: SpoolError) -> None:
        log.warning("%s", error)
        self._stuck_until = monotonic() + 5 * RETRY_SECONDS
        self._chores.set()

    def _announce(self) -> None:
        self._changed.set()
        self.on_change()
