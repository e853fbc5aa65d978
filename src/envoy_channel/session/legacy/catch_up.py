"""Reads from the listener what was stored while the session could not hear it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, NoReturn

import anyio

from envoy_channel.cards import layout
from envoy_channel.cards.notices import Notice
from envoy_channel.protocol import envelope, subjects
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.session.hub_client import HubClient
from envoy_channel.session.intake import Arrival, Intake
from envoy_channel.session.legacy.cursors import SUBJECTS_PER_CALL, Cursor, Cursors, ReplayedMessage
from envoy_channel.session.mailbox.states import MessageState
from envoy_channel.session.state.follows import registrable
from envoy_channel.session.state.resume import Point
from envoy_channel.session.state.store import StateStore
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)

MOST_CALLS = 20
"""Between rests, besides those that it takes to ask for each subject once."""
MOST_HOLES = 1024
REST_SECONDS = 0.5
LONGEST_REST_SECONDS = 30.0


class CatchUp:
    def __init__(self, session_id: str, link: HubClient, store: StateStore, intake: Intake) -> None:
        self.enabled = False
        """Off while the listener relays."""
        self._id, self._inbox = session_id, subjects.inbox(session_id)
        self._link, self._store, self._intake = link, store, intake
        self._wanted = asyncio.Event()
        self._settled = asyncio.Event()
        self._sweeping = asyncio.Lock()
        self._problem: str | None = None

    @property
    def topics(self) -> list[str]:
        followed = self._store.state.follows
        return [
            self._inbox,
            *(t for t in followed if subjects.is_stored(t) and registrable(t, self._id)),
        ]

    def request(self) -> None:
        self._wanted.set()

    async def run(self, on_caught_up: Callable[[], Awaitable[None]]) -> NoReturn:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            if await self.sweep():
                await on_caught_up()
            else:
                await anyio.sleep(REST_SECONDS)
                self.request()

    async def sweep(self) -> bool:
        """Read each subject to its end. False if there is more, to be read after a rest."""
        async with self._sweeping:
            cursors = self._store.state.cursors
            if not self.enabled:
                return True
            fresh = any(cursors.by_topic[topic].read is None for topic in self.topics)
            try:
                finished = await self._read(self._id, cursors, set(self.topics))
            except EnvoyError as error:  # The next heartbeat tries again.
                finished = True
                self._complain(error)
            if fresh:
                self._store.save_position()
            return finished

    async def fetch(self, session_id: str, topics: list[str], after: Point | None) -> None:
        """Read once what no relay will bring, such as the mail of the id before a /clear.

        Returns when all of it is settled, or when the listener will not serve it.
        """
        cursors, rest = Cursors(), REST_SECONDS
        cursors.by_topic = {topic: Cursor() for topic in topics}
        cursors.catch_up(topics, after)
        while True:
            try:
                if await self._read(session_id, cursors, set(topics)):
                    break
            except EnvoyError as error:
                self._complain(error)
                if not _may_pass(error):
                    break
                rest = min(2 * rest, LONGEST_REST_SECONDS)
            await anyio.sleep(rest)
        while any(cursor.holes for cursor in cursors.by_topic.values()):
            self._settled.clear()
            await self._settled.wait()

    async def _read(self, session_id: str, cursors: Cursors, unfinished: set[str]) -> bool:
        own = cursors is self._store.state.cursors
        told: set[Notice] = set()
        for _ in range(MOST_CALLS + len(unfinished) // SUBJECTS_PER_CALL):
            unfinished &= cursors.by_topic.keys()
            if not unfinished or (own and not self.enabled):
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

    async def _handle(self, message: ReplayedMessage, inbox: str) -> None:
        hole = _Hole(message.cursor, message.seq, self._store, self._settled)
        since = message.cursor.since
        if (
            message.subject == inbox
            or (since is not None and since < message.seq)
            or self._store.state.follows.covers(message.subject, message.stored_at)
        ):
            when = layout.moment(message.stored_at)
            footer = f"\n[Published at {when}, while this session's connection was down.]"
            subject = self._inbox if message.subject == inbox else message.subject
            arrival = Arrival(subject, message.stored_at, late=True, footer=footer)
            await self._intake.admit(envelope.read(message.data), arrival, hole)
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
    cursor: Cursor
    seq: int
    store: StateStore
    settled: asyncio.Event

    async def settle(self, state: MessageState) -> None:
        self.cursor.holes.discard(self.seq)
        self.store.position_moved()
        self.settled.set()
