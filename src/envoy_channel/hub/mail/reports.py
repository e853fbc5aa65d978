"""What readers tell the hub over HTTP about mail that they did not settle in a frame's answer."""

from collections.abc import Callable
from dataclasses import replace

from envoy_channel.hub.directory import names
from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.mail.expiry import Expiry
from envoy_channel.hub.mail.pending import Waiting, plain_id
from envoy_channel.hub.mail.promises import PromiseKeeper
from envoy_channel.hub.mail.receipts import Receipts
from envoy_channel.hub.mail.tracker import DeliveryTracker, receipt_of
from envoy_channel.hub.services import Principal
from envoy_channel.hub.tasks import each
from envoy_channel.protocol.records import ReportAnswer, ReportRequest
from envoy_channel.util.errors import Refusal


class Reports:
    """Keeps no state. It checks that the mail is the reader's, and tells the tracker."""

    def __init__(
        self,
        registry: Registry,
        addresses: Addresses,
        tracker: DeliveryTracker,
        receipts: Receipts,
        expiry: Expiry,
        promises: PromiseKeeper,
    ) -> None:
        self._registry = registry
        self._addresses = addresses
        self._tracker = tracker
        self._receipts = receipts
        self._expiry = expiry
        self._promises = promises

    async def from_session(
        self, principal: Principal, session_id: str, report: ReportRequest
    ) -> ReportAnswer:
        """A session's word on its presence, and on the mail that it held in its spool."""
        record = await self._registry.own(principal, session_id)
        if not record:
            raise Refusal(404, "session is not registered")
        if any(report.get(name) for name in ("taken", "cut", "refused", "expired", "holding")):
            await self._tracker.pending.load_all()
            await self._settle(record, report)
        if "turn" in report:
            await self._promises.turn_ended(record, report["turn"])
        if "presence" in report:
            presence = report["presence"]
            await self._registry.update(session_id, lambda old: replace(old, presence=presence))
        holding = report.get("holding", [])
        gone = await each(lambda event_id: self._is_gone(record, event_id), holding)
        drop = [event_id for event_id, is_gone in zip(holding, gone, strict=True) if is_gone]
        return {"drop": drop} if holding else {}

    async def from_person(self, principal: Principal, event_ids: list[str]) -> None:
        """The person has read these messages to them."""
        if principal.kind != "person":
            raise Refusal(403, "only a person can say that they have read their mail")
        inbox = names.person_inbox(principal.member)
        await self._tracker.pending.load_all()
        for mail in self._named(event_ids, inbox.__eq__):
            self._tracker.settle(mail.inbox, mail.seq)
        await self._tracker.save()

    async def _settle(self, record: SessionRecord, report: ReportRequest) -> None:
        line = self._addresses.line(record.id)

        def may_have(inbox: str) -> bool:
            # A name may have passed on since its mail went into this session's spool.
            is_name = inbox.startswith(names.NAME)
            return inbox in line or (is_name and self._addresses.member_of(inbox) == record.member)

        tracker = self._tracker
        for mail in self._named(report.get("cut", []), may_have):
            # Only its start or a digest was shown. It stays held until the rest has been read.
            tracker.record(receipt_of(mail, "cut"))
        for mail in self._named(report.get("refused", []), may_have):
            reason = report.get("reason", "")
            tracker.settle(mail.inbox, mail.seq, "refused", reader=record.id, reason=reason)
        for mail in self._named(report.get("taken", []), may_have):
            tracker.settle(mail.inbox, mail.seq, reader=record.id)
        await self._expiry.expire(self._named(report.get("expired", []), may_have))
        await tracker.save()

    async def _is_gone(self, record: SessionRecord, event_id: str) -> bool:
        """Whether a message in the session's spool was cancelled, or is now another session's."""
        waiting = self._tracker.pending.with_id(plain_id(event_id))
        if waiting:
            readers = [self._addresses.reader(mail.inbox) for mail in waiting]
            return all(reader and reader.id != record.id for reader in readers)
        receipt = await self._receipts.latest(plain_id(event_id))
        if not receipt:
            return False
        reader = receipt.get("reader", record.id)
        return receipt["state"] == "cancelled" or reader not in self._addresses.line(record.id)

    def _named(self, event_ids: list[str], is_own: Callable[[str], bool]) -> list[Waiting]:
        pending = self._tracker.pending
        named = (mail for given in set(event_ids) for mail in pending.with_id(plain_id(given)))
        return sorted(mail for mail in named if is_own(mail.inbox))
