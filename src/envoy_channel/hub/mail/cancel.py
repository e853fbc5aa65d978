"""Withdraws a message, and says truly whether that was in time.

Only a session knows whether its model has been given a message that reached it. So a running one
is asked, and a stopped one is told what to drop when it is back.
"""

from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.mail.forwards import Forwards
from envoy_channel.hub.mail.pending import Waiting
from envoy_channel.hub.mail.receipts import Receipts
from envoy_channel.hub.mail.relays import Relays
from envoy_channel.hub.mail.senders import Author, Senders
from envoy_channel.hub.mail.tracker import DeliveryTracker, StoredReceipt
from envoy_channel.hub.services import Principal
from envoy_channel.hub.store.bus import HubBus
from envoy_channel.protocol import frames, subjects
from envoy_channel.protocol.records import Cancelled, CancelResult, Origin
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

ANSWER_SECONDS = 3


class Canceller:
    """Keeps no state: the receipt is the record, and a returning session asks by its ids."""

    def __init__(
        self,
        *,
        bus: HubBus,
        registry: Registry,
        addresses: Addresses,
        senders: Senders,
        tracker: DeliveryTracker,
        receipts: Receipts,
        relays: Relays,
        forwards: Forwards,
    ) -> None:
        self._bus = bus
        self._registry = registry
        self._addresses = addresses
        self._senders = senders
        self._tracker = tracker
        self._receipts = receipts
        self._relays = relays
        self._forwards = forwards

    async def cancel(self, principal: Principal, event_id: str, origin: Origin) -> Cancelled:
        author = await self._senders.decide(principal, origin)
        receipt = await self._receipts.find(principal, event_id)
        await self._require_sender(principal, author, receipt)
        event_id = receipt["event_id"]
        await self._registry.current()
        async with self._forwards.moving:
            await self._tracker.pending.load_all()
            receipt = await self._receipts.find(principal, event_id)
            result = self._without_asking(receipt)
        result = result or await self._by_asking(receipt)
        await self._tracker.save()
        receipt = await self._receipts.find(principal, event_id)
        if result in ("in_time", "maybe_seen") and receipt["state"] != "cancelled":
            result = "too_late"  # The session's last answer came first.
        return {"result": result, "receipt": self._receipts.public(receipt)}

    async def _require_sender(
        self, principal: Principal, author: Author, receipt: StoredReceipt
    ) -> None:
        """A session withdraws what it or its name sent; a person, what any of theirs sent."""
        sender = await self._receipts.sender_inbox(receipt)
        allowed = principal.acts_for(self._addresses.member_of(sender))
        if author.session and sender != author.inbox:
            envelope = await self._receipts.envelope_of(receipt)
            present = self._addresses.reader(author.session.id) or author.session
            allowed = envelope.get("source_session", sender) in self._addresses.line(present.id)
        if not allowed:
            raise Refusal(403, "only its sender, or the sender's person, can cancel a message")

    def _without_asking(self, receipt: StoredReceipt) -> CancelResult | None:
        """None if the recipient may have it. This does not wait, so no frame overtakes it."""
        if receipt["state"] == "cancelled":
            return "in_time"
        waiting = self._waiting(receipt)
        if receipt["state"] != "stored" or not waiting:
            return None
        reader = self._addresses.last_reader(waiting.inbox)
        if reader and self._may_have(reader, waiting):
            return None
        self._withdraw(receipt)
        return "in_time"

    async def _by_asking(self, receipt: StoredReceipt) -> CancelResult:
        reader = self._addresses.last_reader(receipt.get("reader") or receipt["recipient"])
        if not reader or not reader.withdraws:
            return "too_late"
        # A seat takes a task long before it runs it.
        is_task = receipt["state"] == "delivered" and "tasks" in reader.presence
        if receipt["state"] != "stored" and not is_task:
            return "too_late"
        word = await self._ask(reader, receipt["event_id"]) if reader.registered else None
        if word == frames.STOPPED:
            return "stopped"
        if word == frames.WITHDRAWN:
            self._withdraw(receipt)
            if is_task:
                self._tracker.record({**receipt, "state": "cancelled", "settled_at": now_ms()})
            return "in_time"
        if word or is_task:
            return "too_late"
        self._withdraw(receipt)
        # A session that says goodbye has reported all that it showed. A killed one may not have.
        return "maybe_seen" if reader.registered else "in_time"

    def _may_have(self, reader: SessionRecord, waiting: Waiting) -> bool:
        if self._tracker.is_held(waiting.inbox, waiting.seq):
            return True
        if not reader.relayed:  # It hears its inbox directly, and confirms nothing.
            return reader.registered or waiting.stored_at <= reader.last_seen
        return reader.registered and self._relays.may_have_sent(reader.id, waiting)

    async def _ask(self, reader: SessionRecord, event_id: str) -> bytes | None:
        """The session's answer, or None if it is not running."""
        headers = {frames.WITHDRAW: event_id}
        try:
            return await self._bus.ask_session(subjects.relay(reader.id), headers, ANSWER_SECONDS)
        except TimeoutError:
            text = "the session has the message and does not answer, so it may yet show it"
            raise Refusal(409, f"{text}; try again", reason="no_answer") from None

    def _waiting(self, receipt: StoredReceipt) -> Waiting | None:
        return self._tracker.pending.of(receipt["recipient"]).get(receipt["seq"])

    def _withdraw(self, receipt: StoredReceipt) -> None:
        if self._waiting(receipt):
            self._tracker.settle(receipt["recipient"], receipt["seq"], "cancelled")
