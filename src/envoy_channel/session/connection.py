"""Receiving under one session id. Messages come in three ways, and the mode decides which counts.

| Mode     | Stored messages               | Their live copies                   |
|----------|-------------------------------|-------------------------------------|
| consumer | Relayed                       | Stand by, in case the listener dies |
| core     | Replayed, where one is missed | Shown, once replay has caught up    |
"""

import logging
from collections import deque
from contextlib import suppress
from typing import Literal, NoReturn

import anyio

from envoy_channel.protocol import subjects
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.protocol.records import Registered
from envoy_channel.session.background import BackgroundRequests
from envoy_channel.session.bus import SessionBus
from envoy_channel.session.frame_receiver import FrameReceiver
from envoy_channel.session.intake import Intake
from envoy_channel.session.legacy.core_mode import CoreMode
from envoy_channel.session.parts import SessionParts
from envoy_channel.session.registration import HubFeatures, Registration, RelayGrant
from envoy_channel.session.state.record import PreviousId
from envoy_channel.session.state.store import SessionState
from envoy_channel.session.subscriptions import LiveSubscriptions
from envoy_channel.session.topics import Topics
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 10.0
REPORT_SECONDS = 0.05
"""Reports come no closer together, so a burst of mail makes few."""


class Connection:
    """One session id's link to the hub. A change of id, or a fault, makes a new one.

    It owns the mode, and the tasks that keep the id registered and its mail coming. The objects
    that it makes each do one part of that, and none outlives it.
    """

    def __init__(self, session_id: str, parts: SessionParts, state: SessionState) -> None:
        self.id = session_id
        self.state = state
        self.mode: Literal["consumer", "core"] | None = None
        """As the last registration was answered."""
        self.registered = Flag()
        self.attempted = Flag()
        """Set once the first try at connecting and registering has ended, well or badly."""
        self._parts = parts
        self._problem: str | None = None
        self._registration_due = Flag()
        self._report_due = Flag()
        self._unannounced = deque(state.previous_ids)
        self._spool_checked_in = ""
        self._tasks = anyio.create_task_group()

        bus = SessionBus(parts.link, f"claude-envoy-channel-{session_id}", self._bus_changed)
        registration = Registration(session_id, parts, state, bus, self._answered)
        requests = BackgroundRequests(session_id, parts.link, parts.profile)
        intake = Intake(registration, parts, state, requests, self._unfollow_for_hub)
        self._bus = bus
        self._registration = registration
        self._requests = requests
        self._intake = intake
        self._frames = FrameReceiver(registration, bus, state, intake)
        self._live = LiveSubscriptions(session_id, bus, intake, registration.clock)
        self._core = CoreMode(session_id, parts.link, state, intake, self._live)
        self.topics = Topics(parts.link, state, bus, self._live, registration, self._core)

    @property
    def problem(self) -> str | None:
        """Why mail is not arriving just now."""
        return self._bus.problem or self._problem

    @property
    def features(self) -> HubFeatures:
        return self._registration.features

    @property
    def name(self) -> str:
        return self._registration.name

    def register_soon(self) -> None:
        self._registration_due.set()

    def report_soon(self) -> None:
        self._report_due.set()

    def retire(self, *, cleared: bool) -> None:
        """The session has another id from this moment, though `run` takes a while to unwind."""
        self._registration.close()
        if cleared:
            self.state.hand_on()
        else:
            self._intake.close()

    async def run(self) -> None:
        """Until cancelled. The bus outlives the rest, so that open frames can still be refused."""
        bus_scope = anyio.CancelScope(shield=True)

        async def hold_bus() -> None:
            with bus_scope:
                await self._bus.run()

        async with self._tasks as tasks:
            try:
                await self._restore()
                tasks.start_soon(hold_bus)
                tasks.start_soon(self.state.run)
                tasks.start_soon(self._frames.run)
                tasks.start_soon(self._live.run, self._relay_is_down)
                tasks.start_soon(self._core.run)
                tasks.start_soon(self._requests.run)
                tasks.start_soon(self._keep_reported)
                tasks.start_soon(self._watch_mailbox)
                await self._keep_registered()
            finally:
                self._registration.close()
                with anyio.move_on_after(0.3, shield=True):
                    await self._frames.close()
                    await self._bus.flush()
                bus_scope.cancel()

    async def leave(self, *, replaced: bool) -> None:
        """After `run`. If the id is `replaced`, the next connection says goodbye for this one."""
        if not self._registration.tried:
            return
        if replaced:
            self._parts.left.append(self.id)
            return
        # It is not worth starting a hub again for this.
        with anyio.move_on_after(1, shield=True), suppress(EnvoyError):
            if self.registered.is_set():
                with suppress(EnvoyError), anyio.move_on_after(0.6):
                    await self._registration.report(revive=False)
            await self._registration.deregister(self.id, revive=False)

    async def _restore(self) -> None:
        await self._bus.subscribe(subjects.relay(self.id), self._frames.on_frame)
        await self.topics.restore()
        if self.state.resume_point:  # It was relayed before, so it most likely will be again.
            self._live.expect_relay(self._core.topics, granted=False)
        for kind in self.state.notices:
            self._intake.notify(kind)

    # Registering.

    def _bus_changed(self) -> None:
        if self._bus.connected:
            self.register_soon()
        else:
            self._end_attempt()

    def _end_attempt(self) -> None:
        self._parts.mailbox.release()
        self.attempted.set()

    async def _keep_registered(self) -> NoReturn:
        heartbeat = self._parts.profile.heartbeat_seconds
        retries = Backoff(FIRST_RETRY_SECONDS, min(LONGEST_RETRY_SECONDS, heartbeat))
        wait: float | None = None
        while True:
            await self._registration_due.wait_at_most(wait)
            self._registration_due.clear()
            if not (self._bus.connected or self.registered.is_set()):
                wait = None  # Registering before subscribing would lose the first frames.
            elif await self._heartbeat():
                wait = heartbeat
                retries.reset()
            else:
                wait = retries.next_pause()

    async def _heartbeat(self) -> bool:
        try:
            await self.topics.adopt()
            answer = await self._register()
            self.registered.set()
            await self._check_spool()
            await self._parts.roles.restore_or_reassert()
            self._end_attempt()
            await self._registration.remove_topics(answer if self.topics.adopted else None)
        except EnvoyError as error:
            if self._problem is None:
                log.warning("%s", error)
            self._problem = str(error)
        else:
            self._problem = None
        self._end_attempt()
        if self.mode is None and not self._live.expects_relay:  # Nothing else is known to come.
            await self._live.release()
        self._core.request()
        self.report_soon()
        return self._problem is None

    async def _register(self) -> Registered:
        """First see off the ids that came before this one, and take over their mail."""
        left = self._parts.left
        while left:
            if left[0] != self.id:
                await self._deregister(left[0])
            left.popleft()
        answer = None
        while self._unannounced:
            answer = await self._registration.register(succeeds=self._unannounced[0].session_id)
            self._tasks.start_soon(self._take_over, self._unannounced.popleft())
        return answer or await self._registration.register()

    async def _deregister(self, session_id: str) -> None:
        try:
            await self._registration.deregister(session_id)
        except HubError as error:  # A refusal is final, and the entry lapses by itself.
            if not error.refused:
                raise

    async def _take_over(self, old: PreviousId) -> None:
        """The id stays in the journal until its mail is ours, so a crash strands none."""
        if not self.features.receipts:  # Our hub relays it.
            await self._core.fetch(old.session_id, [subjects.inbox(old.session_id)], old.shown_to)
        self.state.forget_previous_id(old)

    async def _check_spool(self) -> None:
        epoch = self._bus.confirmed_epoch
        if self._spool_checked_in != epoch:
            await self._registration.check_spool()
            self._spool_checked_in = epoch

    def _answered(self, grant: RelayGrant | None, topics: list[str]) -> None:
        """Every registration's answer sets the mode anew."""
        first = self.mode is None
        if first:
            self.state.ran_until((self.state.saved_at or now_ms()) + self._registration.skew)
        if grant is None:
            self._core.start(resumed=not first or bool(self.state.saved_at))
            self.mode = "core"
            return
        is_new_stream = self._core.stop(grant.stream_id)
        self.mode = "consumer"
        self._live.expect_relay(topics, granted=True)
        self._frames.granted(grant)
        if is_new_stream and not self.features.receipts:
            # Legion's listener joins a new stream at its end.
            self._tasks.start_soon(self._core.fetch, self.id, self._core.topics, None)

    async def _relay_is_down(self) -> bool:
        if self._parts.link.local:  # Starting the hub again is better than going round it.
            self.register_soon()
            return False
        try:
            await self._registration.register()
        except EnvoyError:
            self.register_soon()
            return True
        return False

    # Reporting.

    async def _keep_reported(self) -> NoReturn:
        await self.registered.wait()
        while True:
            await self._report_due.wait()
            self._report_due.clear()
            with suppress(EnvoyError):  # The next heartbeat carries it.
                await self._registration.report()
            await anyio.sleep(REPORT_SECONDS)

    async def _watch_mailbox(self) -> NoReturn:
        mailbox = self._parts.mailbox
        known_losses = mailbox.statistics().spool_losses
        while True:
            changed = mailbox.changed()
            self.report_soon()
            losses = mailbox.statistics().spool_losses
            if losses != known_losses and self.features.receipts:
                self._bus.renew_epoch()  # In a new one, the hub compares what the spool holds.
            known_losses = losses
            await changed.wait()
            await anyio.sleep(REPORT_SECONDS)

    def _unfollow_for_hub(self, topics: list[str], stored_at: int) -> None:
        """A message says that these follows have ended. It spares one that began since."""
        with suppress(subjects.BadSubject):
            named = self.state.follows.older_than(subjects.expand(topics), stored_at)
            if removed := self.state.unfollow(named):
                self._requests.add("stop following a topic", lambda: self.topics.let_go(removed))
