"""The sessions that the hub knows, and which of them are running."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from nats.aio.msg import Msg

from envoy_channel.hub.directory.followers import Followers
from envoy_channel.hub.directory.leases import Leases
from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.limits import MEMBER_LIST_BYTES
from envoy_channel.hub.services import Principal
from envoy_channel.hub.store.bus import HubBus, unheard
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.tasks import Signal
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.util.clock import DAY_MS, now_ms
from envoy_channel.util.errors import Refusal

PROBED_PLUGIN = "claude-envoy-py"
REDIAL_SECONDS = 10

Change = Callable[[SessionRecord], SessionRecord | None]


class Probe:
    """Finds killed sessions without their help.

    The server says at once when a message has no subscriber, so an empty one on a relay subject
    tells whether its session is still connected. The verdict is in after any later round trip.
    """

    def __init__(self, bus: HubBus) -> None:
        self.missing: set[str] = set()
        self.replies: dict[str, str] = {}
        self._asked: set[str] = set()
        self._bus = bus

    async def send(self, record: SessionRecord) -> None:
        if _can_probe(record) and record.id not in self._asked:
            self._asked.add(record.id)
            reply = self._bus.expect(self._hear, from_session=True)
            self.replies[reply] = record.id
            await self._bus.publish(subjects.relay(record.id), b"", reply)

    def _hear(self, message: Msg) -> None:
        if unheard(message):
            self.missing.add(self.replies[message.subject])


class Registry:
    """Owns the sessions' records, and the index of who follows what.

    `records` is this hub's copy, which another hub's write reaches a moment later. The methods
    that wait catch up first.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._records: dict[str, SessionRecord] = {}
        self.records: Mapping[str, SessionRecord] = self._records
        self.counts: Counter[str] = Counter()
        """How many of them each member of a team has."""
        self._list_bytes: Counter[str] = Counter()
        self._probes: dict[str, Probe] = {}
        self.followers = Followers()
        self.leases = Leases(now_ms())
        self.changed: Signal[[SessionRecord, SessionRecord]] = Signal()
        """A record before and after. A blank one stands for a session that is not known."""
        store.state.watch("session", self._take)
        store.feed.reset.listen(self._rebase)

    async def current(self) -> Mapping[str, SessionRecord]:
        """`records`, with all that any hub had written when this was called."""
        await self._store.state.sync()
        return self._records

    async def own(self, principal: Principal, session_id: str) -> SessionRecord | None:
        """The record, if there is one, of a session that `principal` may act as."""
        record = (await self.current()).get(session_id)
        if record:
            require_own(principal, record)
        return record

    async def update(self, session_id: str, change: Change) -> None:
        """Change a known session. None from `change` forgets it."""
        await self.upsert(session_id, lambda old: change(old) if old.updated_at else None)

    async def upsert(self, session_id: str, change: Change) -> None:
        def stored(value: Json | None) -> Json | None:
            old = SessionRecord.read(value) if value else SessionRecord(id=session_id)
            new = change(old.in_stream(self._store.feed.id))
            if new and new.member:
                self._check_growth(old, new)
            return new.write() if new else None

        await self._store.state.update(f"session.{session_id}", stored)

    def may_be_live(self, record: SessionRecord) -> bool:
        if not record.registered:
            return False
        if _can_probe(record):  # Its connection says more than its heartbeat.
            return now_ms() - record.last_seen < 7 * DAY_MS
        return self.has_lease(record)

    def has_lease(self, record: SessionRecord) -> bool:
        """Whether its heartbeat was heard lately."""
        return record.registered and self.leases.holds(record.last_seen, now_ms())

    @contextmanager
    def probe(self, session_id: str = "") -> Iterator[Probe]:
        """Callers that name the same session at the same time share one probe."""
        if session_id in self._probes:
            yield self._probes[session_id]
            return
        probe = Probe(self._store.bus)
        if session_id:
            self._probes[session_id] = probe
        try:
            yield probe
        finally:
            self._probes.pop(session_id, None)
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

    async def is_live(self, record: SessionRecord) -> bool:
        return bool(await self.live([record]))

    async def keeps_claims(self, record: SessionRecord) -> bool:
        """Whether it is running, or may be on its way back after the broker was down."""
        connected_for = time.monotonic() - self._store.bus.connected_at
        silent_for = (now_ms() - record.last_seen) / 1000
        if connected_for < min(REDIAL_SECONDS, silent_for):
            return self.has_lease(record)
        return await self.is_live(record)

    def _check_growth(self, old: SessionRecord, new: SessionRecord) -> None:
        growth = new.list_bytes - old.list_bytes
        if growth > 0 and self._list_bytes[new.member] + growth > MEMBER_LIST_BYTES:
            text = f"the topics of one member's sessions can take {MEMBER_LIST_BYTES} bytes in all"
            raise Refusal(413, f"{text}; unfollow some, or use a wildcard")

    def _rebase(self) -> None:
        for record in list(self._records.values()):
            self._take(record.id, record.write())

    def _take(self, session_id: str, value: Json | None) -> None:
        blank = SessionRecord(id=session_id)
        old = self._records.pop(session_id, blank)
        new = blank
        if value:
            new = SessionRecord.read(value).in_stream(self._store.feed.id)
            self._records[session_id] = new
        for record, sign in ((old, -1), (new, 1)):
            if record.member:
                self.counts[record.member] += sign
                self._list_bytes[record.member] += sign * record.list_bytes
        for topic in old.follows.keys() - new.follows.keys():
            self.followers.remove(topic, session_id)
        for topic, since in new.follows.items() - old.follows.items():
            self.followers.add(topic, session_id, since)
        self.changed.emit(old, new)


def require_own(principal: Principal, record: SessionRecord) -> None:
    """The one check that a caller may act as a session."""
    if principal.acts_for(record.member):
        return
    if record.last_seen and not record.member:
        raise Refusal(
            403, f"run `claude-envoy team assign {principal.member} {record.id}` on the server"
        )
    raise Refusal(403, f"session {record.id} is not one of {principal.member}'s")


def _can_probe(record: SessionRecord) -> bool:
    """Other clients would report a probe as a broken frame."""
    return record.registered and record.relayed and record.plugin == PROBED_PLUGIN
