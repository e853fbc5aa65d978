"""The one way in. Live, relayed and replayed messages all reach the mailbox through here."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from envoy_channel.cards import cards, notices
from envoy_channel.cards.dispatch_events import Rejection, read_event
from envoy_channel.cards.notices import Notice
from envoy_channel.protocol import frames
from envoy_channel.protocol.envelope import Envelope, Reading, event_key, read
from envoy_channel.session.background import BackgroundRequests
from envoy_channel.session.mailbox.brakes import LoopBrake, Verdict
from envoy_channel.session.mailbox.messages import (
    MessageOrigin,
    PendingMessage,
    Priority,
    notice,
    priority_of,
)
from envoy_channel.session.mailbox.states import MessageState
from envoy_channel.session.parts import SessionParts
from envoy_channel.session.registration import Registration
from envoy_channel.session.state.ledger import Ledger
from envoy_channel.session.state.store import SessionState
from envoy_channel.util import quick_json
from envoy_channel.util.clock import now_ms

log = logging.getLogger(__name__)

LIVE_KEYS = 250_000
RECENT_CHARACTERS = 4096
REPEAT_LINE = "\n[This may be a repeat: the session stopped while it was being shown.]"


@dataclass(slots=True)
class Arrival:
    """How a message came."""

    subject: str
    stored_at: int
    seq: int = 0
    """0 for a live message."""
    relayed: bool = False
    late: bool = False
    footer: str = ""
    """Set on a replayed message, to say that it is one."""
    held: bool = False
    """Our hub left it with this session before, and has heard nothing of it since."""
    from_our_hub: bool = False
    """A frame shows this even before the first registration is answered."""


class Intake:
    """Decides whether a message is new and for showing, and gives it its card."""

    def __init__(
        self,
        registration: Registration,
        parts: SessionParts,
        state: SessionState,
        requests: BackgroundRequests,
        unfollow: Callable[[list[str], int], None],
    ) -> None:
        """`unfollow` hears of follows that a message has ended, and when that was stored."""
        self._id = registration.id
        self._registration = registration
        self._parts = parts
        self._mailbox = parts.mailbox
        self._state = state
        self._requests = requests
        self._unfollow = unfollow
        # The stream drops a resend for 72 hours, but live subscribers still hear it, so their keys
        # are remembered for longer than the ledger has room for.
        self._live_keys = Ledger(LIVE_KEYS)
        self._withdrawn = Ledger()
        self._queued_notices: set[Notice] = set()
        self._began = now_ms()
        self._sends = ""
        self._closed = False

    def close(self) -> None:
        """The mailbox has gone over to another conversation."""
        self._closed = True

    def has(self, envelope: Envelope) -> bool:
        """Whether this message is already pending or shown."""
        event_id = envelope.get("event_id")
        key = event_key(envelope)
        return self._mailbox.has(event_id, key) or self._state.was_shown(event_id, key)

    async def admit(
        self, data: bytes | str, arrival: Arrival, origin: MessageOrigin | None
    ) -> None:
        """`origin` is settled once the message is shown, or at once if it is not to be."""
        reading = read(data, quick_json.parse)
        envelope = reading.envelope
        event_id = envelope.get("event_id") or None
        key = event_key(envelope)
        if self._closed or await self._mailbox.join(event_id, key, origin):
            return
        priority = priority_of(envelope, arrival.subject)
        withdrawn = self._withdrawn.has(event_id, None, now_ms())
        is_new = not withdrawn and not self._was_shown(event_id, key, arrival, priority)
        card = self._card(reading, arrival) if is_new else None
        if card is None:
            if origin:
                await origin.settle(MessageState.WITHDRAWN if withdrawn else MessageState.DELIVERED)
            return
        may_be_repeat = self._state.was_handed(event_id) and not arrival.held
        message = PendingMessage(
            text=card.text + arrival.footer + (REPEAT_LINE if may_be_repeat else ""),
            meta=card.meta,
            envelope=envelope,
            event_id=event_id,
            key=key,
            priority=priority,
            order=(arrival.stored_at, arrival.seq),
            sender=cards.address(envelope),
            origins=(origin,) if origin else (),
        )
        if not arrival.relayed:
            self._live_keys.expire(now_ms())
            self._live_keys.add((None, key, now_ms()))
        if not reading.unreadable:
            is_small = len(message.text) < RECENT_CHARACTERS
            self._parts.recent.appendleft(envelope if is_small else _brief(envelope))
        self._put(message)

    async def withdraw(self, event_id: str) -> bytes:
        """Its sender has cancelled the message. Returns the answer for the hub."""
        by_host = self._parts.withdraw(event_id) if self._parts.withdraw else None
        if by_host:
            return by_host.encode()
        may_be_known = self._state.was_shown(event_id, None) or self._state.was_handed(event_id)
        if self._closed or may_be_known or not await self._mailbox.withdraw(event_id):
            return frames.SHOWN
        self._withdrawn.add((event_id, None, now_ms()))
        recent = self._parts.recent
        for envelope in [one for one in recent if one.get("event_id") == event_id]:
            recent.remove(envelope)
        return frames.WITHDRAWN

    def note_sends(self, count: str | None) -> None:
        """The hub's count includes what the session's shell has sent, which can loop too."""
        if count and count != self._sends:
            self._sends = count
            self._mailbox.sent()

    def notify(self, kind: Notice) -> None:
        """Tell the model, after a crash if need be."""
        self._state.add_notice(kind)
        if kind not in self._queued_notices and not self._closed:
            self._queued_notices.add(kind)
            origin = _OwedNotice(kind, self._queued_notices, self._state)
            self._mailbox.put(notice(notices.about_stream(kind), now_ms(), (origin,)))

    def _was_shown(
        self, event_id: str | None, key: str | None, arrival: Arrival, priority: Priority
    ) -> bool:
        if arrival.held and priority is Priority.EVENTS:
            return self._state.was_shown(event_id, None)  # Its key went in with the spooling.
        if arrival.held:
            # Release 1.0.0 entered mail in the ledger as it went into the spool, unshown.
            return self._state.was_shown(event_id, key, since=self._began)
        return self._state.was_shown(event_id, key) or self._live_keys.has(None, key, now_ms())

    def _card(self, reading: Reading, arrival: Arrival) -> cards.Card | None:
        """None for a message that is not for showing."""
        try:
            ended = reading.envelope.get("unfollow", "").split()
            if ended and reading.envelope.get("source") == "envoy":
                self._unfollow(ended, arrival.stored_at)
            event = read_event(reading.envelope)
            if isinstance(event, Rejection):
                log.warning("dropped an invalid frame from Dispatch")
                if event.path and not arrival.footer:
                    self._requests.reject(event)
                return None
            if event:
                if event.removed_topics and event.is_about(self._id):
                    self._unfollow(event.removed_topics, arrival.stored_at)
                if event.is_skipped(arrival.subject, self._id, late=arrival.late):
                    return None
            return cards.render(
                reading,
                event,
                arrival.subject,
                self._id,
                ours=self._takes_our_cards(arrival),
                has_dispatch=self._parts.profile.program == "claude-code",
            )
        except Exception as error:  # One message must not stop all the others, nor vanish.
            log.exception("could not render a message")
            text = notices.not_shown(reading.envelope, type(error).__name__)
            return cards.Card(text, {"producer": "envoy"})

    def _takes_our_cards(self, arrival: Arrival) -> bool:
        """A session with no brakes stands in for the original plugin, and keeps its cards."""
        our_hub = arrival.from_our_hub or self._parts.link.local
        return self._mailbox.has_brakes and (our_hub or self._registration.features.addresses)

    def _put(self, message: PendingMessage) -> None:
        self._parts.promises.arrived(message)
        if self._mailbox.put(message) is Verdict.TRIP:
            card = notices.loop_braked(message.sender, LoopBrake.ROUNDS)
            self._mailbox.put(notice(card, now_ms()))
            own_address = self._registration.name or self._id
            self._requests.tell_of_loop(message.envelope["source_session"], own_address)


def _brief(envelope: Envelope) -> Envelope:
    summary = envelope.get("payload_summary", "unknown")[:RECENT_CHARACTERS]
    return {**envelope, "payload": "", "payload_summary": summary}


class _OwedNotice(NamedTuple):
    """The origin of a notice: the state file, which offers it again until it is settled."""

    kind: Notice
    queued: set[Notice]
    state: SessionState

    async def settle(self, state: MessageState) -> None:
        self.queued.discard(self.kind)
        self.state.notice_shown(self.kind)
