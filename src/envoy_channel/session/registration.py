"""Keeps the listener's record of a session true: its entry, its topics and its presence.

The listener only ever adds a registration's topics, so calls that change the record run one at a
time, and each reads the session's state when its turn comes.
"""

import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubError, fingerprint
from envoy_channel.session.hub_client import HubClient
from envoy_channel.session.mailbox.mailbox import Mailbox
from envoy_channel.session.mailbox.spool import Outcomes
from envoy_channel.session.profile import Profile
from envoy_channel.session.state.follows import registrable
from envoy_channel.session.state.store import StateStore
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import EnvoyError


class Registration:
    def __init__(
        self,
        session_id: str,
        profile: Profile,
        link: HubClient,
        store: StateStore,
        mailbox: Mailbox,
    ) -> None:
        self.on_answer: Callable[[Json, list[str]], None] = lambda answer, topics: None
        """Called with each registration's answer and the topics that it named."""
        self.epoch = str(uuid.uuid4())
        """A new one makes the next registration restart the relay at what is unacknowledged."""
        self.our_hub = False
        self.tried = False
        """Whether the listener may have an entry for this id."""
        self.closed = False
        """Set when the session has left this id. Registering it again would undo that."""
        self.id, self._profile, self._link = session_id, profile, link
        self._store, self._mailbox = store, mailbox
        self._stored_only = False
        self._skew = 0
        self._holds = ("", "")
        """An epoch, and the fingerprint of the spool when that began."""
        self._reported: Json | None = None

    def clock(self) -> int:
        """The time on the listener's clock, as far as its answers have shown it."""
        return now_ms() + self._skew

    async def listed(self) -> Json:
        """The listener's row for this session; empty for a session that it does not know."""
        try:
            return await self._link.call(lambda it: it.interests(self.id))
        except HubError as error:
            if error.status != 404:
                raise
            return {}

    def foreign_topics(self, row: Json) -> list[str]:
        """The row's topics that this session does not follow, its inbox and roles aside."""
        topics = row.get("topics")
        return [
            topic
            for topic in (topics if isinstance(topics, list) else ())
            if isinstance(topic, str)
            and topic != subjects.inbox(self.id)
            and not subjects.is_role(topic)
            and topic not in self._store.state.follows
        ]

    async def register(self, *, succeeds: str | None = None) -> Json:
        async with self._turn():
            topics = [t for t in self._store.state.follows if registrable(t, self.id)]
            # Some later listeners refuse the whole call over one topic that they do not store.
            stored = [t for t in topics if subjects.is_stored(t) or t.startswith(subjects.TEAMS)]
            if not self._stored_only:
                try:
                    return await self._register(topics, succeeds)
                except HubError as error:
                    if error.status != 400 or stored == topics or self.our_hub:
                        raise
            answer = await self._register(stored, succeeds)
            self._stored_only = True
            return answer

    async def withdraw(self, row: Json | None = None) -> None:
        """Remove at the listener what was unfollowed here, and what else `row` lists in vain."""
        async with self._turn():
            follows = self._store.state.follows
            topics = sorted({*follows.dropped, *self.foreign_topics(row or {})})
            if topics:
                await self._link.call(lambda it: it.unsubscribe(self.id, topics))
                follows.dropped.difference_update(topics)
                self._store.save_position()

    async def report(self, *, revive: bool = True) -> None:
        """Tell our hub what has changed in presence, and what became of held mail."""

        async def tell(outcomes: Outcomes) -> None:
            presence = self._presence()
            if self.our_hub:
                body = {"presence": presence, **outcomes}
                await self._link.call(lambda it: it.report(self.id, body), revive=revive)
            self._reported = presence

        await self._mailbox.report_outcomes(tell)
        if self._presence() != self._reported:
            await tell({})

    async def deregister(self, session_id: str, *, revive: bool = True) -> None:
        instance = self._profile.instance_id
        async with self._link.record_turn:
            await self._link.call(lambda it: it.deregister(session_id, instance), revive=revive)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        async with self._link.record_turn:
            if self.closed:
                raise EnvoyError("the session's id changed during the call; call it again")
            yield

    async def _register(self, followed: list[str], succeeds: str | None) -> Json:
        state, topics = self._store.state, [subjects.inbox(self.id), *followed]
        if self._holds[0] != self.epoch:
            self._holds = (self.epoch, fingerprint(self._mailbox.held_ids()))
        delivery: Json = {"consumer": True, "epoch": self.epoch, "holds": self._holds[1]}
        if point := state.resume.offer(state.cursors.point):
            delivery["resume"] = point._asdict()
        body = self._profile.registration(self.id, topics) | {"delivery": delivery}
        # Legion's listener ignores these two.
        body["presence"] = presence = self._presence()
        if succeeds:
            body["previous_session_id"] = succeeds
        self.tried = True
        answer = await self._link.call(lambda it: it.register(body))
        if type(at := answer.get("updated_at")) is int and at > 0:
            self._skew = at - now_ms()
            if state.follows.began_by(at):
                self._store.position_moved()
        self.our_hub, self._reported = "hub" in answer, presence
        if not self.closed:
            self.on_answer(answer, topics)
        return answer

    def _presence(self) -> Json:
        counts = self._mailbox.statistics()
        return self._profile.presence.report(counts.held) | {"cut": counts.cut}
