"""A second copy of the direct mail that waits, and the repair of a damaged store from it.

nats-server drops a damaged record without a word, and often all that follow it in the same file.
So mail that still waits after a moment is copied, in batches, to another stream, which has files
of its own. A message that is listed there, and is neither in the store nor has a receipt, was
dropped. It is stored again, or reported as lost if there was no room to copy its body.
"""

import asyncio
import logging
from collections.abc import Iterator
from typing import NamedTuple, TypedDict, cast

import anyio

from envoy_channel.hub.mail import messages
from envoy_channel.hub.mail.expiry import Expiry
from envoy_channel.hub.mail.peers import Peers
from envoy_channel.hub.mail.pending import Waiting
from envoy_channel.hub.mail.receipts import Receipts
from envoy_channel.hub.mail.tracker import DeliveryTracker, StoredReceipt, receipt_of
from envoy_channel.hub.mail.writer import Writer
from envoy_channel.hub.store.layout import SPARE_BODIES, SPARE_LISTS, Store
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.tasks import Signal, each, persist, wait_set
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import read
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.records import Damage
from envoy_channel.util import jsontext
from envoy_channel.util.clock import DAY_MS, now_ms
from envoy_channel.util.errors import Refusal
from envoy_channel.util.tasks import background

COPY_SECONDS = 1
CHECK_SECONDS = 3600
RETRY_SECONDS = 30
BATCH = 200
BODY_SHARE = 0.5
LIST_SHARE = 0.9
"""Of the stream: past the first no more bodies are copied, and past the second nothing is."""
SETTLED_BEFORE_CHECK = 2000
REPORTED_MS = 7 * DAY_MS

log = logging.getLogger(__name__)


class SpareList(TypedDict):
    """One batch, as it is stored."""

    format: int
    messages: list[StoredReceipt]
    bodies: int
    """The sequence of the batch's envelopes, one to a line; 0 if they were not copied."""


class Spare(NamedTuple):
    receipt: StoredReceipt
    body: bytes
    """Empty if it was not copied."""


class Spares:
    """Owns the stream of spares and the count of damage. Of several hubs, the first does this."""

    def __init__(
        self,
        *,
        store: Store,
        tracker: DeliveryTracker,
        receipts: Receipts,
        writer: Writer,
        expiry: Expiry,
        peers: Peers,
        vanished: Signal[[str]],
    ) -> None:
        self._store = store
        self._tracker = tracker
        self._receipts = receipts
        self._writer = writer
        self._expiry = expiry
        self._peers = peers
        self._fresh: dict[str, StoredMessage] = {}
        """Direct mail that has just been stored. Most is settled before its turn comes."""
        self._vanished: set[str] = set()
        self._listed: set[str] = set()
        self._settled: set[str] = set()
        """Of the listed, those that this hub has settled since the last check."""
        self._damage: Damage | None = None
        self._arrived = asyncio.Event()
        self._doubt = asyncio.Event()
        self._turn = asyncio.Lock()
        store.feed.messages.listen(self._hear)
        store.state.watch("damage", self._take_damage)
        vanished.listen(self._note_vanished)
        tracker.recorded.listen(self._note_receipt)
        for sign in (store.feed.reset, store.bus.connections, peers.changed):
            sign.listen(self._doubt.set)

    @property
    def damage(self) -> Damage | None:
        recent = self._damage and now_ms() - self._damage["at"] < REPORTED_MS
        return self._damage if recent else None

    async def run(self) -> None:
        async def copy() -> None:
            if not self._fresh:
                await wait_set(self._arrived, None)
            await anyio.sleep(COPY_SECONDS)
            await self.copy_fresh()

        async def check() -> None:
            self._doubt.clear()
            pause = CHECK_SECONDS
            try:
                if self._peers.first:
                    await self.copy_fresh()
                    self._vanished.clear()
                    async with self._turn:
                        await self._check()
            except Refusal as refusal:  # A full disk may stay so, and a check reads much.
                log.warning("checking the store: %s", refusal)
                pause = RETRY_SECONDS
            await wait_set(self._doubt, pause)

        async with background() as tasks:
            tasks.start_soon(persist, "copying mail that waits", copy)
            await persist("checking the store", check)

    async def copy_fresh(self) -> None:
        async with self._turn:
            fresh = list(self._fresh.values())
            self._fresh = {}
            try:
                await self._copy(fresh)
            except BaseException:
                self._doubt.set()  # A check copies whatever is not listed.
                raise

    async def _check(self) -> None:
        """Mend what is missing, drop the spares that are no longer needed, and add what lacks."""
        pending = self._tracker.pending
        await pending.load_all()
        stream = self._store.spares
        last_seq = (await stream.info()).last_seq
        listed: set[str] = set()
        damage = self._damage
        async for page in stream.pages(SPARE_LISTS, 0, last_seq):
            for stored in page:
                listed |= await self._check_batch(stored.seq, jsontext.parse(stored.data))
        self._listed = listed
        self._settled &= listed
        if self._damage != damage:
            # Writing to a damaged file can make the broker drop the rest of it, so look again.
            await self._store.feed.start_afresh()
            return
        await self._store.feed.sync()
        known = listed | self._fresh.keys()
        unlisted = [mail for mail in pending.direct() if mail.event_id not in known]
        for start in range(0, len(unlisted), BATCH):
            await self._copy_stored(unlisted[start : start + BATCH])

    async def _check_batch(self, seq: int, batch: SpareList) -> set[str]:
        """Returns the ids that stay listed."""
        waiting = {r["event_id"] for r in batch["messages"] if self._waits(r["event_id"])}
        if len(waiting) == len(batch["messages"]):
            return waiting
        spares = await self._read(batch)
        left = [spare for spare in spares if spare.receipt["event_id"] not in waiting]
        ended = await each(self._has_ended, [spare.receipt["event_id"] for spare in left])
        unsettled = [spare for spare, has_ended in zip(left, ended, strict=True) if not has_ended]
        await self._tracker.pending.load_all()  # Some may have moved, or the feed started afresh.
        dropped = [spare for spare in unsettled if await self._was_dropped(spare.receipt)]
        await self._mend(dropped)
        await self._tracker.save()
        # A spare goes only once its message has a receipt.
        waiting.update(spare.receipt["event_id"] for spare in unsettled)
        waiting.difference_update(spare.receipt["event_id"] for spare in dropped if not spare.body)
        kept = [spare for spare in spares if spare.receipt["event_id"] in waiting]
        await self._write(kept)
        for old in filter(None, (seq, batch["bodies"])):
            await self._store.spares.delete(old)
        return waiting

    async def _has_ended(self, event_id: str) -> bool:
        if event_id in self._settled:
            return True
        receipt = await self._receipts.latest(event_id)
        return receipt is not None and "settled_at" in receipt

    async def _was_dropped(self, receipt: StoredReceipt) -> bool:
        """In this order, since a message leaves the index as it gets its receipt."""
        event_id = receipt["event_id"]
        return not self._waits(event_id) and not await self._has_ended(event_id)

    async def _mend(self, dropped: list[Spare]) -> None:
        if not dropped:
            return
        lost = [_described(spare) for spare in dropped if not spare.body]
        for receipt, body in dropped:
            if body:
                subject = subjects.inbox(receipt["recipient"])
                await self._writer.store(subject, read(body).envelope, makes_room=True, again=True)
        await self._expiry.give_up(lost)
        await self._store.feed.sync()
        recovered = len(dropped) - len(lost)
        log.warning("the store was damaged: %d messages recovered, %d lost", recovered, len(lost))

        def add(_: Json | None) -> Json:
            before = self.damage or {"recovered": 0, "lost": 0, "at": 0}
            return {
                "recovered": before["recovered"] + recovered,
                "lost": before["lost"] + len(lost),
                "at": now_ms(),
            }

        await self._store.state.update("damage.mail", add)

    async def _copy_stored(self, waiting: list[Waiting]) -> None:
        stored = await each(self._store.mail.get, [mail.seq for mail in waiting])
        await self._copy([message for message in stored if message])

    async def _copy(self, stored: list[StoredMessage]) -> None:
        spares = []
        for message in stored:
            waiting = Waiting.of(message)
            settled = self._tracker.is_settled(waiting.inbox, waiting.seq)
            if not settled or waiting.event_id in self._vanished:
                # Outside its strings, which never hold a bare one, JSON needs no line break.
                spares.append(Spare(receipt_of(waiting), message.data.replace(b"\n", b" ")))
        self._listed.update(spare.receipt["event_id"] for spare in spares)
        await self._write(spares)

    async def _write(self, spares: list[Spare]) -> None:
        stream = self._store.spares
        for batch in _batches(spares, self._store.bus.message_bytes):
            data = b"\n".join(spare.body for spare in batch)
            used = (await stream.info()).size
            if used > LIST_SHARE * stream.capacity:
                return
            bodies = 0
            if used + len(data) < BODY_SHARE * stream.capacity:
                bodies = (await stream.append(SPARE_BODIES, data)).seq
            listed: SpareList = {
                "format": 1,
                "messages": [spare.receipt if bodies else _described(spare) for spare in batch],
                "bodies": bodies,
            }
            await stream.append(SPARE_LISTS, jsontext.encode(listed))

    async def _read(self, batch: SpareList) -> list[Spare]:
        stored = await self._store.spares.get(batch["bodies"]) if batch["bodies"] else None
        bodies = stored.data.split(b"\n") if stored else [b""] * len(batch["messages"])
        return list(map(Spare, batch["messages"], bodies))

    def _waits(self, event_id: str) -> bool:
        return bool(self._tracker.pending.with_id(event_id))

    def _hear(self, message: StoredMessage) -> None:
        if message.event_id and self._peers.first:
            self._fresh[message.event_id] = message
            self._arrived.set()

    def _note_receipt(self, receipt: StoredReceipt) -> None:
        event_id = receipt["event_id"]
        if "settled_at" not in receipt:
            return
        self._fresh.pop(event_id, None)
        if event_id in self._listed:
            self._settled.add(event_id)
            # A check reads every list, so the more there are, the more it waits for.
            if len(self._settled) > max(SETTLED_BEFORE_CHECK, len(self._listed) // 2):
                self._doubt.set()

    def _note_vanished(self, event_id: str) -> None:
        if event_id in self._fresh:
            self._vanished.add(event_id)
        self._doubt.set()

    def _take_damage(self, _: str, stored: Json | None) -> None:
        self._damage = cast(Damage | None, stored)


def _described(spare: Spare) -> StoredReceipt:
    """Its receipt with `remains`, by which both sides can tell what it was if it is lost."""
    if "remains" in spare.receipt:
        return spare.receipt
    envelope = read(spare.body).envelope or {"event_id": spare.receipt["event_id"]}
    return {**spare.receipt, "remains": messages.remains(envelope)}


def _batches(spares: list[Spare], most_bytes: int) -> Iterator[list[Spare]]:
    batch: list[Spare] = []
    size = 0
    for spare in spares:
        if batch and (len(batch) == BATCH or size + len(spare.body) > most_bytes):
            yield batch
            batch = []
            size = 0
        batch.append(spare)
        size += len(spare.body) + 1
    if batch:
        yield batch
