"""The three ways that messages come, and which of them carries the stored ones just now.

| Mode     | Stored messages               | Their live copies                   |
|----------|-------------------------------|-------------------------------------|
| consumer | Relayed                       | Stand by, in case the listener dies |
| core     | Replayed, where one is missed | Shown, once replay has caught up    |
"""

import uuid
from collections.abc import Awaitable, Callable

import anyio.abc

from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.session.bus import SessionBus
from envoy_channel.session.frame_receiver import FrameReceiver
from envoy_channel.session.hub_client import HubClient
from envoy_channel.session.intake import Intake
from envoy_channel.session.legacy.catch_up import CatchUp
from envoy_channel.session.registration import Registration
from envoy_channel.session.state.store import StateStore
from envoy_channel.session.subscriptions import LiveSubscriptions
from envoy_channel.util.clock import now_ms


class ReceiveMode:
    def __init__(
        self,
        link: HubClient,
        store: StateStore,
        bus: SessionBus,
        intake: Intake,
        registry: Registration,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self.mode: str | None = None
        """`consumer` or `core`, as the last registration was answered."""
        self.relay = FrameReceiver(registry.id, bus, store, intake)
        self.live = LiveSubscriptions(registry.id, bus, intake, registry.clock)
        self.replay = CatchUp(registry.id, link, store, intake)
        self._store, self._registry, self._tasks = store, registry, tasks
        self._granted = store.state.resume.stream_id
        """The stream of the last consumer. The resume point will not do: a frame moves that on."""

    def start(self, relay_is_down: Callable[[], Awaitable[bool]]) -> None:
        if self._store.state.resume.point:
            self.live.relayed = frozenset(self.replay.topics)
        self._tasks.start_soon(self.relay.run)
        self._tasks.start_soon(self.live.run, relay_is_down)
        self._tasks.start_soon(self.replay.run, self._caught_up)

    def dialled(self) -> None:
        self.relay.epoch, self.relay.epoch_began = str(uuid.uuid4()), self._registry.clock()
        self.live.catching_up = True

    def answered(self, answer: Json, topics: list[str]) -> None:
        """Every registration's answer sets the mode anew."""
        if self.mode is None:
            skew = self._registry.clock() - now_ms()
            self.relay.epoch_began += skew
            self._store.state.resume.ran_until((self._store.saved_at or now_ms()) + skew)
        match answer.get("delivery"):
            case {"mode": "consumer", "stream_id": str(stream_id), "gap": bool(gap)} if stream_id:
                self._use_relay(stream_id, topics, gap=gap)
            case _:
                self._use_replay()

    async def after_heartbeat(self) -> None:
        """Whether or not it was answered."""
        if self.mode is None and not self.live.relayed:  # Nothing else is known to be coming.
            await self.live.release()
        self.replay.request()

    def _use_relay(self, stream_id: str, topics: list[str], *, gap: bool) -> None:
        state = self._store.state
        replayed = state.cursors.point
        if state.resume.stream_id is None and replayed:
            state.resume.meet(replayed.stream_id)
        self.mode, self.replay.enabled = "consumer", False
        self.live.relayed = frozenset(filter(subjects.is_stored, topics))
        self.live.catching_up = False
        self.relay.granted(stream_id, gap=gap)
        before, self._granted = self._granted or (replayed and replayed.stream_id), stream_id
        if before and before != stream_id and not self._registry.our_hub:
            # Legion's listener joins a new stream at its end.
            self._tasks.start_soon(self.replay.fetch, self._registry.id, self.replay.topics, None)

    def _use_replay(self) -> None:
        state = self._store.state
        if self.mode == "consumer" or (self.mode is None and self._store.saved_at):
            state.cursors.catch_up(self.replay.topics, state.resume.point)
            self.live.catching_up = True
        elif self.mode is None:
            # Mail can come between this answer and the first sweep. At the stream's end, the
            # cursor would start past it.
            state.cursors.catch_up([subjects.inbox(self._registry.id)], None)
        self.mode, self.replay.enabled = "core", True
        self.live.relayed = frozenset()
        self.replay.request()

    async def _caught_up(self) -> None:
        if self.mode == "core":
            await self.live.release()
