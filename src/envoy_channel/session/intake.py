"""The one way in. Live, relayed and replayed messages all become messages here."""

import logging
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from envoy_channel.cards import cards, notices
from envoy_channel.cards.dispatch_events import Rejection, read_event
from envoy_channel.cards.notices import Notice
from envoy_channel.protocol.envelope import Envelope, Reading, event_key
from envoy_channel.session.mailbox.brakes import LoopBrake, Verdict
from envoy_channel.session.mailbox.mailbox import Mailbox
from envoy_channel.session.mailbox.messages import Origin, PendingMessage, priority_of
from envoy_channel.session.state.ledger import Ledger
from envoy_channel.session.state.store import StateStore
from envoy_channel.util.clock import now_ms

log = logging.getLogger(__name__)

LIVE_KEYS = 250_000
RECENT_CHARACTERS = 4096
REPEAT_LINE = "\n[This may be a repeat: the session stopped while it was being shown.]"


class Arrival(NamedTuple):
    subject: str
    stored_at: int
    seq: int = 0
    """0 for a live message."""
    late: bool = False
    footer: str = ""
    """Set on a replayed message, to say that it is one."""


class Reactions(NamedTuple):
    """What a message can set off besides being shown. None of these may wait."""

    unfollow: Callable[[list[str], int], None]
    reject: Callable[[Rejection], None]
    tell_of_loop: Callable[[str], None]


class Intake:
    def __init__(
        self,
        session_id: str,
        store: StateStore,
        mailbox: Mailbox,
        recent: deque[Envelope],
        reactions: Reactions,
    ) -> None:
        self.closed = False
        """Set when the mailbox has gone over to another conversation."""
        self._id, self._store, self._mailbox = session_id, store, mailbox
        self._recent, self._reactions = recent, reactions
        # The stream drops a resend for 72 hours, but live subscribers still hear it, so their keys
        # are remembered for longer than the ledger has room for.
        self._live_keys = Ledger(LIVE_KEYS)
        self._told: set[Notice] = set()
        self._newest = (0, 0)

    def has(self, envelope: Envelope) -> bool:
        """Whether this message is already pending or shown."""
        event_id, key = envelope.get("event_id"), event_key(envelope)
        claimed = self._mailbox.settlement.claimed(event_id, key)
        return bool(claimed) or self._store.state.ledger.has(event_id, key, now_ms())

    async def admit(self, reading: Reading, arrival: Arrival, origin: Origin | None) -> None:
        """`origin` is settled once the message is shown, or at once if it is not to be."""
        if self.closed:
            return
        envelope = reading.envelope
        event_id, key = envelope.get("event_id") or None, event_key(envelope)
        if first := self._mailbox.settlement.claimed(event_id, key):
            if origin:  # Should the first copy never be shown, this one must come again.
                first.origins.append(origin)
            return
        now = now_ms()
        held = self._mailbox.backlog.holds(event_id)
        repeat = (
            held
            or self._store.state.ledger.has(event_id, key, now)
            or self._live_keys.has(None, key, now)
        )
        card = None if repeat else self._card(reading, arrival)
        if card is None:
            if origin:
                await origin.settle(held)
            return
        text = card.text + arrival.footer
        if event_id in self._store.state.handed:
            text += REPEAT_LINE
        priority, order = priority_of(envelope, arrival.subject), self._order(arrival)
        message = PendingMessage(text, card.meta, envelope, event_id, key, priority, order)
        if origin:
            message.origins.append(origin)
        else:
            self._live_keys.expire(now)
            self._live_keys.add((None, key, now))
        if not reading.unreadable:
            self._recent.appendleft(envelope if len(text) < RECENT_CHARACTERS else _brief(envelope))
        self._post(message)

    def notify(self, kind: Notice) -> None:
        """Tell the model, after a crash if need be."""
        self._store.state.notices.add(kind)
        self._store.save_position()
        if kind not in self._told and not self.closed:
            self._told.add(kind)
            self._mailbox.tell(notices.about_stream(kind), _Told(kind, self._told, self._store))

    def _order(self, arrival: Arrival) -> tuple[int, int]:
        """The spool sorts by this, so it keeps to the stream's order if a clock is set back."""
        at, seq = self._newest
        if arrival.seq <= seq:
            return arrival.stored_at, arrival.seq
        self._newest = (max(at, arrival.stored_at), arrival.seq)
        return self._newest

    def _card(self, reading: Reading, arrival: Arrival) -> cards.Card | None:
        """None for a message that is not for showing."""
        try:
            event = read_event(reading.envelope)
            if isinstance(event, Rejection):
                log.warning("dropped an invalid frame from Dispatch")
                if event.path and not arrival.footer:
                    self._reactions.reject(event)
                return None
            if event:
                if event.removed_topics and event.is_about(self._id):
                    self._reactions.unfollow(event.removed_topics, arrival.stored_at)
                if event.is_skipped(arrival.subject, self._id, late=arrival.late):
                    return None
            return cards.render(reading, event, arrival.subject, self._id)
        except Exception as error:  # One message must not stop all the others, nor vanish.
            log.exception("could not render a message")
            text = notices.not_shown(reading.envelope, type(error).__name__)
            return cards.Card(text, {"producer": "envoy"})

    def _post(self, message: PendingMessage) -> None:
        mailbox, envelope = self._mailbox, message.envelope
        if not mailbox.paced:
            mailbox.put(message)
            return
        peer = envelope.get("source_session") if envelope.get("source") == "agent" else None
        verdict = mailbox.loops.received(peer, monotonic()) if peer else Verdict.PASS
        message.wakes = envelope.get("urgency") != "low" and verdict is Verdict.PASS
        mailbox.put(message)
        if peer and verdict is Verdict.TRIP:
            mailbox.tell(notices.loop_braked(peer, LoopBrake.ROUNDS))
            self._reactions.tell_of_loop(peer)


def _brief(envelope: Envelope) -> Envelope:
    summary = envelope.get("payload_summary", "unknown")[:RECENT_CHARACTERS]
    return {**envelope, "payload": "", "payload_summary": summary}


class _Told(NamedTuple):
    kind: Notice
    queued: set[Notice]
    store: StateStore

    async def settle(self, held: bool) -> None:
        self.queued.discard(self.kind)
        self.store.state.notices.discard(self.kind)
        self.store.position_moved()
