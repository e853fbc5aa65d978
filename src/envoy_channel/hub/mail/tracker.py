"""What has become of each message: the inboxes' positions, and a receipt for settled mail.

Both are saved a moment after the answer that changed them, receipts first. A crash in that
moment sends the message again, and the session, which knows it, answers `done` again.
"""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterable
from typing import NotRequired

import anyio

from envoy_channel.hub.directory.names import ROLE
from envoy_channel.hub.mail.pending import PendingIndex, Waiting, short_id
from envoy_channel.hub.mail.position import Head, Marks, Position
from envoy_channel.hub.store.layout import RECEIPT_PREFIX, Store
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.tasks import Changes, Signal, Watchers, each, persist, wait_set
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.records import Receipt, ReceiptState
from envoy_channel.util import quick_json
from envoy_channel.util.clock import now_ms

SAVE_SECONDS = 0.05
RECEIPT_BATCH = 128


class StoredReceipt(Receipt):
    """A receipt as the hub keeps it. Its `recipient` is an inbox."""

    seq: int
    reply_to: NotRequired[str]
    reader: NotRequired[str]
    """The session that took it, if the inbox is not that session's own."""
    remains: NotRequired[Envelope]
    """What stays listed of a message that was never read, once its body is gone."""


def receipt_of(waiting: Waiting, state: ReceiptState = "stored") -> StoredReceipt:
    return {
        "event_id": waiting.event_id or "",
        "recipient": waiting.inbox,
        "state": state,
        "stored_at": waiting.stored_at,
        "seq": waiting.seq,
        "reply_to": waiting.reply_to,
    }


def read_receipt(message: StoredMessage) -> StoredReceipt:
    receipt: StoredReceipt = quick_json.parse(message.data)
    return receipt


class DeliveryTracker:
    """The one writer of positions and receipts. It owns the index of what is pending."""

    def __init__(self, store: Store, changes: Changes, counts: Counter[str]) -> None:
        self.pending = PendingIndex(store.feed, self._position, self._recall)
        self.watchers = Watchers()
        """Woken, by short id, when a message's receipt changes."""
        self.recorded: Signal[[StoredReceipt]] = Signal()
        """Each receipt that this hub writes."""
        self._store = store
        self._changes = changes
        self._counts = counts
        self._positions: dict[str, Position] = {}
        self._numbering = ""
        self._void: set[str] = set()
        """The inboxes whose positions were stored under another numbering."""
        self._unsaved: dict[str, list[StoredReceipt]] = {}
        """Receipts on their way to the store, by short id, oldest first."""
        self._dirty: set[str] = set()
        self._wake = asyncio.Event()
        self._saving = asyncio.Lock()
        store.state.watch("position", self._merge_head)
        store.state.watch("marks", self._merge_page)
        store.feed.reset.listen(self._rebase)

    # Reading.

    @property
    def furthest(self) -> int:
        return max((position.furthest for position in self._positions.values()), default=0)

    def is_done(self, inbox: str, seq: int) -> bool:
        return self._position(inbox).is_done(seq)

    def is_held(self, inbox: str, seq: int) -> bool:
        return self._position(inbox).is_held(seq)

    def is_settled(self, inbox: str, seq: int) -> bool:
        return self._position(inbox).is_settled(seq)

    def done_through(self, inbox: str) -> int:
        """Nothing up to here needs to be sent again."""
        return self._position(inbox).head.done_through

    def open(self, inbox: str) -> list[int]:
        return list(self._position(inbox).open)

    def held(self, inboxes: Iterable[str]) -> list[Waiting]:
        """The direct mail of these inboxes that waits in a spool."""
        return [mail for mail in self._direct(inboxes) if self.is_held(mail.inbox, mail.seq)]

    def count_pending(self, inboxes: list[str], reported_held: int, reported_cut: int) -> int:
        """Direct mail that has not reached a session, plus what is in its spool.

        A session that was killed before it could report has more there than it last said.
        Mail that was shown in part is still held, but no longer pending.
        """
        if not any(map(self.pending.of, inboxes)):
            return reported_held
        held = len(self.held(inboxes))
        return len(self._direct(inboxes)) - held + max(reported_held, held - reported_cut)

    async def written(self, event_id: str) -> dict[str, StoredReceipt]:
        """The last receipt of each message whose plain id starts so."""
        key = short_id(event_id)
        unsaved = list(self._unsaved.get(key, ()))
        stream = self._store.receipts
        last = await stream.last(RECEIPT_PREFIX + key)
        saved = [last] if last else []
        if last and read_receipt(last)["event_id"] != event_id:
            saved = await stream.scan(last.subject, 0, last.seq, bodies=True)
        found = [*map(read_receipt, saved), *unsaved, *self._unsaved.get(key, ())]
        found = [receipt for receipt in found if receipt["event_id"].startswith(event_id)]
        # Version 1 filed a receipt under its whole id. Mail that still waits is spared the look.
        if not found and key != event_id and not self.pending.with_id(event_id):
            last = await stream.last(RECEIPT_PREFIX + event_id)
            found = [read_receipt(last)] if last else []
        return {receipt["event_id"]: receipt for receipt in found}

    # Writing.

    def hand_out(self, inbox: str, seq: int) -> None:
        """A relay has come to this message, and wants no earlier one that it has not handed out."""
        self._position(inbox).hand_out(seq)

    def hold(self, inbox: str, seq: int) -> None:
        """The session has spooled it. Only direct mail is followed any further."""
        waiting = self.pending.of(inbox).get(seq)
        if waiting and waiting.event_id:
            self._position(inbox).hold(seq)
            self._changed(inbox)
        else:
            self.drop(inbox, seq)

    def settle(
        self,
        inbox: str,
        seq: int,
        state: ReceiptState = "delivered",
        *,
        reader: str = "",
        reason: str = "",
        remains: Envelope | None = None,
    ) -> None:
        waiting = self.drop(inbox, seq)
        if not waiting or not waiting.event_id:
            return
        receipt = receipt_of(waiting, state)
        receipt["settled_at"] = now_ms()
        if reader and reader != inbox:
            receipt["reader"] = reader
        if reason:
            receipt["reason"] = reason
        if remains:
            receipt["remains"] = remains
        self.record(receipt)

    def drop(self, inbox: str, seq: int) -> Waiting | None:
        """Settle a message that needs no receipt, or has one already."""
        self._position(inbox).settle(seq)
        self._changed(inbox)
        return self._unlist(inbox, seq)

    def record(self, receipt: StoredReceipt) -> None:
        """Keep a receipt, in place of any earlier one. The position stays as it is."""
        key = short_id(receipt["event_id"])
        self._unsaved.setdefault(key, []).append(receipt)
        self._counts[receipt["state"]] += 1
        self.watchers.wake(key)
        self.recorded.emit(receipt)
        self._wake.set()
        self._changes.announce()

    async def start_at(self, inbox: str, seq: int) -> None:
        """Count all up to `seq` as settled, on the word of a session that took it another way."""
        await self.pending.load(inbox)
        for taken in [earlier for earlier in self.pending.of(inbox) if earlier <= seq]:
            self.settle(inbox, taken)
        position = self._position(inbox)
        position.head = position.head.join(Head(seq, seq))
        self._changed(inbox)
        await self.save()

    async def forget(self, inbox: str) -> None:
        """Call once the inbox's messages are deleted: without its position, they would wait."""
        position = self._positions.pop(inbox, Position())
        keys = [f"marks.{inbox}.{number}" for number in {*position.pages, *position.changed_pages}]
        for key in [*keys, f"position.{inbox}"]:
            await self._store.state.update(key, lambda _: None)

    def pass_deleted(self, first_seq: int) -> None:
        """Drop the marks of messages that the stream no longer has.

        An inbox that no relay reads has no other way to move its head.
        """
        for inbox, position in self._positions.items():
            if position.pages:
                position.head = position.head.join(Head(first_seq - 1, first_seq - 1))
                position.changed_pages.update(position.pages)
                self._changed(inbox)

    # Saving.

    async def run(self) -> None:
        async def step() -> None:
            if not self._dirty and not self._unsaved:
                await wait_set(self._wake, None)
            await anyio.sleep(SAVE_SECONDS)
            await self.save()

        await persist("saving positions", step)

    async def save(self) -> None:
        """Return once all that was settled before this call is in the store."""
        async with self._saving:
            # All is noted at one moment, so no position that is written is ahead of its receipts.
            numbering = self._numbering
            receipts = [(key, receipt) for key, same in self._unsaved.items() for receipt in same]
            snapshots = {inbox: self._snapshot(inbox) for inbox in self._dirty}
            self._dirty = set()
            try:
                for start in range(0, len(receipts), RECEIPT_BATCH):
                    await self._save_receipts(receipts[start : start + RECEIPT_BATCH])
                await each(lambda item: self._save_position(*item, numbering), [*snapshots.items()])
            except BaseException:
                for inbox, snapshot in snapshots.items():
                    self._position(inbox).changed_pages.update(snapshot.pages)
                    self._dirty.add(inbox)
                raise

    def _snapshot(self, inbox: str) -> Position:
        """The head and the changed pages, as they are to be stored."""
        position = self._position(inbox)
        if self.pending.is_loaded(inbox):
            oldest = next(iter(self.pending.of(inbox)), None)
            position.advance(None if oldest is None else oldest - 1)
        else:
            position.advance(0)
        snapshot = Position()
        snapshot.head = position.head
        snapshot.pages = {n: position.pages.get(n, Marks()) for n in position.changed_pages}
        position.changed_pages.clear()
        return snapshot

    async def _save_receipts(self, receipts: list[tuple[str, StoredReceipt]]) -> None:
        messages = [(RECEIPT_PREFIX + key, quick_json.encode(receipt)) for key, receipt in receipts]
        await self._store.receipts.append_all(messages)
        for key, receipt in receipts:
            self._unsaved[key].remove(receipt)
            if not self._unsaved[key]:
                del self._unsaved[key]

    async def _save_position(self, inbox: str, snapshot: Position, numbering: str) -> None:
        def head(stored: Json | None) -> Json | None:
            if numbering != self._numbering:
                return stored
            return snapshot.head.join(Head.read(stored, numbering)).write(numbering)

        async def save_page(number: int) -> None:
            def page(stored: Json | None) -> Json | None:
                if numbering != self._numbering:
                    return stored
                marks = snapshot.pages[number].join(Marks.read(stored, numbering))
                return snapshot.uncovered(number, marks).write(numbering)

            await self._store.state.update(f"marks.{inbox}.{number}", page)

        # The head goes last, because one of version 1 holds marks of its own.
        await each(save_page, list(snapshot.pages))
        await self._store.state.update(f"position.{inbox}", head)

    async def _recall(self, inbox: str, stored: list[StoredMessage]) -> None:
        """Make up from the receipts for what a position has forgotten.

        A session drops what it has seen, but it has not seen what was cancelled, nor what the last
        holder of its name or role took. In a cluster, any election may have made it forget.
        """
        if inbox not in self._void and not self._store.feed.leader:
            return
        numbering = self._numbering
        direct = [mail for mail in stored if mail.event_id and not self.is_settled(inbox, mail.seq)]
        is_role = inbox.startswith(ROLE)
        if is_role and direct:  # Its mail may have moved to any other inbox, and wait there.
            others = [other for other in await self.pending.stored() if not other.startswith(ROLE)]
            await each(self.pending.load, others, width=16)

        async def recall(message: StoredMessage) -> None:
            event_id = message.event_id or ""
            moved = is_role and any(mail.inbox != inbox for mail in self.pending.with_id(event_id))
            receipt = (await self.written(event_id)).get(event_id)
            ended = (
                receipt and "settled_at" in receipt and (is_role or receipt["recipient"] == inbox)
            )
            if (moved or ended) and numbering == self._numbering:
                self.drop(inbox, message.seq)

        await each(recall, direct)
        if numbering == self._numbering:
            self._void.discard(inbox)

    def _merge_head(self, inbox: str, stored: Json | None) -> None:
        position = self._position(inbox)
        position.merge_head(stored, self._numbering)
        if stored and stored["stream_id"] != self._numbering:
            self._void.add(inbox)
        reached = itertools.takewhile(position.is_settled, self.pending.of(inbox))
        self._unlist_all(inbox, list(reached))

    def _merge_page(self, key: str, stored: Json | None) -> None:
        inbox, _, number = key.rpartition(".")
        marks = Marks.read(stored, self._numbering)
        if stored and stored["stream_id"] != self._numbering:  # The next save clears it away.
            self._position(inbox).changed_pages.add(int(number))
        self._unlist_all(inbox, list(self._position(inbox).merge_page(int(number), marks)))

    def _unlist_all(self, inbox: str, settled: list[int]) -> None:
        for seq in settled:
            self._unlist(inbox, seq)
        if settled:
            self._changes.announce()

    def _unlist(self, inbox: str, seq: int) -> Waiting | None:
        waiting = self.pending.remove(inbox, seq)
        if waiting and waiting.event_id:
            self.watchers.wake(short_id(waiting.event_id))
        return waiting

    def _direct(self, inboxes: Iterable[str]) -> list[Waiting]:
        waiting = (mail for inbox in inboxes for mail in self.pending.of(inbox).values())
        return [mail for mail in waiting if mail.event_id]

    def _position(self, inbox: str) -> Position:
        if inbox not in self._positions:
            self._positions[inbox] = Position()
        return self._positions[inbox]

    def _changed(self, inbox: str) -> None:
        self._dirty.add(inbox)
        self._wake.set()
        self._changes.announce()

    def _rebase(self) -> None:
        if self._numbering != self._store.feed.numbering:
            self._numbering = self._store.feed.numbering
            self._void.update(self._positions)
            self._positions.clear()
            self._store.state.retell("position")
            self._store.state.retell("marks")
