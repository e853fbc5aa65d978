"""Finds a direct message by its id, and answers what became of it."""

import time

from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.names import NAME, ROLE
from envoy_channel.hub.mail.pending import plain_id, short_id
from envoy_channel.hub.mail.tracker import DeliveryTracker, StoredReceipt, receipt_of
from envoy_channel.hub.services import Principal
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.tasks import wait_set
from envoy_channel.protocol import envelope
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.protocol.records import PendingMail, Receipt
from envoy_channel.util.errors import Refusal

_PAGE_BYTES = 256 * 1024


class Receipts:
    """Only reads: the tracker writes receipts. A message that waits has none stored yet."""

    def __init__(self, store: Store, tracker: DeliveryTracker, addresses: Addresses) -> None:
        self._store = store
        self._tracker = tracker
        self._addresses = addresses

    async def wait(self, principal: Principal, event_id: str, seconds: float) -> Receipt:
        """The receipt, once it is no longer `stored` or the time is up."""
        deadline = time.monotonic() + seconds
        with self._tracker.watchers.watch(short_id(plain_id(event_id))) as changed:
            # Mail kept for a role moves to another inbox, which is a change and not yet its end.
            while True:
                receipt = await self.find(principal, event_id)
                left = deadline - time.monotonic()
                if receipt["state"] != "stored" or left <= 0:
                    break
                await wait_set(changed, left)
        public = self.public(receipt)
        if plain_id(event_id) != event_id:
            public["event_id"] = event_id
        return public

    async def find(self, principal: Principal, event_id: str) -> StoredReceipt:
        """The message with this id, or this start of one, if the caller sent it or was sent it."""
        everyones = await self._matching(plain_id(event_id))
        found = [receipt for receipt in everyones if self._concerns(principal, receipt)]
        if not found:
            advice = "give its first 8 characters or all of it. Topic events have no receipt"
            raise Refusal(404, f"no direct message has the id {event_id[:128]!r}; {advice}")
        if len(found) > 1:
            ids = ", ".join(receipt["event_id"] for receipt in found)
            raise Refusal(409, f"{event_id} is the start of several ids; give one of {ids}")
        return found[0]

    async def pending(self, principal: Principal, after: int) -> list[PendingMail]:
        """The first of the direct mail past that sequence which waits in the caller's inboxes."""
        await self._tracker.pending.load_all()
        later = sorted(mail for mail in self._tracker.pending.direct() if mail.seq > after)
        page: list[PendingMail] = []
        room = _PAGE_BYTES
        for mail in later:
            if room <= 0:
                break
            if not principal.acts_for(self._addresses.member_of(mail.inbox)):
                continue
            if stored := await self.envelope_of(receipt_of(mail)):
                page.append({"seq": mail.seq, "inbox": mail.inbox, "envelope": stored})
                room -= mail.size
        return page

    async def latest(self, event_id: str) -> StoredReceipt | None:
        """The last receipt that was written for a whole plain id."""
        return (await self._tracker.written(event_id)).get(event_id)

    async def envelope_of(self, receipt: StoredReceipt) -> Envelope:
        """Empty once nothing of the message is kept."""
        message = await self._store.mail.get(receipt["seq"])
        if message and message.event_id == receipt["event_id"]:
            return envelope.read(message.data).envelope
        return receipt.get("remains", {})

    async def sender_inbox(self, receipt: StoredReceipt) -> str:
        """Where answers to the message go. Empty if the hub or a service sent it."""
        if receipt.get("reply_to"):
            return receipt["reply_to"]
        return (await self.envelope_of(receipt)).get("source_session", "")

    def public(self, receipt: StoredReceipt) -> Receipt:
        recipient = receipt["recipient"]
        if recipient.startswith(NAME):
            holder = self._addresses.last_reader(recipient)
            recipient = receipt.get("reader") or (holder.id if holder else recipient)
        public: Receipt = {
            "event_id": receipt["event_id"],
            "recipient": recipient,
            "state": receipt["state"],
            "stored_at": receipt["stored_at"],
        }
        if "settled_at" in receipt:
            public["settled_at"] = receipt["settled_at"]
        if "reason" in receipt:
            public["reason"] = receipt["reason"]
        return public

    def _concerns(self, principal: Principal, receipt: StoredReceipt) -> bool:
        inboxes = (receipt["recipient"], receipt.get("reply_to", ""))
        members = (self._addresses.member_of(i) for i in inboxes if not i.startswith(ROLE))
        return any(map(principal.acts_for, members))

    async def _matching(self, event_id: str) -> list[StoredReceipt]:
        """One receipt for each message whose id starts so."""
        pending = self._tracker.pending
        # Looked at first, and again last: a message leaves the index as it gets its receipt.
        waiting = pending.starting_with(event_id)
        written = await self._tracker.written(event_id)
        if not written and not waiting:
            await pending.load_all()
            waiting = pending.starting_with(event_id)
            written = await self._tracker.written(event_id)
        stored = {mail.event_id or "": receipt_of(mail) for mail in reversed(waiting)}
        return list((stored | written).values())
