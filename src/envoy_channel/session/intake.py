"""The one way in. Live, relayed and replayed messages all become messages here."""

import logging
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from envoy_channel.cards import cards, notices
from envoy_channel.cards.dispatch_events import Rejection, read_event
from envoy_channel.cards.notices import Notice
from envoy_channel.protocol.envelope import Envelope, Reading, event_key
from envoy_channel.session.mailbox.brakes import LoopBrake, Verdict
from envoy_channel.session.mailbox.mailbox import Mailbox
from envoy_channel.session.mailbox.messages import Origin, PendingMessage, notice, priority_of
from envoy_channel.session.mailbox.states import MessageState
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
    relayed: bool = False
    late: bool = False
    footer: str = ""
    """Set on a replayed message, to say that it is one."""
    held: bool = False
    """Our hub left it with this session before, and has heard nothing of it since."""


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
        self._began = now_ms()

    def has(self, envelope: Envelope) -> bool:
        """Whether this message is already pending or shown."""
        event_id, key = envelope.get("event_id"), event_key(envelope)
        ledger = self._store.state.ledger
        return self._mailbox.has(event_id, key) or ledger.has(event_id, key, now_ms())

    async def admit(self, reading: Reading, arrival: Arrival, origin: Origin | None) -> None:
        """`origin` is settled once the message is shown, or at once if it is not to be."""
        if self.closed:
            return
        envelope = reading.envelope
        event_id, key = envelope.get("event_id") or None, event_key(envelope)
        if await self._mailbox.join(event_id, key, origin):
            return
        card = None if self._was_shown(event_id, key, arrival) else self._card(reading, arrival)
        if card is None:
            if origin:
                await origin.settle(MessageState.DELIVERED)
            return
        text = card.text + arrival.footer
        if event_id in self._store.state.handed and not arrival.held:
            text += REPEAT_LINE
        priority, order = priority_of(envelope, arrival.subject), (arrival.stored_at, 0)
        message = PendingMessage(text, card.meta, envelope, event_id, key, priority, order)
        message.sender = cards.sender_name(envelope)
        message.origins = (origin,) if origin else ()
        if not arrival.relayed:
            self._live_keys.expire(now_ms())
            self._live_keys.add((None, key, now_ms()))
        if not reading.unreadable:
            self._recent.appendleft(envelope if len(text) < RECENT_CHARACTERS else _brief(envelope))
        if self._mailbox.put(message) is Verdict.TRIP:
            peer = envelope["source_session"]
            self._mailbox.put(notice(notices.loop_braked(peer, LoopBrake.ROUNDS), now_ms()))
            self._reactions.tell_of_loop(peer)

    def notify(self, kind: Notice) -> None:
        """Tell the model, after a crash if need be."""
        self._store.state.notices.add(kind)
        self._store.save_position()
        if kind not in self._told and not self.closed:
            self._told.add(kind)
            told = _Told(kind, self._told, self._store)
            self._mailbox.put(notice(notices.about_stream(kind), now_ms(), (told,)))

    def _was_shown(self, event_id: str | None, key: str | None, arrival: Arrival) -> bool:
        ledger, now = self._store.state.ledger, now_ms()
        if arrival.held:
            # Release 1.0.0 entered mail in the ledger as it went into the spool, unshown.
            return ledger.has(event_id, key, now, since=self._began)
        return ledger.has(event_id, key, now) or self._live_keys.has(None, key, now)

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


def _brief(envelope: Envelope) -> Envelope:
    summary = envelope.get("payload_summary", "unknown")[:RECENT_CHARACTERS]
    return {**envelope, "payload": "", "payload_summary": summary}


class _Told(NamedTuple):
    kind: Notice
    queued: set[Notice]
    store: StateStore

    async def settle(self, state: MessageState) -> None:
        self.queued.discard(self.kind)
        self.store.state.notices.discard(self.kind)
        self.store.position_moved()
