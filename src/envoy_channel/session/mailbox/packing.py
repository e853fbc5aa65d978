"""How fast mail goes to the model, and what goes into one batch: with brakes, or without."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from envoy_channel.cards import digest, short
from envoy_channel.session.mailbox.brakes import DirectFloodBrake, FloodBrake, LoopBrake, Verdict
from envoy_channel.session.mailbox.messages import SEPARATOR, Flow, PendingMessage, Priority
from envoy_channel.session.mailbox.queue import MessageQueue
from envoy_channel.util.clock import now_ms

MOST_MESSAGES = 200
_IDLE_BRAKES = 256
"""Past this many senders' brakes, those that are at rest are dropped."""
_EVENTS = (Flow(Priority.EVENTS, True, ""), Flow(Priority.EVENTS, False, ""))


@dataclass
class Packing:
    """A batch in the making. The messages in it are still waiting."""

    queue: MessageQueue
    room: int
    texts: list[str] = field(default_factory=list)
    whole: list[PendingMessage] = field(default_factory=list)
    covered: list[PendingMessage] = field(default_factory=list)
    cut_at: int | None = None
    """How much of its one message is shown, if that was too large."""
    met_a_fault: bool = False

    def fill(self, messages: Sequence[PendingMessage], *, may_cut: bool = True) -> bool:
        """Add as many as fit, in order. Returns whether that was all of them."""
        for message in messages:
            fits = message.size + short.AGE_ROOM <= self.room
            if not fits and self.texts:
                return False
            if not fits and may_cut:
                # With no spool a cut would point at nothing. It then waits, and others pass it.
                if self.queue.hold([message]) and self.queue.load(message):
                    self._cut(message)
            elif self.queue.load(message):
                self.whole.append(message)
                self._add(_with_age(message, message.text))
            else:
                self.met_a_fault = True
        return True

    def digest(self, messages: Sequence[PendingMessage]) -> bool:
        """Add one card that stands for them all. False if the spool cannot keep them."""
        if flood := self.queue.summarise(messages):
            self.covered += messages
            self._add(digest.of_direct(flood) if messages[0].is_direct else digest.of_events(flood))
        return flood is not None

    def _cut(self, message: PendingMessage) -> None:
        pointer = "…\n[Cut from {} characters. Go on with envoy_read item={} offset={}]"
        longest = len(pointer.format(message.size, message.row, self.room))
        self.cut_at = max(self.room - longest - short.AGE_ROOM, 0)
        self.covered.append(message)
        start = _with_age(message, message.text[: self.cut_at])
        self._add(start + pointer.format(message.size, message.row, self.cut_at))
        self.room = 0

    def _add(self, text: str) -> None:
        self.texts.append(text)
        self.room -= len(text) + len(SEPARATOR)


class Pacing(Protocol):
    """Times are monotonic seconds."""

    memory_factor: int
    """Multiplies the mailbox's limits on what waits in memory."""

    def admit(self, message: PendingMessage, now: float) -> Verdict:
        """Decide whether a message that has just arrived wakes the model."""

    def due(self, queue: MessageQueue, now: float, *, waking: bool) -> float | None:
        """When there is something to take; None if nothing waits."""

    def pack(self, packing: Packing, most: int, now: float) -> None: ...

    def sent(self, now: float) -> None:
        """The session has sent a message."""

    def person_spoke(self) -> None: ...


class Unbraked:
    """Each message wakes the model, and is taken whole, in the order it came."""

    # The limits only bound what is heard live while the route is blocked, which no window does.
    memory_factor = 8

    def admit(self, message: PendingMessage, now: float) -> Verdict:
        return Verdict.PASS

    def due(self, queue: MessageQueue, now: float, *, waking: bool) -> float | None:
        return now if queue.flows else None

    def pack(self, packing: Packing, most: int, now: float) -> None:
        queue = packing.queue
        packing.fill(queue.first(queue.flows, most, by_priority=False), may_cut=False)

    def sent(self, now: float) -> None:
        pass

    def person_spoke(self) -> None:
        pass


class Braked:
    """Urgent mail goes first, quiet mail wakes nobody, and floods and loops are braked."""

    memory_factor = 1

    def __init__(self) -> None:
        self._loops = LoopBrake()
        self._events = FloodBrake()
        self._senders: dict[Flow, FloodBrake] = {}

    def admit(self, message: PendingMessage, now: float) -> Verdict:
        envelope = message.envelope
        verdict = Verdict.PASS
        source = envelope.get("source")
        if source == "human" and envelope.get("from_address", "person") == "person":
            self.person_spoke()  # Not another member's person, whose address has their name.
        elif source in ("agent", "envoy") and (peer := envelope.get("source_session")):
            verdict = self._loops.received(peer, now)
        message.wakes = envelope.get("urgency") != "low" and verdict is Verdict.PASS
        if len(self._senders) > _IDLE_BRAKES:
            self._senders = {f: b for f, b in self._senders.items() if not b.is_at_rest(now)}
        if brake := self._brake(message.flow):
            brake.arrived(now)
        return verdict

    def due(self, queue: MessageQueue, now: float, *, waking: bool) -> float | None:
        times = []
        for flow in queue.flows:
            if flow.wakes or not waking:
                brake = self._brake(flow)
                times.append(brake.due(_waiting(queue, flow), now) if brake else now)
        return min(times, default=None)

    def pack(self, packing: Packing, most: int, now: float) -> None:
        """Direct mail, then the digests of senders who flood, then topic events or their digest."""
        queue = packing.queue
        direct = [flow for flow in queue.flows if flow.priority is not Priority.EVENTS]
        flooding = [flow for flow in direct if self._is_flood(queue, flow, now)]
        all_in = packing.fill(queue.first(set(direct).difference(flooding), most))
        for flow in sorted(flooding):
            self._pack_flood(packing, flow, most, now)
        if self._is_flood(queue, _EVENTS[0], now):
            if all_in:
                self._pack_flood(packing, _EVENTS[0], most, now)
        elif all_in:
            packing.fill(queue.first(_EVENTS, most))
        for message in packing.whole:
            if brake := self._brake(message.flow):
                brake.shown(1, now)

    def sent(self, now: float) -> None:
        self._loops.sent(now)

    def person_spoke(self) -> None:
        self._loops.reset()

    def _brake(self, flow: Flow) -> FloodBrake | None:
        """Quiet direct mail has none: it starts no turn, and a turn has room for only so much."""
        if flow.priority is Priority.EVENTS:
            return self._events
        if flow.wakes and flow not in self._senders:
            self._senders[flow] = DirectFloodBrake()
        return self._senders.get(flow)

    def _is_flood(self, queue: MessageQueue, flow: Flow, now: float) -> bool:
        brake = self._brake(flow)
        waiting = _waiting(queue, flow)
        return bool(brake and waiting and brake.is_flood(waiting, now))

    def _pack_flood(self, packing: Packing, flow: Flow, most: int, now: float) -> None:
        brake = self._brake(flow)
        waiting = _waiting(packing.queue, flow)
        has_room = packing.room >= digest.BUDGET or not packing.texts
        if brake and waiting and has_room and brake.due(waiting, now) <= now:
            messages = packing.queue.first(_braked_with(flow), waiting)
            # With nowhere to keep the rest, one page of them takes the digest's turn.
            if not packing.digest(messages):
                packing.fill(messages[:most])
            brake.digested(now)


def _with_age(message: PendingMessage, text: str) -> str:
    """Its age now, not as it arrived: quiet mail can wait here for hours."""
    now = now_ms()
    issued_at = max(message.envelope.get("issued_at", now), 0)  # The sender chose it.
    return short.with_age(text, (now - issued_at) // 1000)


def _braked_with(flow: Flow) -> Sequence[Flow]:
    """All topic events share one brake, whether they wake or not."""
    return _EVENTS if flow.priority is Priority.EVENTS else (flow,)


def _waiting(queue: MessageQueue, flow: Flow) -> int:
    return sum(len(queue.flows.get(member, ())) for member in _braked_with(flow))
