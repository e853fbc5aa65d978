"""One hub: its parts put together, and their background work."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator

from starlette.requests import HTTPConnection

from envoy_channel.hub.auth import Access
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.directory.roles import Roles
from envoy_channel.hub.directory.sessions import Sessions
from envoy_channel.hub.limits import Limits
from envoy_channel.hub.mail.expiry import Expiry
from envoy_channel.hub.mail.forwards import Forwards
from envoy_channel.hub.mail.peers import Peers
from envoy_channel.hub.mail.raw_publishes import RawPublishes
from envoy_channel.hub.mail.receipts import Receipts
from envoy_channel.hub.mail.relays import Relays
from envoy_channel.hub.mail.submit import Submit
from envoy_channel.hub.mail.sweeper import Sweeper
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.mail.writer import Writer
from envoy_channel.hub.services import Bucket, Mail, Principal, Site, Stored
from envoy_channel.hub.store.bus import HubBus
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.tasks import Changes, persist, wait_set
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.protocol.http import Json
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import EnvoyError, Refusal

OPEN_SECONDS = 30
CHORE_SECONDS = 15
SWEEP_SECONDS = 3600

log = logging.getLogger(__name__)


class Hub:
    """Also the `Services` that extensions are given."""

    def __init__(self, site: Site, access: Access, bus: HubBus, replicas: int | None = 1) -> None:
        self.site = site
        self.access = access
        self.limits = limits = Limits.read(site.env)
        self.counts: Counter[str] = Counter()
        self._changes = changes = Changes()
        self.store = store = Store(bus, limits, replicas)
        self.peers = peers = Peers(bus)
        # The order matters: the feed's listeners run as they were added, and relays come last.
        self.tracker = tracker = DeliveryTracker(store, changes, self.counts)
        self.registry = registry = Registry(store)
        self.relays = Relays(store, registry, tracker, peers, self.counts)
        self.roles = roles = Roles(store.state, registry, changes)
        self.directory = Sessions(store, registry, tracker, roles, peers, limits)
        self.receipts = Receipts(store, tracker)
        self._writer = writer = Writer(store.feed, tracker.backlog, self.counts)
        self.forwards = Forwards(store.feed, writer, registry, roles, tracker, limits)
        self.post = Submit(store.mail, writer, self.forwards, registry, roles, limits)
        self.expiry = Expiry(store, registry, tracker, self.receipts, writer)
        self.sweeper = Sweeper(store, registry, tracker, self.expiry, roles, limits)
        self._raw_publishes = RawPublishes(store, registry, writer, self.forwards, peers)
        self._swept_at = 0
        registry.on_change.append(lambda _: changes.announce())
        store.feed.on_message.append(lambda _: changes.announce())

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        store = self.store
        tasks = [asyncio.create_task(store.bus.run())]
        try:
            await self._open()
            parts = (store, store.feed, store.state.feed, self.peers, self.tracker, self.relays)
            tasks += [asyncio.create_task(part.run()) for part in (*parts, self._raw_publishes)]
            tasks.append(asyncio.create_task(persist("tidying up", self._do_chores)))
            yield
            with contextlib.suppress(Refusal, TimeoutError):
                async with asyncio.timeout(2):
                    await store.bus.round_trip()
                    await self.tracker.save()
        finally:
            for task in reversed(tasks):
                task.cancel()
            await asyncio.wait(tasks, timeout=2)

    def caller(self, request: HTTPConnection) -> Principal:
        return self.access.require(request)

    def bucket(self, name: str) -> Bucket:
        return self.store.bucket(name)

    async def publish(self, envelope: Envelope) -> Stored:
        return await self.post.deposit(envelope)

    async def send(self, message: Json, caller: Principal) -> Json:
        return await self.post.send(message, caller)

    async def sessions(self, *, stopped: bool = False) -> list[Json]:
        return await self.directory.rows(stopped=stopped)

    def line(self, session_id: str) -> list[str]:
        heir = self.registry.heir(session_id)
        return self.registry.line(heir.id if heir else session_id)

    def member_of(self, session_id: str) -> str:
        record = self.registry.records.get(session_id)
        return record.member if record else ""

    async def recent_mail(self, limit: int = 100) -> list[Mail]:
        return await self.receipts.recent(limit)

    async def wait_for_change(self, seen: int) -> int:
        return await self._changes.wait(seen)

    def announce_change(self) -> None:
        self._changes.announce()

    async def _open(self) -> None:
        deadline = time.monotonic() + OPEN_SECONDS
        said = ""
        while True:
            try:
                await self.store.bus.wait_connected(0.5)
                await self.store.open()
                stream = await self.store.feed.sync()
                follows = (s for r in self.registry.records.values() for s in r.follows.values())
                furthest = max([self.tracker.furthest, *follows])
                if furthest > stream.last_seq and not stream.clustered:
                    log.warning("the stream has lost its end; sessions get all of it again")
                    await self.store.mail.renew_id()
                    await self.store.feed.sync()
                return
            except Refusal as error:
                if time.monotonic() > deadline or "authorization" in str(error).lower():
                    raise EnvoyError(f"cannot use NATS: {error}") from error
                if said != str(error):
                    said = str(error)
                    log.warning("waiting up to %d s for NATS: %s", OPEN_SECONDS, error)
                await asyncio.sleep(0.1)

    async def _do_chores(self) -> None:
        shortest = min(self.limits.mail_seconds, self.limits.event_seconds)
        await asyncio.sleep(min(1, shortest / 8))
        await wait_set(self._writer.refused, min(CHORE_SECONDS, shortest / 8))
        started = now_ms()
        self.registry.leases.tick(started)
        due = abs(started - self._swept_at) > min(SWEEP_SECONDS, shortest / 4) * 1000
        if self.peers.first and (due or await self.sweeper.is_needed()):
            await self.sweeper.sweep()
        elif due:
            await self.sweeper.follow_sweep()
        if due:
            self._swept_at = started
            live = await self.registry.live(self.registry.records.values())
            self.relays.keep_only(live, started - SWEEP_SECONDS * 1000)
