"""Answers what became of a message, and lists the latest mail."""

import asyncio
import hashlib
import heapq
import json
import re
import time

from envoy_channel.hub.mail.tracker import DeliveryTracker, receipt_of
from envoy_channel.hub.services import Mail
from envoy_channel.hub.store.layout import RECEIPT_PREFIX, Store
from envoy_channel.hub.tasks import each, wait_set
from envoy_channel.protocol import envelope
from envoy_channel.protocol.http import Json
from envoy_channel.util.errors import Refusal

_PUBLIC = ("event_id", "recipient", "state", "stored_at", "settled_at", "reason")
_PLAIN_ID = re.compile(r"[\w:=-]{1,128}", re.ASCII)


def receipt_key(event_id: str) -> str:
    """An event id as it goes into a header and a subject."""
    if _PLAIN_ID.fullmatch(event_id):
        return event_id
    return hashlib.sha256(event_id.encode(errors="replace")).hexdigest()


class Receipts:
    def __init__(self, store: Store, tracker: DeliveryTracker) -> None:
        self._store = store
        self._tracker = tracker

    async def find(self, event_id: str, wait: float) -> Json:
        """The receipt, once the message is settled or `wait` seconds have passed."""
        key, changed = receipt_key(event_id), asyncio.Event()
        deadline = time.monotonic() + wait
        watchers = self._tracker.watchers.setdefault(key, set())
        watchers.add(changed)
        try:
            # Mail kept for a role moves to another inbox, which is a change and not yet its end.
            while (receipt := await self._look_up(key)) and receipt["state"] == "stored":
                if (left := deadline - time.monotonic()) <= 0:
                    break
                await wait_set(changed, left)
        finally:
            watchers.remove(changed)
            if not watchers:
                del self._tracker.watchers[key]
        if not receipt:
            raise Refusal(404, f"no receipt for {event_id[:128]}: only direct mail has one")
        return _public(receipt, event_id)

    async def settled(self, key: str) -> Json | None:
        for (event_id, _), unsaved in self._tracker.unsaved.items():
            if event_id == key:
                return unsaved
        message = await self._store.receipts.last(RECEIPT_PREFIX + key)
        return json.loads(message.data) if message else None

    async def recent(self, limit: int) -> list[Mail]:
        await self._tracker.backlog.load_all()
        waiting = (mail for same in self._tracker.backlog.by_event.values() for mail in same)
        found = [{**receipt_of(mail), "seq": mail.seq} for mail in heapq.nlargest(limit, waiting)]
        found += self._tracker.unsaved.values()
        last = (await self._store.receipts.info()).last_seq
        saved = await each(self._store.receipts.get, range(max(last - limit, 0) + 1, last + 1))
        found += (json.loads(message.data) for message in saved if message)
        newest = {(receipt["seq"], receipt["event_id"]): receipt for receipt in found}
        latest = sorted(newest.values(), key=lambda r: (r["stored_at"], r["seq"]))[-limit:]
        return [mail for mail in await each(self._with_envelope, latest) if mail]

    async def _look_up(self, key: str) -> Json | None:
        backlog = self._tracker.backlog
        if receipt := await self.settled(key):
            return receipt
        if key not in backlog.by_event:
            await self._store.feed.sync()
            await backlog.load_all()
        if waiting := backlog.by_event.get(key):
            return receipt_of(waiting[0])
        return await self.settled(key)  # It may have left the backlog during those waits.

    async def _with_envelope(self, receipt: Json) -> Mail | None:
        message = await self._store.mail.get(receipt["seq"])
        if message and message.event_id == receipt["event_id"]:
            found = envelope.read(message.data).envelope
        else:
            found = receipt.get("remains", {})
        return Mail(found, _public(receipt, found.get("event_id", ""))) if found else None


def _public(receipt: Json, event_id: str) -> Json:
    return {name: receipt[name] for name in _PUBLIC if name in receipt} | {"event_id": event_id}
