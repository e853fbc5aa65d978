"""Puts envelopes on the bus."""

import asyncio
from collections import Counter
from collections.abc import Callable

from envoy_channel.hub.allowance import DailyAllowance
from envoy_channel.hub.limits import EVENT_SHARE, HOARD, MAIL_SHARE, MEMBER_SHARE
from envoy_channel.hub.mail import messages
from envoy_channel.hub.mail.pending import plain_id
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.services import Stored
from envoy_channel.hub.store.bus import Declined
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.store.layout import AD_HOC
from envoy_channel.hub.store.message import EVENT_ID, REPLY_TO, SKIPS, URGENT
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, event_key, read
from envoy_channel.util import quick_json
from envoy_channel.util.errors import Refusal


class Writer:
    """The only way into the mail stream. It decides who may use what is left of the room."""

    def __init__(
        self,
        feed: Feed,
        tracker: DeliveryTracker,
        member_of: Callable[[str], str],
        counts: Counter[str],
        events_today: DailyAllowance,
    ) -> None:
        self.refused = asyncio.Event()
        """Set when a message finds no room."""
        self._feed = feed
        self._bus = feed.stream.bus
        self._tracker = tracker
        self._pending = tracker.pending
        self._member_of = member_of
        self._counts = counts
        self._events_today = events_today

    async def store(
        self,
        subject: str,
        envelope: Envelope,
        receipt: asyncio.Event | None = None,
        *,
        makes_room: bool = False,
        again: bool = False,
    ) -> Stored:
        """A `subject` other than the envelope's topic makes it a forward.

        A message that `makes_room` lets another be deleted, and may use the whole store. One that
        is stored `again` is no repeat, although the stream may remember its key.
        """
        headers = _headers(subject, envelope)
        if again:
            headers["Nats-Msg-Id"] = messages.new_id()
        data = self._encode(envelope)
        try:
            # The hub stores an answer to an ask as a member's, and must not be held up by a quota.
            if (
                "member" in envelope
                and envelope.get("source") != "dispatch"
                and not (makes_room or again)
            ):
                await self._check_member(
                    envelope["member"], subject, len(data), direct=EVENT_ID in headers
                )
            if not makes_room:
                await self._check_share(subject, len(data), direct=EVENT_ID in headers)
            stored = await self._feed.append(subject, data, headers, receipt)
        except Declined:
            self.refused.set()
            raise
        self._counts["duplicate" if stored.duplicate else "stored"] += 1
        if stored.duplicate and self._feed.leader and EVENT_ID in headers:
            await self._rescue(stored.seq)
        return stored

    async def broadcast(self, envelope: Envelope) -> None:
        """To whoever is subscribed at this moment, and nowhere else."""
        await self._bus.publish(envelope["topic"], self._encode(envelope))

    async def _rescue(self, seq: int) -> None:
        """Store the first copy of a repeat again, unless it waits or has a receipt.

        It may be a write that only this leader kept, among mail that is long settled.
        """
        first = await self._feed.stream.get(seq)
        if not first or not first.event_id:
            return
        await self._pending.load_all()
        # In this order, since a message leaves the index as it gets its receipt.
        if self._pending.with_id(first.event_id) or await self._tracker.written(first.event_id):
            return
        await self.store(first.subject, read(first.data).envelope, makes_room=True, again=True)

    async def _check_member(self, member: str, subject: str, size: int, *, direct: bool) -> None:
        """No one member of a team may take the room that the others need."""
        room = self._feed.stream.capacity
        if not direct:
            if subject.startswith(subjects.INBOXES):  # A follower pays for a copy of its own.
                member = self._member_of(subject.removeprefix(subjects.INBOXES))
            if not await self._events_today.take(member, size / (MEMBER_SHARE * room)):
                text = f"one member can publish {int(MEMBER_SHARE * room)} bytes a day"
                raise Refusal(429, f"{text}; nothing was stored")
        elif self._feed.size > room / 2:
            await self._pending.load_all()
            senders = self._pending.sizes_by_sender().items()
            unread = sum(sent for inbox, sent in senders if self._member_of(inbox) == member)
            if unread > MEMBER_SHARE * room:
                text = f"{unread} bytes that {member} sent are unread, and the store is half full"
                raise Refusal(429, f"{text}; nothing was stored")

    async def _check_share(self, subject: str, size: int, *, direct: bool) -> None:
        room = self._feed.stream.capacity
        share = (self._feed.size + size) / room
        if share <= EVENT_SHARE:
            return
        if not direct:
            raise Declined("the room that is left is for direct mail", full=True)
        if share > MAIL_SHARE:
            raise Declined(f"it may hold {room} bytes; see ENVOY_HUB_STORE_BYTES", full=True)
        inbox = subject.removeprefix(subjects.INBOXES)
        await self._pending.load(inbox)
        waiting = self._pending.size(inbox)
        if waiting > HOARD * room:
            raise Declined(f"{waiting} bytes wait for {inbox} already", full=True)

    def _encode(self, envelope: Envelope) -> bytes:
        data = quick_json.encode(envelope)
        limit = self._bus.message_bytes
        if len(data) > limit:
            raise Refusal(
                413,
                f"the message takes {len(data)} bytes with its envelope, and the limit is {limit}; "
                "send less, or the path of a file",
            )
        return data


def _headers(subject: str, envelope: Envelope) -> dict[str, str]:
    """What the hub needs to know of a stored message without reading it."""
    forward = subject != envelope["topic"]
    event_id = plain_id(envelope.get("event_id") or messages.new_id())
    key = envelope.get("dedupe_key") if forward else event_key(envelope)
    if key and "member" in envelope:  # One member's key must not swallow another's message.
        key = f"{envelope['member']}/{key}"
    # Every message has an id for the stream, since the hub itself may send it twice.
    headers = {"Nats-Msg-Id": f"{_header_safe(key) if key else event_id}:{subject}"}
    if subject.startswith(subjects.INBOXES) and (
        not forward or subjects.is_role(envelope["topic"])
    ):
        headers[EVENT_ID] = event_id
        if "reply_to" in envelope:
            headers[REPLY_TO] = _header_safe(envelope["reply_to"])
    if subject.startswith(AD_HOC) and "source_session" in envelope:
        headers[SKIPS] = _header_safe(envelope["source_session"])
    if envelope.get("urgency") == "blocking":
        headers[URGENT] = "true"
    return headers


def _header_safe(text: str) -> str:
    return text if text.isascii() and text.isprintable() and len(text) < 1024 else plain_id(text)
