"""Receiving under one session id: everything that starts again when the id changes."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

import anyio
import anyio.abc

from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.session.background import BackgroundRequests
from envoy_channel.session.bus import SessionBus
from envoy_channel.session.clock import wait_at_most
from envoy_channel.session.hub_client import HubClient
from envoy_channel.session.intake import Intake, Reactions
from envoy_channel.session.mailbox.mailbox import Mailbox
from envoy_channel.session.previous_ids import PreviousIds
from envoy_channel.session.profile import Profile
from envoy_channel.session.receive_mode import ReceiveMode
from envoy_channel.session.registration import Registration
from envoy_channel.session.roles import HeldRole
from envoy_channel.session.state.store import StateStore
from envoy_channel.session.topics import Topics
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 10.0


@dataclass
class SessionParts:
    """What outlasts a change of id."""

    profile: Profile
    link: HubClient
    mailbox: Mailbox
    roles: HeldRole
    recent: deque[Envelope] = field(default_factory=lambda: deque(maxlen=50))
    left: deque[str] = field(default_factory=deque)
    """Earlier ids that the listener has still to be told are gone."""


class Connection:
    def __init__(self, session_id: str, shared: SessionParts, store: StateStore) -> None:
        self.id, self.store = session_id, store
        self.registered = asyncio.Event()
        self.attempted = asyncio.Event()
        """Set once the first try at connecting and registering has ended, well or badly."""
        self._shared = shared
        self._problem: str | None = None
        self._due, self._report_due = asyncio.Event(), asyncio.Event()
        self._tasks: anyio.abc.TaskGroup = anyio.create_task_group()

        link, mailbox = shared.link, shared.mailbox
        background = self._background = BackgroundRequests(session_id, link, shared.profile)
        reactions = Reactions(self._removed_by_dispatch, background.reject, background.tell_of_loop)
        self._intake = Intake(session_id, store, mailbox, shared.recent, reactions)
        self._bus = SessionBus(link, f"claude-envoy-channel-{session_id}")
        self.registry = Registration(session_id, shared.profile, link, store, mailbox)
        sources = ReceiveMode(link, store, self._bus, self._intake, self.registry, self._tasks)
        self._sources, replay = sources, sources.replay
        self.topics = Topics(link, store, self._bus, sources.live, self.registry, replay)
        self._previous_ids = PreviousIds(shared.left, store, self.registry, replay, self._tasks)
        self._bus.on_dialled, self._bus.on_connected = sources.dialled, self._connected
        self._bus.on_failed = self.attempted.set
        self.registry.on_answer = sources.answered

    @property
    def problem(self) -> str | None:
        """Why mail is not arriving just now."""
        return self._bus.problem or self._problem

    @property
    def mode(self) -> str | None:
        return self._sources.mode

    def register_soon(self) -> None:
        self._due.set()

    def report_soon(self) -> None:
        self._report_due.set()

    def retire(self, *, cleared: bool) -> None:
        """The session has another id from this moment, though `run` takes a while to unwind."""
        self.registry.closed = True
        if cleared:
            self.store.succeeded()
        else:
            self._intake.closed = True

    async def run(self) -> None:
        """Until cancelled. The bus outlives the rest, so that open frames can still be refused."""
        connection = anyio.CancelScope(shield=True)

        async def hold_connection() -> None:
            with connection:
                await self._bus.run()

        async with self._tasks as tasks:
            try:
                await self._restore()
                tasks.start_soon(hold_connection)
                tasks.start_soon(self.store.run)
                self._sources.start(self._relay_is_down)
                tasks.start_soon(self._background.run)
                tasks.start_soon(self._keep_reported)
                tasks.start_soon(self._watch_spool)
                await self._keep_registered()
            finally:
                self.registry.closed = True
                with anyio.move_on_after(0.3, shield=True):
                    await self._sources.relay.close()
                    await self._bus.flush()
                connection.cancel()

    async def leave(self) -> None:
        """After `run`, if no other id follows. It is not worth starting a hub again for this."""
        if self.registry.tried:
            with anyio.move_on_after(1, shield=True), suppress(EnvoyError):
                await self.registry.deregister(self.id, revive=False)
                if self.registered.is_set():
                    await self.registry.report(revive=False)

    async def _restore(self) -> None:
        await self._bus.subscribe(subjects.relay(self.id), self._sources.relay.on_frame)
        await self.topics.restore()
        for kind in sorted(self.store.state.notices):
            self._intake.notify(kind)

    def _connected(self) -> None:
        # Not sooner, or a heartbeat could restart the relay before anything listens to it.
        self.registry.epoch = self._sources.relay.epoch
        self._due.set()

    async def _keep_registered(self) -> NoReturn:
        heartbeat, retry = self._shared.profile.heartbeat_seconds, FIRST_RETRY_SECONDS
        wait: float | None = None
        while True:
            await wait_at_most(self._due, wait)
            self._due.clear()
            if not (self._bus.connected or self.registered.is_set()):
                wait = None  # Registering before subscribing would lose the first frames.
            elif await self._heartbeat():
                wait, retry = heartbeat, FIRST_RETRY_SECONDS
            else:
                wait, retry = min(retry, heartbeat), min(2 * retry, LONGEST_RETRY_SECONDS)

    async def _heartbeat(self) -> bool:
        try:
            await self.topics.adopt()
            answer = await self._previous_ids.register()
            self.registered.set()
            await self._shared.roles.tend()
            self.attempted.set()
            await self.registry.withdraw(answer if self.topics.adopted else None)
        except EnvoyError as error:
            if self._problem is None:
                log.warning("%s", error)
            self._problem = str(error)
        else:
            self._problem = None
        self.attempted.set()
        await self._sources.after_heartbeat()
        self._report_due.set()
        return self._problem is None

    async def _relay_is_down(self) -> bool:
        if self._shared.link.local:  # Starting the hub again is better than going round it.
            self.register_soon()
            return False
        try:
            await self.registry.register()
        except EnvoyError:
            self.register_soon()
            return True
        return False

    async def _keep_reported(self) -> NoReturn:
        await self.registered.wait()
        while True:
            await self._report_due.wait()
            self._report_due.clear()
            with suppress(EnvoyError):  # The next heartbeat carries it.
                await self.registry.report()
            await anyio.sleep(0.05)

    async def _watch_spool(self) -> NoReturn:
        mailbox = self._shared.mailbox
        losses = mailbox.statistics().spool_losses
        while True:
            changed = mailbox.changed()
            self._report_due.set()
            if losses != (losses := mailbox.statistics().spool_losses) and self.registry.our_hub:
                self._sources.dialled()  # In a new epoch, the hub compares what the spool holds.
                self._connected()
            await changed.wait()
            await anyio.sleep(0.05)

    def _removed_by_dispatch(self, topics: list[str], stored_at: int) -> None:
        with suppress(subjects.BadSubject):
            named = self.store.state.follows.older_than(subjects.expand(topics), stored_at)
            if (forgotten := self.topics.forget(named)) and not self.registry.closed:
                self._tasks.start_soon(self.topics.let_go, forgotten)
