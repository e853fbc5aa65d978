"""Ends mail that nobody took, and tells its senders."""

from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.names import Viewpoint
from envoy_channel.hub.directory.resolver import Resolver
from envoy_channel.hub.mail import messages
from envoy_channel.hub.mail.pending import Waiting
from envoy_channel.hub.mail.receipts import Receipts
from envoy_channel.hub.mail.tracker import DeliveryTracker, StoredReceipt, receipt_of
from envoy_channel.hub.mail.writer import Writer
from envoy_channel.hub.tasks import each
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.util.clock import now_ms

_AT_ONCE = 500


class Expiry:
    """Notices go out before receipts are written: a crash then repeats one, under the same key."""

    def __init__(
        self,
        addresses: Addresses,
        resolver: Resolver,
        tracker: DeliveryTracker,
        receipts: Receipts,
        writer: Writer,
    ) -> None:
        self._addresses = addresses
        self._resolver = resolver
        self._tracker = tracker
        self._receipts = receipts
        self._writer = writer

    async def expire(self, overdue: list[Waiting]) -> None:
        for start in range(0, len(overdue), _AT_ONCE):
            batch = overdue[start : start + _AT_ONCE]
            endings = await each(self._ending, batch)
            await self._tell_senders(list(filter(None, endings)), "expired without being read")
            for mail, ending in zip(batch, endings, strict=True):
                if ending:
                    self._tracker.settle(mail.inbox, mail.seq, "expired", remains=ending["remains"])
                else:
                    self._tracker.drop(mail.inbox, mail.seq)

    async def give_up(self, lost: list[StoredReceipt]) -> None:
        """Record that the store has dropped these messages, and tell both sides."""
        await self._tell_senders(lost, "never arrived, as the hub's store was damaged; send again")
        by_inbox: dict[str, list[Envelope]] = {}
        for receipt in lost:
            by_inbox.setdefault(receipt["recipient"], []).append(receipt["remains"])
        for inbox, unread in by_inbox.items():
            senders = sorted({envelope.get("from_address", "the hub") for envelope in unread})
            fate = f"to you got lost, as the hub's store was damaged; ask {', '.join(senders)}"
            notice = messages.notice(inbox, fate, unread, now_ms())
            notice.pop("in_reply_to", None)
            await self._writer.store(notice["topic"], notice, makes_room=True)
        for receipt in lost:
            self._tracker.record({**receipt, "state": "lost", "settled_at": now_ms()})

    async def _ending(self, mail: Waiting) -> StoredReceipt | None:
        """What to tell and keep of an expired message. None if it needs no receipt, or has one."""
        written = mail.event_id and await self._receipts.latest(mail.event_id)
        if not mail.event_id or (written and written["seq"] == mail.seq):
            return None
        receipt = receipt_of(mail)
        receipt["remains"] = messages.remains(await self._receipts.envelope_of(receipt))
        return receipt

    async def _tell_senders(self, ended: list[StoredReceipt], fate: str) -> None:
        by_sender: dict[tuple[str, str], list[Envelope]] = {}
        for receipt in ended:
            remains = receipt["remains"]
            sender = receipt.get("reply_to") or remains.get("source_session", "")
            if self._addresses.exists(sender):
                by_sender.setdefault((sender, receipt["recipient"]), []).append(remains)
        for (sender, inbox), unread in by_sender.items():
            recipient = inbox
            if ":" in inbox:
                viewpoint = Viewpoint(self._addresses.member_of(sender))
                recipient = self._resolver.spell(inbox, viewpoint)
            notice = messages.notice(sender, f"of yours to {recipient} {fate}", unread, now_ms())
            await self._writer.store(notice["topic"], notice, makes_room=True)
