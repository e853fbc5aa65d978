"""One hub: its parts put together, and their background work.

A message goes `Submit` → `Writer` → the stream → its `Feed` → the `Relay` of the session that
`Addresses` points its inbox at. The session's answer goes to the `DeliveryTracker`.
"""

import contextlib
import logging
import time
from collections import Counter, deque
from collections.abc import AsyncIterator

import anyio
from starlette.requests import HTTPConnection

from envoy_channel import __version__
from envoy_channel.hub import desktop
from envoy_channel.hub.allowance import DailyAllowance
from envoy_channel.hub.auth import Access
from envoy_channel.hub.directory.addresses import Addresses
from envoy_channel.hub.directory.names import ROLE, Viewpoint
from envoy_channel.hub.directory.registry import Registry
from envoy_channel.hub.directory.resolver import Resolver
from envoy_channel.hub.directory.roles import Roles
from envoy_channel.hub.directory.sessions import ADDITIONS, Sessions, seen_by
from envoy_channel.hub.history.service import History
from envoy_channel.hub.limits import Limits
from envoy_channel.hub.mail.cancel import Canceller
from envoy_channel.hub.mail.expiry import Expiry
from envoy_channel.hub.mail.forwards import Forwards
from envoy_channel.hub.mail.peers import Peers
from envoy_channel.hub.mail.promises import PromiseKeeper
from envoy_channel.hub.mail.raw_publishes import RawPublishes
from envoy_channel.hub.mail.receipts import Receipts
from envoy_channel.hub.mail.relay import RelayParts
from envoy_channel.hub.mail.relays import Relays
from envoy_channel.hub.mail.replies import ReplyFinder
from envoy_channel.hub.mail.reports import Reports
from envoy_channel.hub.mail.senders import Senders
from envoy_channel.hub.mail.spares import Spares
from envoy_channel.hub.mail.submit import Submit
from envoy_channel.hub.mail.sweeper import Sweeper
from envoy_channel.hub.mail.tracker import DeliveryTracker
from envoy_channel.hub.mail.writer import Writer
from envoy_channel.hub.services import Bucket, Follow, Principal, Site, Stored
from envoy_channel.hub.store.bus import HubBus
from envoy_channel.hub.store.layout import Store
from envoy_channel.hub.store.stream import Disk
from envoy_channel.hub.tasks import Changes, Signal, persist, wait_set
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.protocol.records import (
    Cancelled,
    Health,
    Origin,
    Resolved,
    SendRequest,
    Sent,
    SessionRow,
)
from envoy_channel.util import memory
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import EnvoyError, Refusal
from envoy_channel.util.tasks import background

OPEN_SECONDS = 30
CHORE_SECONDS = 15
SWEEP_SECONDS = 3600
SHRINK_SECONDS = 10
BURST_BYTES = 2**20

log = logging.getLogger(__name__)


class Hub:
    """Owns the parts and their tasks. It is also the `Services` that extensions are given."""

    def __init__(
        self,
        site: Site,
        access: Access,
        bus: HubBus,
        replicas: int | None = 1,
        disk: Disk | None = None,
    ) -> None:
        self.site = site
        self.access = access
        self.limits = Limits.read(site.env)
        self.counts: Counter[str] = Counter()
        self.store = Store(bus, self.limits, replicas, disk)
        self.peers = Peers(bus)
        self._changes = Changes()
        self._swept_at = 0
        self.tracker = DeliveryTracker(self.store, self._changes, self.counts)
        self._build_directory()
        self._build_intake()
        self._build_delivery()
        self.history = History(self, self.store, self.limits, self.tracker.save)
        self.addresses.changed.listen(lambda _: self._changes.announce())
        self.store.feed.messages.listen(lambda _: self._changes.announce())

    def _build_directory(self) -> None:
        self.registry = Registry(self.store)
        self.addresses = Addresses(self.store.state, self.registry)
        self.roles = Roles(self.store.state, self.registry, self._changes)
        self.resolver = Resolver(self.registry, self.addresses, self.roles, self.limits)
        self.directory = Sessions(
            store=self.store,
            registry=self.registry,
            addresses=self.addresses,
            roles=self.roles,
            tracker=self.tracker,
            peers=self.peers,
            limits=self.limits,
        )

    def _build_intake(self) -> None:
        feed = self.store.feed
        events_today = DailyAllowance(self.bucket("events"))
        self._writer = Writer(
            feed, self.tracker, self.addresses.member_of, self.counts, events_today
        )
        self.receipts = Receipts(self.store, self.tracker, self.addresses)
        self.senders = Senders(
            self.registry, self.addresses, self.resolver, self.roles, self.limits
        )
        self.forwards = Forwards(
            feed, self._writer, self.registry, self.roles, self.tracker, self.limits
        )
        self.submit = Submit(
            mail=self.store.mail,
            writer=self._writer,
            forwards=self.forwards,
            receipts=self.receipts,
            senders=self.senders,
            registry=self.registry,
            addresses=self.addresses,
            resolver=self.resolver,
            limits=self.limits,
        )
        self._raw_publishes = RawPublishes(
            self.store, self.registry, self._writer, self.forwards, self.peers
        )

    def _build_delivery(self) -> None:
        vanished: Signal[[str]] = Signal()
        parts = RelayParts(
            self.store,
            self.registry,
            self.addresses,
            self.tracker,
            self.counts,
            vanished,
            self.senders.sent,
        )
        self.relays = Relays(parts, self.peers)
        expiry = Expiry(self.addresses, self.resolver, self.tracker, self.receipts, self._writer)
        self.replies = ReplyFinder(self.store.feed, self.addresses, self.tracker, self.receipts)
        self._promises = PromiseKeeper(
            registry=self.registry,
            addresses=self.addresses,
            senders=self.senders,
            receipts=self.receipts,
            replies=self.replies,
            writer=self._writer,
            peers=self.peers,
        )
        self.reports = Reports(
            self.registry, self.addresses, self.tracker, self.receipts, expiry, self._promises
        )
        self._canceller = Canceller(
            bus=self.store.bus,
            registry=self.registry,
            addresses=self.addresses,
            senders=self.senders,
            tracker=self.tracker,
            receipts=self.receipts,
            relays=self.relays,
            forwards=self.forwards,
        )
        self.sweeper = Sweeper(
            store=self.store,
            registry=self.registry,
            addresses=self.addresses,
            roles=self.roles,
            tracker=self.tracker,
            expiry=expiry,
            limits=self.limits,
        )
        self._spares = Spares(
            store=self.store,
            tracker=self.tracker,
            receipts=self.receipts,
            writer=self._writer,
            expiry=expiry,
            peers=self.peers,
            vanished=vanished,
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The connection outlasts the parts that use it."""
        async with background() as connection:
            connection.start_soon(self.store.bus.run)
            await self._open()
            async with background() as tasks:
                tasks.start_soon(self.store.run)
                tasks.start_soon(self.peers.run)
                tasks.start_soon(self.addresses.run)
                tasks.start_soon(self.tracker.run)
                tasks.start_soon(self.relays.run)
                tasks.start_soon(self._raw_publishes.run)
                tasks.start_soon(self._spares.run)
                tasks.start_soon(self._promises.run)
                tasks.start_soon(self.history.run)
                tasks.start_soon(persist, "tidying up", self._do_chores)
                tasks.start_soon(self._shrink_after_bursts)
                if notifier := desktop.for_site(self.site, "new message"):
                    self.submit.told_person.listen(lambda: notifier.add(1))
                    tasks.start_soon(persist, "desktop notifications", notifier.show_next)
                yield
                with anyio.move_on_after(2), contextlib.suppress(Refusal):
                    await self.store.bus.round_trip()
                    await self.tracker.save()
                    await self._spares.copy_fresh()

    async def health(self) -> Health:
        health = Health(status="healthy", hub=ADDITIONS, release=__version__, idempotency_keys=True)
        try:
            with anyio.fail_after(2):
                crowded = await self.sweeper.is_crowded()
        except (EnvoyError, TimeoutError) as error:
            cause = str(error) or "envoy: the message bus did not answer"
            return {**health, "status": "unhealthy", "error": cause}
        troubles = [
            f"{stream.name} takes no writes" for stream in self.store.streams if stream.stuck
        ]
        if crowded or not self.store.mail.has_room():
            troubles.append("room is running out")
        if damage := self._spares.damage:
            health["damage"] = damage
            if damage["lost"]:
                troubles.append("the store was damaged, and mail was lost")
        return {**health, "status": "degraded", "error": troubles[0]} if troubles else health

    # What follows is documented in `Services`.

    def caller(self, request: HTTPConnection) -> Principal:
        return self.access.require(request)

    def is_revoked(self, principal: Principal) -> bool:
        return self.access.is_revoked(principal)

    def bucket(self, name: str) -> Bucket:
        return self.store.bucket(name)

    async def publish(self, envelope: Envelope) -> Stored:
        return await self.submit.deposit(envelope)

    async def send(self, principal: Principal, message: SendRequest) -> list[Sent]:
        return await self.submit.send(principal, message)

    async def cancel(self, principal: Principal, event_id: str, origin: Origin) -> Cancelled:
        return await self._canceller.cancel(principal, event_id, origin)

    async def mark_read(self, principal: Principal, event_ids: list[str]) -> None:
        await self.reports.from_person(principal, event_ids)

    async def resolve(self, principal: Principal, address: str, origin: Origin) -> Resolved:
        viewpoint = (await self.senders.decide(principal, origin)).viewpoint
        inbox = await self.resolver.resolve(address, viewpoint)
        resolved: Resolved = {"inbox": inbox, "address": self.resolver.spell(inbox, viewpoint)}
        session = self.addresses.reader(inbox)
        if inbox.startswith(ROLE):
            session = self.roles.claimant(inbox.removeprefix(ROLE))
        if session:
            resolved["session"] = seen_by(principal, await self.directory.row(session))
        return resolved

    async def sessions(self, *, stopped: bool = False) -> list[SessionRow]:
        return await self.directory.rows(stopped=stopped)

    async def session(self, session_id: str) -> SessionRow | None:
        return await self.directory.listed_row(session_id)

    def follows(self, prefix: str) -> list[Follow]:
        return self.directory.follows(prefix)

    def line(self, session_id: str) -> list[str]:
        present = self.addresses.reader(session_id)
        return self.addresses.line(present.id if present else session_id)

    def inboxes(self, session_id: str) -> list[str]:
        present = self.addresses.reader(session_id)
        return self.addresses.inboxes(present.id if present else session_id)

    def member_of(self, inbox: str) -> str:
        return self.addresses.member_of(inbox)

    def address_of(self, inbox: str) -> str:
        return self.resolver.spell(inbox, Viewpoint(self.addresses.member_of(inbox)))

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
                await self._check_stream_end()
                return
            except Refusal as error:
                if time.monotonic() > deadline or "authorization" in str(error).lower():
                    raise EnvoyError(f"cannot use NATS: {error}") from error
                if said != str(error):
                    said = str(error)
                    log.warning("waiting up to %d s for NATS: %s", OPEN_SECONDS, error)
                await anyio.sleep(0.1)

    async def _check_stream_end(self) -> None:
        """A stream that was cut short would give new mail the sequences of mail that is settled."""
        stream = await self.store.feed.sync()
        records = self.registry.records.values()
        follows = (since for record in records for since in record.follows.values())
        if max([self.tracker.furthest, *follows]) > stream.last_seq and not stream.leader:
            log.warning("the stream has lost its end; sessions get all of it again")
            await self.store.mail.renew_id()
            await self.store.feed.sync()

    async def _shrink_after_bursts(self) -> None:
        """Twice after each, since the history and the spares hold a burst for some seconds."""
        feed = self.store.feed
        sizes = deque([feed.size], maxlen=3)
        while True:
            await anyio.sleep(SHRINK_SECONDS)
            sizes.append(feed.size)
            if max(sizes) - min(sizes) > BURST_BYTES:
                memory.release_freed()

    async def _do_chores(self) -> None:
        shortest = min(self.limits.mail_seconds, self.limits.event_seconds)
        await anyio.sleep(min(1, shortest / 8))
        await wait_set(self._writer.refused, min(CHORE_SECONDS, shortest / 8))
        started = now_ms()
        self.registry.leases.tick(started)
        due = abs(started - self._swept_at) > min(SWEEP_SECONDS, shortest / 4) * 1000
        if self.peers.first and (due or await self.sweeper.is_needed()):
            await self.history.secure()
            await self.sweeper.sweep()
        elif due:
            await self.sweeper.follow_sweep()
        if due:
            self._swept_at = started
            live = await self.registry.live(self.registry.records.values())
            self.relays.keep_only(live, started - SWEEP_SECONDS * 1000)
