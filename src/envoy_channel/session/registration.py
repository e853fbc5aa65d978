"""What the hub is told about a session, and what its answers say about the hub."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple, cast

from envoy_channel.protocol import records, subjects
from envoy_channel.protocol.hub_api import HubApi, HubError, fingerprint
from envoy_channel.protocol.records import Interests, Registered, ReportAnswer, ReportRequest
from envoy_channel.session.bus import SessionBus
from envoy_channel.session.legacy.narrowing import TopicNarrowing
from envoy_channel.session.mailbox.spool import Outcomes
from envoy_channel.session.parts import SessionParts
from envoy_channel.session.state.follows import registrable
from envoy_channel.session.state.store import SessionState
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import EnvoyError

IDS_PER_REPORT = 5000


class HubFeatures(NamedTuple):
    """What the server does beyond Legion's listener."""

    version: int = 0

    @property
    def receipts(self) -> bool:
        """It takes reports, keeps receipts and relays an earlier id's mail: it is our hub."""
        return self.version >= 1

    @property
    def addresses(self) -> bool:
        """It knows names, several recipients, replies and cancelling."""
        return self.version >= 2


class RelayGrant(NamedTuple):
    """The hub's word that it relays stored mail to this session."""

    stream_id: str
    gap: bool


class Registration:
    """Keeps the hub's record of one session id true: its entry, its topics and its presence.

    The hub only ever adds a registration's topics, so calls that change the record run one at a
    time, and each reads the session's state when its turn comes.
    """

    def __init__(
        self,
        session_id: str,
        parts: SessionParts,
        state: SessionState,
        bus: SessionBus,
        answered: Callable[[RelayGrant | None, list[str]], None],
    ) -> None:
        """`answered` hears each registration's grant, and the topics that it named."""
        self.id = session_id
        self.features = HubFeatures()
        self.name = ""
        """What others write to reach the session, if the hub knows names."""
        self.tried = False
        """Whether the hub may have an entry for this id."""
        self.skew = 0
        """How many milliseconds the hub's clock is ahead, as far as its answers have shown."""
        self._parts = parts
        self._link = parts.link
        self._state = state
        self._bus = bus
        self._answered = answered
        self._closed = False
        self._narrowing = TopicNarrowing()
        self._reported: records.PresenceReport | None = None
        self._fingerprinted_in = ""
        self._fingerprint = ""
        self._told_losses = 0

    def clock(self) -> int:
        """The time on the hub's clock."""
        return now_ms() + self.skew

    def close(self) -> None:
        """The session has left this id. Registering it again would undo that."""
        self._closed = True

    async def listed(self) -> Interests | None:
        """The hub's row for this session, if it has one."""
        try:
            return await self._link.call(lambda hub: hub.interests(self.id))
        except HubError as error:
            if error.status != 404:
                raise
            return None

    def foreign_topics(self, row: Interests | None) -> list[str]:
        """The row's topics that this session does not follow, its inbox and roles aside."""
        topics = row.get("topics") if row else None
        return [
            topic
            for topic in (topics if isinstance(topics, list) else ())
            if isinstance(topic, str)
            and topic != subjects.inbox(self.id)
            and not subjects.is_role(topic)
            and topic not in self._state.follows
        ]

    async def register(self, *, succeeds: str | None = None) -> Registered:
        """`succeeds` is the id that the conversation had before a /clear."""
        async with self._turn():
            topics = [topic for topic in self._state.follows if registrable(topic, self.id)]
            attempt = partial(self._register, succeeds=succeeds)
            if self.features.receipts:
                return await attempt(topics)
            return await self._narrowing.register(attempt, topics)

    async def remove_topics(self, row: Interests | None = None) -> None:
        """Remove at the hub what was unfollowed here, and what else `row` lists in vain."""
        async with self._turn():
            if topics := sorted({*self._state.follows.dropped, *self.foreign_topics(row)}):
                await self._link.call(lambda hub: hub.unsubscribe(self.id, topics))
                self._state.hub_has_removed(topics)

    async def check_spool(self) -> None:
        """Drop what was cancelled, or went to another session, while this one could not hear."""
        mailbox = self._parts.mailbox
        held = mailbox.held_ids() if self.features.addresses else []
        for start in range(0, len(held), IDS_PER_REPORT):
            answer = await self._tell({"holding": held[start : start + IDS_PER_REPORT]})
            mailbox.drop(answer.get("drop", []))

    async def report(self, *, revive: bool = True) -> None:
        """Tell our hub what became of held mail, how turns ended, and any change in presence."""

        async def tell_outcomes(outcomes: Outcomes) -> None:
            await self._tell(cast(ReportRequest, outcomes), revive=revive)

        await self._parts.mailbox.report_outcomes(tell_outcomes)
        turns = self._parts.promises.unreported
        while turns:
            turn = turns[0]
            await self._tell({"turn": turn}, revive=revive)
            if turn in turns:
                turns.remove(turn)
        if self._presence() != self._reported:
            await self._tell({}, revive=revive)

    async def deregister(self, session_id: str, *, revive: bool = True) -> None:
        instance = self._parts.profile.instance_id
        async with self._link.record_turn:
            await self._link.call(lambda hub: hub.deregister(session_id, instance), revive=revive)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        async with self._link.record_turn:
            if self._closed:
                raise EnvoyError("the session's id changed during the call; call it again")
            yield

    async def _register(self, followed: list[str], succeeds: str | None) -> Registered:
        topics = [subjects.inbox(self.id), *followed]
        request = self._parts.profile.registration(self.id, topics)
        request["delivery"] = self._delivery()
        request["presence"] = self._presence()
        if succeeds:
            request["previous_session_id"] = succeeds
        counts = self._parts.mailbox.statistics()
        if counts.lost_from and counts.spool_losses != self._told_losses:
            request["delivery"]["lost_from"] = counts.lost_from
        self.tried = True
        answer = await self._link.call(lambda hub: hub.register(request))
        self._told_losses = counts.spool_losses
        self._reported = request["presence"]
        self._learn(answer)
        if not self._closed:
            self._answered(_grant(answer), topics)
        return answer

    def _delivery(self) -> records.DeliveryRequest:
        epoch = self._bus.confirmed_epoch
        if self._fingerprinted_in != epoch:  # The hub compares once an epoch.
            self._fingerprinted_in = epoch
            self._fingerprint = fingerprint(self._parts.mailbox.held_ids())
        delivery = records.DeliveryRequest(consumer=True, epoch=epoch, holds=self._fingerprint)
        if point := self._state.resume_offer:
            delivery["resume"] = {"stream_id": point.stream_id, "seq": point.seq}
        return delivery

    def _learn(self, answer: Registered) -> None:
        match answer:
            case {"updated_at": int(at)} if at > 0:
                self.skew = at - now_ms()
                self._state.follows_began_by(at)
        match answer:
            case {"hub": {"version": int(version)}}:
                self.features = HubFeatures(version)
                self.name = answer.get("name", "")
            case _:
                self.features = HubFeatures()

    async def _tell(self, report: ReportRequest, *, revive: bool = True) -> ReportAnswer:
        presence = self._presence()
        answer: ReportAnswer = {}
        if self.features.receipts:
            report = {**report, "presence": presence}
            call = partial(HubApi.report, session_id=self.id, report=report)
            answer = await self._link.call(call, revive=revive)
        self._reported = presence
        return answer

    def _presence(self) -> records.PresenceReport:
        counts = self._parts.mailbox.statistics()
        presence = self._parts.profile.presence.report(counts.held)
        presence["cut"] = counts.cut
        if counts.events_from:
            presence["events_from"] = counts.events_from
        if promised := self._parts.promises.open_ids:
            presence["promised"] = promised
        return presence


def _grant(answer: Registered) -> RelayGrant | None:
    match answer.get("delivery"):
        case {"mode": "consumer", "stream_id": str(stream_id), "gap": bool(gap)} if stream_id:
            return RelayGrant(stream_id, gap)
    return None
