"""Sees off the ids that came before this one, and takes over their mail after a /clear."""

from collections import deque

import anyio.abc

from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.session.legacy.catch_up import CatchUp
from envoy_channel.session.registration import Registration
from envoy_channel.session.state.record import Predecessor
from envoy_channel.session.state.store import StateStore


class PreviousIds:
    """A predecessor stays in the journal until its mail is ours, so a crash strands none."""

    def __init__(
        self,
        left: deque[str],
        store: StateStore,
        registry: Registration,
        replay: CatchUp,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        """`left` has the ids that this process no longer uses, and the listener may still list."""
        self._left, self._store, self._tasks = left, store, tasks
        self._registry, self._replay = registry, replay
        state = store.state
        state.predecessors = [old for old in state.predecessors if old.session_id != registry.id]
        self._unannounced = deque(state.predecessors)

    async def register(self) -> Json:
        while self._left:
            if self._left[0] != self._registry.id:
                await self._deregister(self._left[0])
            self._left.popleft()
        answer = None
        while self._unannounced:
            answer = await self._registry.register(succeeds=self._unannounced[0].session_id)
            self._tasks.start_soon(self._take_over, self._unannounced.popleft())
        return answer or await self._registry.register()

    async def _deregister(self, session_id: str) -> None:
        try:
            await self._registry.deregister(session_id)
        except HubError as error:  # A refusal is final, and the entry lapses by itself.
            if not error.refused:
                raise

    async def _take_over(self, old: Predecessor) -> None:
        if not self._registry.our_hub:  # Ours relays it.
            await self._replay.fetch(old.session_id, [subjects.inbox(old.session_id)], old.shown_to)
        self._store.state.predecessors.remove(old)
        self._store.save_position()
