"""The one way from any source to any route."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple, NoReturn

from envoy_channel.cards import notices, short
from envoy_channel.session.mailbox.brakes import Verdict
from envoy_channel.session.mailbox.messages import SEPARATOR, Batch, MessageOrigin, PendingMessage
from envoy_channel.session.mailbox.packing import MOST_MESSAGES, Braked, Pacing, Packing, Unbraked
from envoy_channel.session.mailbox.queue import MessageQueue
from envoy_channel.session.mailbox.settlement import Settlement
from envoy_channel.session.mailbox.spool import Outcomes, Spool
from envoy_channel.session.mailbox.states import TRANSITIONS, MessageState, MessageStep
from envoy_channel.session.state.store import SessionState
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag

OVERFLOW_MESSAGES = 256
OVERFLOW_CHARACTERS = 8_000_000
"""Past either, waiting messages move to the spool, so they never fill the relay's window."""
OVERTAKEN = 5000
"""A message passed by this many is spooled too: a relay that restarts at it would repeat more than
the ledger remembers."""
RETRY_SECONDS = 2.0
EXPIRY_SECONDS = 3600.0


@dataclass(frozen=True)
class MailboxStatistics:
    pending: int
    """Everything that has arrived, and that the model is not known to have been given."""
    held: int
    """How many of those are in the spool."""
    cut: int
    """Direct messages of which the model has seen only the start, or a digest."""
    unread: int
    """How many more `read` could show."""
    spool_problem: str | None
    spool_losses: int
    """Rises whenever the spool turns out to lack something that was put in it."""
    events_from: int
    """The sequence of the first topic event that waits in the spool, or an earlier one; else 0."""
    lost_from: int
    """The same, as it was before the last loss."""
    prompts: int
    """How often the person has spoken."""


class ReadPage(NamedTuple):
    """What `envoy_read` shows."""

    text: str
    batch: Batch | None
    """To be settled like any other. None while a message is only partly read."""
    next_offset: int | None = None


class Mailbox:
    """Owns a session's messages from their arrival until the model has been given them.

    Choosing messages (`take`), handing them over (the route) and settling them (`confirm`,
    `give_back`, `set_aside`) are separate steps, so a route may confirm late, and batches may
    settle in any order. `states.py` has the table that these steps follow. Messages of one subject
    and urgency are taken in the order they were stored. A route keeps that order by not taking
    more while a batch that it may give back is still out.
    """

    def __init__(self, *, paced: bool) -> None:
        self.has_brakes = paced
        self._pacing: Pacing = Braked() if paced else Unbraked()
        self._queue = MessageQueue()
        self._settlement = Settlement()
        self._state: SessionState | None = None
        self._out: set[Batch] = set()
        self._read_to: dict[int, int] = {}
        """For each cut message, by row: how far it has been shown with no gap."""
        self._changed: Flag | None = None
        self._chores = Flag()
        self._unchecked = False
        self._stuck_until = 0.0
        self._maintained_at = monotonic()
        self._overtaken = 0
        self._prompts = 0

    # For routes.

    @property
    def has_mail(self) -> bool:
        """Whether `take` would give something now, quiet mail included."""
        return self._due(waking=False) == 0

    @property
    def has_waking_mail(self) -> bool:
        """Whether something not yet handed over deserves to wake the model now."""
        return self._due(waking=True) == 0

    def changed(self) -> Flag:
        """An event that is set at the next change. Get it first, then look, then wait for it."""
        if self._changed is None:
            self._changed = Flag()
        return self._changed

    async def wait_for_waking_mail(self) -> None:
        while not self.has_waking_mail:
            await self.changed().wait()

    def take(self, room: int = OVERFLOW_CHARACTERS, *, most: int = MOST_MESSAGES) -> Batch | None:
        """What goes next and fits in `room` characters. Without brakes, nothing is cut."""
        if self._unchecked:
            return None
        packing = Packing(self._queue, room)
        self._pacing.pack(packing, most, monotonic())
        batch = self._hand_over(packing)
        if batch is None and self._queue.problem and self.has_mail:
            # All that is left needs a spool.
            self._stuck_until = monotonic() + 5 * RETRY_SECONDS
            self._chores.set()
        return batch

    def read(self, room: int) -> ReadPage:
        """For a model that asks, so with no brake: what is waiting, then what it was spared."""
        queue = self._queue
        packing = Packing(queue, room)
        packing.fill(queue.first(queue.flows, MOST_MESSAGES))
        if not packing.texts:
            packing.fill(queue.passed_over(room - short.AGE_ROOM, MOST_MESSAGES))
        if not packing.texts:
            covered = sorted(_covered_by(self._out), key=lambda x: x.size + short.AGE_ROOM > room)
            packing.fill(covered[:MOST_MESSAGES])
        batch = self._hand_over(packing)
        if batch:
            batch.was_asked_for = True
        return ReadPage(batch.text if batch else "", batch)

    def read_item(self, row: int, offset: int, room: int) -> ReadPage:
        """Part of one message in the spool. It is delivered once every part has been shown."""
        message = self._queue.at(row)
        if message is None or not self._queue.load(message):
            gone = f"there is no item {row}: it was read already, or has expired"
            raise EnvoyError(self._queue.problem or gone)
        if offset >= message.size:
            raise EnvoyError(f"item {row} has only {message.size} characters")
        end = offset + room
        text = message.text[offset:end]
        if offset <= self._read_to.get(row, 0):
            self._read_to[row] = max(end, self._read_to.get(row, 0))
        if end < message.size:
            return ReadPage(text, None, end)
        if self._read_to.get(row, 0) < message.size:
            return ReadPage(text, None)
        return ReadPage(text, self._hand_over(Packing(self._queue, 0, [text], [message])))

    async def confirm(self, *batches: Batch) -> None:
        """The model has them. They enter the ledger, and only then is their origin told."""
        for batch in batches:
            self._out.discard(batch)
            delivered = _release(batch, batch.messages)
            self._queue.advance(delivered, MessageStep.CONFIRM)
            self._queue.advance(_release(batch, batch.covered), MessageStep.CONFIRM_PART)
            self._settlement.add(delivered)
            self._overtaken += len(delivered)
        await self._settle()
        self._announce()

    def give_back(self, batch: Batch, *, unshowable: str | None = None) -> None:
        """It was not taken, and goes first again.

        `unshowable` says why it never will be. A notice then goes in the place of each card.
        """
        if batch not in self._out:
            return
        self._out.remove(batch)
        messages = _release(batch, (*batch.messages, *batch.covered))
        if unshowable:
            for message in messages:
                message.text = notices.not_shown(message.envelope, unshowable)
                message.size = len(message.text)
        self._queue.advance(reversed(messages), MessageStep.GIVE_BACK)
        self._announce()

    async def set_aside(self, batch: Batch) -> None:
        """Nobody can tell whether it was taken. It stays pending, for `read` alone.

        It may still be confirmed. If the spool cannot be written, it simply stays out.
        """
        messages = [x for x in (*batch.messages, *batch.covered) if x.batch is batch]
        if batch in self._out and self._queue.hold(messages):
            self._out.remove(batch)
            _release(batch, [x for x in messages if x.state is MessageState.READING])
            self._queue.advance(messages, MessageStep.SET_ASIDE)
            await self._settle()
            self._announce()

    def person_spoke(self) -> None:
        """The person has typed a prompt, which releases the brake on loops."""
        self._prompts += 1
        self._pacing.person_spoke()

    def statistics(self) -> MailboxStatistics:
        queue = self._queue
        cut_direct, cut_events = queue.count_cut()
        offered = queue.counts[MessageState.WAITING] + queue.counts[MessageState.ASIDE]
        # Not what a `read` has cut, or that would ask to be called again without end.
        offered += len(_covered_by(batch for batch in self._out if not batch.was_asked_for))
        return MailboxStatistics(
            pending=queue.pending,
            held=queue.held,
            cut=cut_direct,
            unread=offered + cut_direct + cut_events - queue.counts[MessageState.READING],
            spool_problem=queue.problem,
            spool_losses=queue.losses,
            events_from=queue.events_from,
            lost_from=queue.lost_from,
            prompts=self._prompts,
        )

    # For the rest of the session: what comes in, and what the hub is to be told.

    def put(self, message: PendingMessage) -> Verdict:
        verdict = self._pacing.admit(message, monotonic())
        self._settlement.claim(message)
        self._queue.add(message)
        self._stuck_until = 0.0
        self._announce()
        return verdict

    def has(self, event_id: str | None, key: str | None) -> bool:
        """Whether that message is here."""
        claimed = self._settlement.claimed(event_id, key)
        return bool(claimed or (event_id and self._queue.find(event_id)))

    async def join(
        self, event_id: str | None, key: str | None, origin: MessageOrigin | None
    ) -> bool:
        """Whether that message is here already. If so, `origin` is settled along with it."""
        if first := self._settlement.claimed(event_id, key):
            if origin:  # Should the first copy never be shown, this one must come again.
                first.origins += (origin,)
            return True
        if not event_id:
            return False
        if held := self._queue.find(event_id):
            state = held.state
        elif self._queue.has_outcome(event_id):
            state = MessageState.WAITING  # To the hub it is held, until the next report.
        else:
            return False
        if origin:
            await origin.settle(state)
        return True

    async def withdraw(self, event_id: str) -> bool:
        """Remove a message that its sender has cancelled. False if the model may have seen it."""
        message = self._settlement.claimed(event_id, None) or self._queue.find(event_id)
        if message is None:
            return not self._queue.has_outcome(event_id)
        if message.state is not MessageState.WAITING:
            return False
        self._queue.advance([message], MessageStep.WITHDRAW)
        self._settlement.add([message])
        await self._settle()
        self._announce()
        return True

    def drop(self, event_ids: Iterable[str]) -> None:
        """Remove from the spool what the hub no longer counts as this session's."""
        found = filter(None, map(self._queue.find, event_ids))
        self._queue.advance(
            [x for x in found if MessageStep.WITHDRAW in TRANSITIONS.get(x.state, ())],
            MessageStep.WITHDRAW,
        )
        self._announce()

    def sent(self) -> None:
        """The session has sent a message, which the brake on loops counts."""
        self._pacing.sent(monotonic())

    def held_ids(self) -> list[str]:
        """The direct mail in the spool."""
        return self._queue.direct_ids()

    async def report_outcomes(self, tell: Callable[[Outcomes], Awaitable[None]]) -> None:
        """Pass on, a page at a time, what has become of direct mail in the spool."""
        queue = self._queue
        while outcomes := queue.outcomes():
            await tell(outcomes)
            if not queue.forget_outcomes(outcomes):
                break

    def open(self, state: SessionState, spool: Spool, *, same_file: bool) -> None:
        """Record in one id's files from here on. `same_file`: the last spool was moved to this.

        If the spool has mail, which may have been cancelled, nothing is offered until `release`.
        """
        self._state = state
        if not same_file:
            self._read_to.clear()
        self._queue.open(spool, same_file=same_file)
        self._maintain()
        self._unchecked = self._queue.held > 0 and not same_file
        self._announce()

    def release(self) -> None:
        """The hub has said what to `drop`, or cannot be asked."""
        if self._unchecked:
            self._unchecked = False
            self._announce()

    def close(self) -> None:
        self._state = None

    def empty(self) -> None:
        """Forget all that is pending: it is another conversation's, and stays stored for that."""
        self._queue.forget_rows()
        for batch in self._out:
            _release(batch, (*batch.messages, *batch.covered))
        self._out.clear()
        self._state = None
        self._queue = MessageQueue()
        self._settlement = Settlement()
        self._unchecked = False
        self._pacing.person_spoke()
        self._announce()

    async def run(self) -> NoReturn:
        """Does what needs no route: spooling, expiry, and retries after the disk has failed."""
        while True:
            await self._chores.wait_at_most(self._until_next_chore())
            self._chores.clear()
            if self._until_maintenance() <= 0:
                self._maintain()
            if not self._queue.problem and self._overflows():
                self._overtaken = 0
                self._queue.hold(self._queue.in_memory)
            await self._settle()
            self._wake_waiters()

    def _hand_over(self, packing: Packing) -> Batch | None:
        whole = packing.whole
        covered = packing.covered
        batch = None
        if packing.texts:
            alone = len(packing.texts) == len(whole) == 1
            meta = whole[0].meta if alone else {"producer": "envoy"}
            batch = Batch(SEPARATOR.join(packing.texts), meta, whole, covered)
            self._out.add(batch)
            for message in (*whole, *covered):
                message.batch = batch
            self._queue.advance((*whole, *covered), MessageStep.TAKE)
            self._note_attempt(whole)
        if packing.cut_at is not None and (row := covered[0].row):
            self._read_to[row] = max(packing.cut_at, self._read_to.get(row, 0))
        self._queue.skip_unreadable()
        if batch or packing.met_a_fault:
            self._announce()
        return batch

    def _note_attempt(self, messages: Iterable[PendingMessage]) -> None:
        """So that after a crash the repeat can be labelled."""
        event_ids = [x.event_id for x in messages if x.event_id and x.row is None]
        if self._state and event_ids:
            self._state.record_handed(event_ids)

    async def _settle(self) -> None:
        self._settlement.add(self._queue.take_newly_held())
        await self._settlement.flush(self._state)

    def _due(self, *, waking: bool) -> float | None:
        """Seconds until there is something to take; None if nothing waits."""
        if self._unchecked:
            return None
        now = monotonic()
        due = self._pacing.due(self._queue, now, waking=waking)
        return None if due is None else max(due - now, self._stuck_until - now, 0)

    def _overflows(self) -> bool:
        queue = self._queue
        pacing = self._pacing
        return (
            len(queue.in_memory) >= pacing.memory_factor * OVERFLOW_MESSAGES
            or queue.characters_in_memory > pacing.memory_factor * OVERFLOW_CHARACTERS
            or (self._overtaken > OVERTAKEN and self.has_brakes)
        )

    def _maintain(self) -> None:
        self._maintained_at = monotonic()
        self._queue.maintain()

    def _until_maintenance(self) -> float:
        interval = RETRY_SECONDS if self._queue.problem else EXPIRY_SECONDS
        return self._maintained_at + interval - monotonic()

    def _until_next_chore(self) -> float:
        waits = [self._until_maintenance()]
        if self._settlement.behind:
            waits.append(RETRY_SECONDS)
        # A brake that runs out is a change too, and nothing else would announce it.
        waits += filter(None, (self._due(waking=False), self._due(waking=True)))
        return min(waits)

    def _announce(self) -> None:
        self._wake_waiters()
        has_timers = self.has_brakes or self._settlement.behind
        if has_timers or self._queue.problem or self._overflows():
            self._chores.set()

    def _wake_waiters(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None


def _covered_by(batches: Iterable[Batch]) -> list[PendingMessage]:
    """What their digests and cut cards stand for. A model can ask before a route confirms them."""
    return [message for batch in batches for message in batch.covered if message.batch is batch]


def _release(batch: Batch, messages: Iterable[PendingMessage]) -> list[PendingMessage]:
    """Those of `messages` that are still the batch's to settle. From now on they are not."""
    own = [message for message in messages if message.batch is batch]
    for message in own:
        message.batch = None
    return own
