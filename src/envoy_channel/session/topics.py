"""Following and unfollowing, kept in step on the bus, at the listener and on disk."""

import logging
from collections.abc import Iterator

import anyio

from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.session.bus import SessionBus
from envoy_channel.session.hub_client import HubClient
from envoy_channel.session.legacy.catch_up import CatchUp
from envoy_channel.session.legacy.cursors import Cursor
from envoy_channel.session.registration import Registration
from envoy_channel.session.state.follows import MAX_TOPICS, registrable
from envoy_channel.session.state.store import StateStore
from envoy_channel.session.subscriptions import LiveSubscriptions
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)


class Topics:
    def __init__(
        self,
        link: HubClient,
        store: StateStore,
        bus: SessionBus,
        live: LiveSubscriptions,
        registry: Registration,
        replay: CatchUp,
    ) -> None:
        self.adopted = False
        """Whether the listener's list has been read; until then nothing is taken from it."""
        self._link, self._store, self._bus = link, store, bus
        self._live, self._registry, self._replay = live, registry, replay
        self._state = store.state
        self._inbox = subjects.inbox(registry.id)

    def __iter__(self) -> Iterator[str]:
        return iter(self._state.follows)

    def is_others_mail(self, topic: str) -> bool:
        """On the local hub no session hears another's mail, not even live."""
        families = (subjects.INBOXES, subjects.RELAYS)
        return topic.startswith(subjects.RELAYS) or (
            self._link.local and any(subjects.overlap(topic, family + ">") for family in families)
        )

    async def restore(self) -> None:
        """Subscribe to the inbox, and to what the state file remembers."""
        follows = self._state.follows
        await self._bus.subscribe(self._inbox, self._live.handler(self._inbox))
        self._state.cursors.by_topic.setdefault(self._inbox, Cursor())
        follows.remove([self._inbox])
        follows.dropped.discard(self._inbox)
        times = follows.times
        for topic in list(follows):
            await self._add(topic, times.get(topic, self._registry.clock()))

    async def adopt(self) -> None:
        """Once, follow what the listener already lists for this id."""
        if self.adopted:
            return
        try:
            row = await self._registry.listed()
        except HubError as error:
            if error.status == 0:
                raise
            log.warning("could not read the topics already registered: %s", error)
            return
        at = row["updated_at"] if type(row.get("updated_at")) is int else self._registry.clock()
        if topics := set(self._registry.foreign_topics(row)) - self._state.follows.dropped:
            for topic in sorted(topics):
                await self._add(topic, at)
            await self._bus.flush()
        self.adopted = True

    async def follow(self, topics: list[str]) -> Json:
        """Returns the registration's answer, once nothing published from now on can be missed."""
        follows = self._state.follows
        new = [topic for topic in topics if topic not in follows and topic != self._inbox]
        if len(follows) + len(new) > MAX_TOPICS:
            raise EnvoyError(f"a session can follow at most {MAX_TOPICS} topics; use a wildcard")
        began = anyio.current_time()
        for topic in new:
            await self._add(topic, self._registry.clock())
        self._store.save_position()
        await self._bus.flush()
        try:
            answer = await self._registry.register()
        except HubError as error:
            if error.refused:  # Kept, they would fail every heartbeat too.
                await self._drop(new)
                raise
            raise EnvoyError(f"{error}. The topics will be followed once it answers.") from error
        # This answer has shown the listener's clock, which the first stamp could only guess.
        at = self._registry.clock() - round((anyio.current_time() - began) * 1000)
        for topic in follows.times.keys() & new:
            follows.add(topic, at)
        self._store.position_moved()
        await self._replay.sweep()
        return answer

    async def unfollow(self, topics: list[str]) -> list[str]:
        """Takes effect here at once. If the listener cannot be told now, a heartbeat tells it."""
        removed = self.forget(topics)
        await self.let_go(removed)
        return removed

    def forget(self, topics: list[str]) -> list[str]:
        """The half of unfollowing that needs no waiting. Returns those that were followed."""
        removed = self._state.follows.remove(topics)
        for topic in removed:
            self._state.cursors.by_topic.pop(topic, None)
        if removed:
            self._store.save_position()
        return removed

    async def let_go(self, forgotten: list[str]) -> None:
        await self._unsubscribe(forgotten)
        try:
            await self._registry.withdraw()
        except EnvoyError as error:
            log.warning("%s", error)

    async def _add(self, topic: str, at: float) -> None:
        try:
            subjects.check_pattern(topic)
        except subjects.BadSubject as error:  # From a state file or the listener's row.
            log.warning("not followed: %s", error)
            self.forget([topic])
            return
        self._state.follows.add(topic, at if registrable(topic, self._registry.id) else None)
        self._state.cursors.by_topic.setdefault(topic, Cursor())
        if not self.is_others_mail(topic):
            await self._bus.subscribe(topic, self._live.handler(topic))

    async def _drop(self, topics: list[str]) -> None:
        await self._unsubscribe(self.forget(topics))

    async def _unsubscribe(self, topics: list[str]) -> None:
        for topic in topics:
            if topic not in self._state.follows and not self.is_others_mail(topic):
                await self._bus.unsubscribe(topic)
