"""What has become of each message: the sessions' positions, and a receipt for settled mail.

Both are saved a moment after the answer that changed them, receipts first. A crash in that
moment sends the message again, and the session, which knows it, answers `done` again.
"""

import asyncio
import itertools
import json
from collections import Counter

from envoy_channel.hub.mail.pending import PendingIndex, Waiting
from envoy_channel.hub.mail.position import Position
from envoy_channel.hub.store.layout import RECEIPT_PREFIX, Store
from envoy_channel.hub.tasks import Changes, each, persist, wait_set
from envoy_channel.protocol.http import Json
from envoy_channel.util.clock import now_ms

SAVE_SECONDS = 0.05


class DeliveryTracker:
    def __init__(self, store: Store, changes: Changes, counts: Counter[str]) -> None:
        self.unsaved: dict[tuple[str, int], Json] = {}
        """Receipts on their way to the store, by event id and sequence."""
        self.watchers: dict[str, set[asyncio.Event]] = {}
        """Set when the mail with that event id is settled."""
        self._store = store
        self._changes = changes
        self._counts = counts
        self._positions: dict[str, Position] = {}
        self._stream_id = ""
        self._dirty: set[str] = set()
        self._wake = asyncio.Event()
        store.state.watch("position", self._merge)
        store.feed.on_reset.append(self._rebase)
        self.backlog = PendingIndex(store.feed, self.position)

    @property
    def furthest(self) -> int:
        return max((position.through for position in self._positions.values()), default=0)

    def position(self, session_id: str) -> Position:
        if session_id not in self._positions:
            self._positions[session_id] = Position()
        return self._positions[session_id]

    def pending(self, line: list[str], reported_held: int, reported_cut: int) -> int:
        """Direct mail that has not reached a session, plus what is in its spool.

        A session that was killed before it could report has more there than it last said.
        Mail that was shown in part is still held, but no longer pending.
        """
        direct = sum(
            bool(mail.event_id) for name in line for mail in self.backlog.of(name).values()
        )
        held = sum(len(self.position(name).held & self.backlog.of(name).keys()) for name in line)
        return direct - held + max(reported_held, held - reported_cut)

    def hold(self, session_id: str, seq: int) -> None:
        waiting = self.backlog.of(session_id).get(seq)
        if waiting and waiting.event_id:
            self.position(session_id).hold(seq)
            self._changed(session_id)
        else:
            self.settle(session_id, seq)

    def note_cut(self, waiting: Waiting) -> None:
        """Only its start or a digest was shown. It stays held until the rest has been read."""
        if waiting.event_id:
            receipt = {**receipt_of(waiting), "state": "cut", "seq": waiting.seq}
            self.unsaved[waiting.event_id, waiting.seq] = receipt
            self._tell_watchers(waiting)
            self._changed(waiting.recipient)

    def settle(self, session_id: str, seq: int, state: str = "delivered", **more: object) -> None:
        waiting = self.drop(session_id, seq)
        if waiting and waiting.event_id:
            self._counts[state] += 1
            self.unsaved[waiting.event_id, seq] = {
                **receipt_of(waiting),
                "state": state,
                "settled_at": now_ms(),
                "seq": seq,
                **more,
            }

    def drop(self, session_id: str, seq: int) -> Waiting | None:
        """Settle a message that needs no receipt, or has one already."""
        self.position(session_id).settle(seq)
        if waiting := self.backlog.remove(session_id, seq):
            self._tell_watchers(waiting)
        self._changed(session_id)
        return waiting

    async def start_at(self, session_id: str, seq: int) -> None:
        """Count all up to `seq` as settled, on the word of a session that took it another way."""
        position = Position(seq).write(self._stream_id)
        await self._store.state.update(f"position.{session_id}", lambda old: old or position)

    async def forget(self, session_id: str) -> None:
        await self._store.state.update(f"position.{session_id}", lambda _: None)
        self._positions.pop(session_id, None)

    async def run(self) -> None:
        async def step() -> None:
            if not self._dirty:
                await wait_set(self._wake, None)
            await asyncio.sleep(SAVE_SECONDS)
            await self.save()

        await persist("saving positions", step)

    async def save(self) -> None:
        stream_id, dirty, self._dirty = self._stream_id, self._dirty, set()
        positions = {name: self.position(name).write(stream_id) for name in dirty}

        async def save_position(name: str) -> None:
            def merged(stored: Json | None) -> Json | None:
                if stream_id != self._stream_id:
                    return stored
                position = Position.read(stored, stream_id)
                position.merge(Position.read(positions[name], stream_id))
                return position.write(stream_id)

            await self._store.state.update(f"position.{name}", merged)

        try:
            await each(self._save_receipt, list(self.unsaved.items()), width=512)
            await each(save_position, list(positions))
        except BaseException:
            self._dirty |= dirty
            raise

    async def _save_receipt(self, item: tuple[tuple[str, int], Json]) -> None:
        key, receipt = item
        await self._store.receipts.append(RECEIPT_PREFIX + key[0], json.dumps(receipt).encode())
        if self.unsaved.get(key) is receipt:  # A cut message may have been read meanwhile.
            del self.unsaved[key]

    def _changed(self, session_id: str) -> None:
        self._dirty.add(session_id)
        self._wake.set()
        self._changes.announce()

    def _merge(self, session_id: str, stored: Json | None) -> None:
        position = self.position(session_id)
        if position.merge(Position.read(stored, self._stream_id)):
            backlog = self.backlog.of(session_id)
            reached = itertools.takewhile(lambda seq: seq <= position.through, backlog)
            for seq in list(filter(position.is_settled, reached)):
                self._tell_watchers(backlog[seq])
                self.backlog.remove(session_id, seq)
            self._changes.announce()

    def _tell_watchers(self, waiting: Waiting) -> None:
        for watcher in self.watchers.get(waiting.event_id or "", ()):
            watcher.set()

    def _rebase(self) -> None:
        if self._stream_id != self._store.feed.id:
            self._stream_id = self._store.feed.id
            self._positions.clear()


def receipt_of(waiting: Waiting) -> Json:
    return {
        "event_id": waiting.event_id,
        "recipient": waiting.recipient,
        "state": "stored",
        "stored_at": waiting.stored_at,
    }
