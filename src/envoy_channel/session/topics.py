"""Following and unfollowing."""

import logging
from collections.abc import Iterable, Iterator

import anyio

from envoy_channel.protocol import subjects
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.protocol.records import Registered
from envoy_channel.session.bus import SessionBus
from envoy_channel.session.hub_client import HubClient
from envoy_channel.session.legacy.core_mode import CoreMode
from envoy_channel.session.registration import Registration
from envoy_channel.session.state.follows import MAX_TOPICS, registrable
from envoy_channel.session.state.store import SessionState
from envoy_channel.session.subscriptions import LiveSubscriptions
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)


class Topics:
    """Keeps a session's follows in step in three places: on disk, on the bus and at the hub."""

    def __init__(
        self,
        link: HubClient,
        state: SessionState,
        bus: SessionBus,
        live: LiveSubscriptions,
        registration: Registration,
        core: CoreMode,
    ) -> None:
        self.adopted = False
        """Whether the hub's list has been read; until then nothing is taken from it."""
        self._link = link
        self._state = state
        self._bus = bus
        self._live = live
        self._registration = registration
        self._core = core
        self._inbox = subjects.inbox(registration.id)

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
        await self._bus.subscribe(self._inbox, self._live.handler(self._inbox))
        await self._add(list(self), self._registration.clock())

    async def adopt(self) -> None:
        """Once, follow what the hub already lists for this id."""
        if self.adopted:
            return
        try:
            row = await self._registration.listed()
        except HubError as error:
            if error.status == 0:
                raise
            log.warning("could not read the topics already registered: %s", error)
            return
        topics = set(self._registration.foreign_topics(row)) - self._state.follows.dropped
        if row and topics:
            at = row.get("updated_at")
            await self._add(sorted(topics), at if type(at) is int else self._registration.clock())
            await self._bus.flush()
        self.adopted = True

    async def follow(self, topics: list[str]) -> Registered:
        """Returns the registration's answer, once nothing published from now on can be missed."""
        follows = self._state.follows
        new = [topic for topic in topics if topic not in follows and topic != self._inbox]
        if len(follows) + len(new) > MAX_TOPICS:
            raise EnvoyError(f"a session can follow at most {MAX_TOPICS} topics; use a wildcard")
        began = anyio.current_time()
        await self._add(new, self._registration.clock())
        await self._bus.flush()
        try:
            answer = await self._registration.register()
        except HubError as error:
            if error.refused:  # Kept, they would fail every heartbeat too.
                await self._unsubscribe(self._state.unfollow(new))
                raise
            raise EnvoyError(f"{error}. The topics will be followed once it answers.") from error
        # This answer has shown the hub's clock, which the first stamp could only guess.
        at = self._registration.clock() - round((anyio.current_time() - began) * 1000)
        self._state.follow(dict.fromkeys(follows.times.keys() & new, at))
        await self._core.sweep()
        return answer

    async def unfollow(self, topics: list[str]) -> list[str]:
        """Takes effect here at once. If the hub cannot be told now, a heartbeat tells it."""
        removed = self._state.unfollow(topics)
        await self.let_go(removed)
        return removed

    async def let_go(self, removed: list[str]) -> None:
        """The half of unfollowing that has to wait: on the bus, and at the hub."""
        await self._unsubscribe(removed)
        try:
            await self._registration.remove_topics()
        except EnvoyError as error:
            log.warning("%s", error)

    async def _add(self, topics: Iterable[str], now: float) -> None:
        """Follow from `now` those that have no time yet."""
        known = self._state.follows.times
        times: dict[str, float | None] = {}
        for topic in topics:
            try:
                subjects.check_pattern(topic)
            except subjects.BadSubject as error:  # From a state file or the hub's row.
                log.warning("not followed: %s", error)
                self._state.unfollow([topic])
                continue
            is_registered = registrable(topic, self._registration.id)
            times[topic] = known.get(topic, now) if is_registered else None
        self._state.follow(times)
        for topic in times:
            if not self.is_others_mail(topic):
                await self._bus.subscribe(topic, self._live.handler(topic))

    async def _unsubscribe(self, topics: list[str]) -> None:
        for topic in topics:
            if topic not in self._state.follows and not self.is_others_mail(topic):
                await self._bus.unsubscribe(topic)
