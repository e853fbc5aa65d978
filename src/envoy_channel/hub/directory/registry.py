"""The sessions that the hub knows, and which of them are running."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from nats.aio.msg import Msg

from envoy_channel.hub.directory.followers import Followers
from envoy_channel.hub.directory.leases import Leases
from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.limits import DAY_MS
from envoy_channel.hub.store.bus import HubBus, unheard
from envoy_channel.hub.store.layout import Store
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.util.clock import now_ms

PROBED_PLUGIN = "claude-envoy-py"
REDIAL_SECONDS = 10


class Probe:
    """Finds killed sessions without their help.

    The server says at once when a message has no subscriber, so an empty one on a relay subject
    tells whether its session is still connected. The verdict is in after any later round trip.
    """

    def __init__(self, bus: HubBus) -> None:
        self.missing: set[str] = set()
        self.replies: dict[str, str] = {}
        self._bus = bus

    async def send(self, record: SessionRecord) -> None:
        if _can_probe(record):
            reply = self._bus.expect(self._hear, from_session=True)
            self.replies[reply] = record.id
            await self._bus.publish(subjects.relay(record.id), b"", reply)

    def _hear(self, message: Msg) -> None:
        if unheard(message):
            self.missing.add(self.replies[message.subject])


class Registry:
    def __init__(self, store: Store) -> None:
        self.records: dict[str, SessionRecord] = {}
        self.followers = Followers()
        self.leases = Leases(now_ms())
        self.on_change: list[Callable[[str], None]] = []
        """Hears the id of a changed session, and of the one whose mail that affects."""
        self._store = store
        self._predecessors: dict[str, set[str]] = {}
        store.state.watch("session", self._take)
        store.feed.on_reset.append(self._rebase)

    async def sync(self) -> None:
        """Catch up with what other hubs have written."""
        await self._store.state.feed.sync()

    async def update(
        self, session_id: str, change: Callable[[SessionRecord], SessionRecord | None]
    ) -> None:
        """Change a known session. None from `change` forgets it."""
        await self.upsert(session_id, lambda old: change(old) if old.updated_at else None)

    async def upsert(
        self, session_id: str, change: Callable[[SessionRecord], SessionRecord | None]
    ) -> None:
        def stored(value: Json | None) -> Json | None:
            old = SessionRecord.read(value) if value else SessionRecord(id=session_id)
            new = change(old.in_stream(self._store.feed.id))
            return new.write() if new else None

        await self._store.state.update(f"session.{session_id}", stored)

    def heir(self, session_id: str) -> SessionRecord | None:
        """The session that gets this one's mail: itself, or the last in its line of `/clear`s."""
        record, seen = self.records.get(session_id), {session_id}
        while record and record.successor in self.records and record.successor not in seen:
            seen.add(record.successor)
            record = self.records[record.successor]
        return record

    def line(self, session_id: str) -> list[str]:
        """The session, and all whose mail it inherits."""
        found = [session_id]
        for later in found:
            found += self._predecessors.get(later, set()) - {session_id}
        return found

    def may_be_live(self, record: SessionRecord) -> bool:
        if not record.registered:
            return False
        if _can_probe(record):  # Its connection says more than its heartbeat.
            return now_ms() - record.last_seen < 7 * DAY_MS
        return self.leases.holds(record.last_seen, now_ms())

    @contextmanager
    def probe(self) -> Iterator[Probe]:
        probe = Probe(self._store.bus)
        try:
            yield probe
        finally:
            for reply in probe.replies:
                self._store.bus.forget(reply)

    async def live(self, records: Iterable[SessionRecord]) -> set[str]:
        """The ids of those that are running."""
        likely = [record for record in records if self.may_be_live(record)]
        with self.probe() as probe:
            for record in likely:
                await probe.send(record)
            if probe.replies:
                await self._store.bus.round_trip()
        return {record.id for record in likely} - probe.missing

    async def keeps_roles(self, record: SessionRecord) -> bool:
        """Whether it is running, or may be on its way back after the broker was down."""
        connected_for = time.monotonic() - self._store.bus.connected_at
        silent_for = (now_ms() - record.last_seen) / 1000
        if connected_for < min(REDIAL_SECONDS, silent_for):
            return record.registered and self.leases.holds(record.last_seen, now_ms())
        return bool(await self.live([record]))

    def _rebase(self) -> None:
        for record in list(self.records.values()):
            self._take(record.id, record.write())

    def _take(self, session_id: str, value: Json | None) -> None:
        former_heir = self.heir(session_id)
        old = self.records.pop(session_id, None) or SessionRecord(id=session_id)
        new = SessionRecord(id=session_id)
        if value:
            self.records[session_id] = new = SessionRecord.read(value).in_stream(
                self._store.feed.id
            )
        for topic in old.follows.keys() - new.follows.keys():
            self.followers.remove(topic, session_id)
        for topic, since in new.follows.items() - old.follows.items():
            self.followers.add(topic, session_id, since)
        if old.successor:
            self._predecessors[old.successor].discard(session_id)
            if not self._predecessors[old.successor]:
                del self._predecessors[old.successor]
        if new.successor:
            self._predecessors.setdefault(new.successor, set()).add(session_id)
        heirs = (heir.id for heir in (former_heir, self.heir(session_id)) if heir)
        for affected in dict.fromkeys((session_id, *heirs)):
            for callback in self.on_change:
                callback(affected)


def _can_probe(record: SessionRecord) -> bool:
    """Other clients would report a probe as a broken frame."""
    return record.registered and record.relayed and record.plugin == PROBED_PLUGIN
