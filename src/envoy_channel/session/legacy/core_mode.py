"""Core mode: the session hears mail live, and asks the listener for what it has missed."""

import logging
from functools import partial
from typing import NamedTuple, NoReturn

import anyio

from envoy_channel.cards import layout
from envoy_channel.cards.notices import Notice
from envoy_channel.protocol import subjects
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.session.hub_client import HubClient
from envoy_channel.session.intake import Arrival, Intake
from envoy_channel.session.legacy.cursors import SUBJECTS_PER_CALL, Cursor, Cursors, MissedMessage
from envoy_channel.session.mailbox.states import MessageState
from envoy_channel.session.state.follows import registrable
from envoy_channel.session.state.resume import Point
from envoy_channel.session.state.store import SessionState
from envoy_channel.session.subscriptions import LiveSubscriptions
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag

log = logging.getLogger(__name__)

MOST_CALLS = 20
"""Between rests, besides those that it takes to ask for each subject once."""
MOST_HOLES = 1024
REST_SECONDS = 0.5
LONGEST_REST_SECONDS = 30.0


class CoreMode:
    """Reads stored mail through the listener's replay route, for as long as nothing relays it."""

    def __init__(
        self,
        session_id: str,
        link: HubClient,
        state: SessionState,
        intake: Intake,
        live: LiveSubscriptions,
    ) -> None:
        self._id = session_id
        self._inbox = subjects.inbox(session_id)
        self._link = link
        self._state = state
        self._intake = intake
        self._live = live
        self._active = False
        self._relayed_stream = state.relayed_stream
        """The stream of the last grant. The resume point will not do: a frame moves that on."""
        self._wanted = Flag()
        self._settled = Flag()
        self._sweeping = anyio.Lock()
        self._problem: str | None = None

    @property
    def topics(self) -> list[str]:
        """The subjects that the stream keeps for this session."""
        followed = filter(subjects.is_stored, self._state.follows)
        return [self._inbox, *(topic for topic in followed if registrable(topic, self._id))]

    def start(self, *, resumed: bool) -> None:
        """A registration was answered with no relay. `resumed`: the id has had mail before."""
        if not self._active:
            with self._state.moving_cursors() as cursors:
                if resumed:
                    cursors.catch_up(self.topics, self._state.resume_point)
                else:
                    # Mail can come between this answer and the first sweep. At the stream's end,
                    # the cursor would start past it.
                    cursors.catch_up([self._inbox], None)
            self._live.expect_replay(behind=resumed)
        self._active = True
        self.request()

    def stop(self, stream_id: str) -> bool:
        """A relay of that stream was granted. Returns whether the last mail came from another."""
        self._active = False
        replayed = self._state.cursors.point
        if replayed and self._state.relayed_stream is None:
            self._state.meet_stream(replayed.stream_id)
        before = self._relayed_stream or (replayed.stream_id if replayed else None)
        self._relayed_stream = stream_id
        return before not in (None, stream_id)

    def request(self) -> None:
        self._wanted.set()

    async def run(self) -> NoReturn:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            if not await self.sweep():
                await anyio.sleep(REST_SECONDS)
                self.request()
            elif self._active:
                await self._live.release()

    async def sweep(self) -> bool:
        """Read each subject to its end. False if there is more, to be read after a rest."""
        async with self._sweeping:
            if not self._active:
                return True
            known = self._state.cursors.by_topic
            if not any(known[topic].read is None for topic in self.topics):
                return await self._sweep()
            with self._state.moving_cursors(at_once=True):  # A cursor's start must not be lost.
                return await self._sweep()

    async def _sweep(self) -> bool:
        try:
            return await self._read(self._id, self._state.cursors, set(self.topics))
        except EnvoyError as error:  # The next heartbeat tries again.
            self._complain(error)
            return True

    async def fetch(self, session_id: str, topics: list[str], after: Point | None) -> None:
        """Read once what no relay will bring, such as the mail of the id before a /clear.

        Returns when all of it is settled, or when the listener will not serve it.
        """
        rests = Backoff(REST_SECONDS, LONGEST_REST_SECONDS)
        cursors = Cursors()
        cursors.by_topic = {topic: Cursor() for topic in topics}
        cursors.catch_up(topics, after)
        while True:
            try:
                if await self._read(session_id, cursors, set(topics)):
                    break
                rests.reset()
            except EnvoyError as error:
                self._complain(error)
                if not _may_pass(error):
                    break
            await anyio.sleep(rests.next_pause())
        while any(cursor.holes for cursor in cursors.by_topic.values()):
            self._settled.clear()
            await self._settled.wait()

    async def _read(self, session_id: str, cursors: Cursors, unfinished: set[str]) -> bool:
        own = cursors is self._state.cursors
        told: set[Notice] = set()
        for _ in range(MOST_CALLS + len(unfinished) // SUBJECTS_PER_CALL):
            unfinished &= cursors.by_topic.keys()
            if not unfinished or (own and not self._active):
                return True
            if sum(len(cursor.holes) for cursor in cursors.by_topic.values()) >= MOST_HOLES:
                return False
            asked = cursors.ask(unfinished)
            call = partial(HubApi.replay, session_id=session_id, subjects=asked)
            answer = await self._link.call(call)
            try:
                page = cursors.take(asked, answer)
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
                raise EnvoyError("its answer could not be read") from error
            self._problem = None
            if own and page.notice and page.notice not in told:
                told.add(page.notice)
                self._intake.notify(page.notice)
            for message in page.messages:
                await self._handle(message, subjects.inbox(session_id))
            unfinished -= page.finished
        return not unfinished

    async def _handle(self, message: MissedMessage, inbox: str) -> None:
        hole = _Hole(message.cursor, message.seq, self._state, self._settled)
        since = message.cursor.since
        if (
            message.subject == inbox
            or (since is not None and since < message.seq)
            or self._state.follows.covers(message.subject, message.stored_at)
        ):
            when = layout.moment(message.stored_at)
            footer = f"\n[Published at {when}, while this session's connection was down.]"
            subject = self._inbox if message.subject == inbox else message.subject
            arrival = Arrival(subject, message.stored_at, message.seq, late=True, footer=footer)
            await self._intake.admit(message.data, arrival, hole)
        else:
            await hole.settle(MessageState.DELIVERED)

    def _complain(self, error: EnvoyError) -> None:
        problem = str(error)
        if problem != self._problem:
            log.warning("missed messages cannot be replayed: %s", problem)
        self._problem = problem


def _may_pass(error: EnvoyError) -> bool:
    return isinstance(error, HubError) and not (
        error.refused or error.body.get("code") == "REPLAY_UNAVAILABLE"
    )


class _Hole(NamedTuple):
    """The origin of a replayed message: its cursor, which is not saved as past it until then."""

    cursor: Cursor
    seq: int
    state: SessionState
    settled: Flag

    async def settle(self, state: MessageState) -> None:
        with self.state.moving_cursors():
            self.cursor.holes.discard(self.seq)
        self.settled.set()
