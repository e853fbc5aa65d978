"""Receiving under one session id: everything that starts again when the id changes."""

import asyncio
import logging
import uuid
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

import anyio
import anyio.abc

from envoy_channel.delivery.notices import Notice
from envoy_channel.errors import EnvoyError
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.protocol.http import Json
from envoy_channel.session.bus import Bus
from envoy_channel.session.clock import now_ms, wait_at_most
from envoy_channel.session.errands import Errands
from envoy_channel.session.intake import Intake, Reactions
from envoy_channel.session.link import Link
from envoy_channel.session.live import Live
from envoy_channel.session.mailbox import Mailbox
from envoy_channel.session.profile import Profile
from envoy_channel.session.registry import Registry
from envoy_channel.session.relay import Relay
from envoy_channel.session.replay import Replay
from envoy_channel.session.roles import Roles
from envoy_channel.session.store import Store
from envoy_channel.session.succession import Succession
from envoy_channel.session.topics import Topics

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 10.0


@dataclass
class Shared:
    """What outlasts a change of id."""

    profile: Profile
    link: Link
    mailbox: Mailbox
    roles: Roles
    recent: deque[Envelope] = field(default_factory=lambda: deque(maxlen=50))
    left: deque[str] = field(default_factory=deque)
    """Earlier ids that the listener has still to be told are gone."""


class Tenure:
    def __init__(self, session_id: str, shared: Shared, store: Store) -> None:
        self.id, self.store = session_id, store
        self.mode: str | None = None
        """`consumer` or `core`, as the last registration was answered."""
        self.registered = asyncio.Event()
        self.attempted = asyncio.Event()
        """Set once the first try at connecting and registering has ended, well or badly."""
        self._shared = shared
        self._problem: str | None = None
        self._due, self._report_due = asyncio.Event(), asyncio.Event()
        self._tasks: anyio.abc.TaskGroup = anyio.create_task_group()

        link, mailbox = shared.link, shared.mailbox
        errands = self._errands = Errands(session_id, link, shared.profile)
        reactions = Reactions(self._removed_by_dispatch, errands.reject, errands.tell_of_loop)
        self._intake = Intake(session_id, store, mailbox, shared.recent, reactions)
        self._bus = Bus(link, f"claude-envoy-channel-{session_id}")
        self.registry = Registry(session_id, shared.profile, link, store, mailbox)
        self._relay = Relay(session_id, self._bus, store, self._intake)
        self._live = Live(session_id, self._bus, self._intake, self.registry.clock)
        self._replay = Replay(session_id, link, store, self._intake)
        self.topics = Topics(link, store, self._bus, self._live, self.registry, self._replay)
        self._succession = Succession(shared.left, store, self.registry, self._replay, self._tasks)
        self._bus.on_dialled, self._bus.on_connected = self._dialled, self._connected
        self._bus.on_failed = self.attempted.set
        self.registry.on_answer = self._answered
        mailbox.on_spool_change = self._report_due.set

    @property
    def problem(self) -> str | None:
        """Why mail is not arriving just now."""
        return self._bus.problem or self._problem

    def register_soon(self) -> None:
        self._due.set()

    def report_soon(self) -> None:
        self._report_due.set()

    def retire(self, *, cleared: bool) -> None:
        """The session has another id from this moment, though `run` takes a while to unwind."""
        self.registry.closed = True
        self._intake.closed |= not cleared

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
                tasks.start_soon(self._relay.run)
                tasks.start_soon(self._live.run, self._relay_is_down)
                tasks.start_soon(self._replay.run, self._caught_up)
                tasks.start_soon(self._errands.run)
                tasks.start_soon(self._keep_reported)
                await self._keep_registered()
            finally:
                self.registry.closed = True
                with anyio.move_on_after(0.3, shield=True):
                    await self._relay.close()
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
        state = self.store.state
        await self._bus.subscribe(subjects.relay(self.id), self._relay.on_frame)
        await self.topics.restore()
        if state.resume.point:
            self._live.relayed = frozenset(self._replay.topics)
        for kind in sorted(state.notices):
            self._intake.notify(kind)

    # Registration.

    def _dialled(self) -> None:
        self._relay.epoch = str(uuid.uuid4())
        self._relay.epoch_began = self.registry.clock()
        self._live.catching_up = True

    def _connected(self) -> None:
        # Not sooner, or a heartbeat could restart the relay before anything listens to it.
        self.registry.epoch = self._relay.epoch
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
            answer = await self._succession.register()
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
        if self.mode is None and not self._live.relayed:
            await self._live.release()
        self._replay.request()
        self._report_due.set()
        return self._problem is None

    def _answered(self, answer: Json, topics: list[str]) -> None:
        """Every answer sets the mode anew."""
        state, first = self.store.state, self.mode is None
        if first:
            skew = self.registry.clock() - now_ms()
            self._relay.epoch_began += skew
            state.resume.ran_until((self.store.saved_at or now_ms()) + skew)
        match answer.get("delivery"):
            case {"mode": "consumer", "stream_id": str(stream_id), "gap": bool(gap)} if stream_id:
                if state.resume.stream_id is None and state.cursors.point:
                    state.resume.meet(state.cursors.point.stream_id)
                self.mode, self._replay.enabled = "consumer", False
                self._live.relayed = frozenset(filter(subjects.is_stored, topics))
                self._live.catching_up = False
                recreated = self._relay.granted(stream_id, gap=gap) is Notice.RECREATED
                if recreated and not self.registry.our_hub:
                    # Legion's listener joins a new stream at its end.
                    self._tasks.start_soon(self._replay.fetch, self.id, self._replay.topics, None)
            case _:
                if self.mode == "consumer" or (first and self.store.saved_at):
                    state.cursors.catch_up(self._replay.topics, state.resume.point)
                    self._live.catching_up = True
                elif first:
                    # Mail can come between this answer and the first sweep. At the stream's end,
                    # the cursor would start past it.
                    state.cursors.catch_up([subjects.inbox(self.id)], None)
                self.mode, self._replay.enabled = "core", True
                self._live.relayed = frozenset()
                self._replay.request()

    async def _caught_up(self) -> None:
        if self.mode == "core":
            await self._live.release()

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

    def _removed_by_dispatch(self, topics: list[str], stored_at: int) -> None:
        with suppress(subjects.BadSubject):
            named = self.store.state.follows.older_than(subjects.expand(topics), stored_at)
            if (forgotten := self.topics.forget(named)) and not self.registry.closed:
                self._tasks.start_soon(self.topics.let_go, forgotten)
