"""Messages heard on plain subscriptions.

A stored message is heard live and may also be relayed or replayed. Its live copy would overtake
older mail, so while one of those is expected the copy stands by, and is shown only if they fail.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import NoReturn

import anyio
from nats.aio.msg import Msg

from envoy_channel.protocol import envelope, subjects
from envoy_channel.session.bus import Epoch, Handler, SessionBus
from envoy_channel.session.intake import Arrival, Intake
from envoy_channel.util.tasks import Flag

STANDBY_SECONDS = 5.0
STANDBY_COPIES = 1024
STANDBY_BYTES = 8_000_000


class LiveSubscriptions:
    """Owns the copies that stand by, and the knowledge of which ones should."""

    def __init__(
        self, session_id: str, bus: SessionBus, intake: Intake, clock: Callable[[], int]
    ) -> None:
        self._inbox = subjects.inbox(session_id)
        self._bus = bus
        self._intake = intake
        self._clock = clock
        self._relayed: frozenset[str] = frozenset()
        """The subscriptions whose messages the relay carries."""
        self._caught_up_in: Epoch | None = None
        self._standby: deque[tuple[bytes, Arrival]] = deque()
        """Unread, since nearly all of them are never needed."""
        self._bytes = 0
        self._waiting = Flag()

    @property
    def expects_relay(self) -> bool:
        return bool(self._relayed)

    @property
    def _catching_up(self) -> bool:
        """Until a new connection has been given what it missed."""
        return self._caught_up_in != self._bus.epoch

    def expect_relay(self, topics: Iterable[str], *, granted: bool) -> None:
        self._relayed = frozenset(filter(subjects.is_stored, topics))
        if granted:
            self._caught_up_in = self._bus.epoch

    def expect_replay(self, *, behind: bool) -> None:
        """If replay is `behind`, copies stand by until `release`."""
        self._relayed = frozenset()
        if behind:
            self._caught_up_in = None

    def handler(self, topic: str) -> Handler:
        stored = subjects.is_stored(topic)

        async def on_message(message: Msg) -> None:
            arrival = Arrival(message.subject, self._clock())
            if topic in self._relayed or (stored and self._catching_up):
                await self._stand_by(message.data, arrival)
            else:
                await self._intake.admit(message.data, arrival, None)
            if message.reply and topic == self._inbox and self._is_forward(message.data):
                await self._bus.publish(message.reply, b"")

        return on_message

    async def release(self) -> None:
        """Show what stands by, and from now on whatever the relay does not carry."""
        while self._standby:
            await self._intake.admit(*self._standby.popleft(), None)
        self._bytes = 0
        self._caught_up_in = self._bus.epoch

    async def run(self, relay_is_down: Callable[[], Awaitable[bool]]) -> NoReturn:
        while True:
            await self._waiting.wait()
            old = len(self._standby)
            await anyio.sleep(STANDBY_SECONDS)
            overdue = (envelope.read(data).envelope for data, _ in islice(self._standby, old))
            missed = not all(map(self._intake.has, overdue))
            if missed and await relay_is_down():
                await self.release()
            elif not self._catching_up:
                for _ in range(min(old, len(self._standby))):
                    self._standby.popleft()
                self._bytes = sum(len(data) for data, _ in self._standby)
            if not self._standby:
                self._waiting.clear()

    def _is_forward(self, data: bytes) -> bool:
        """Only a forward wants a receipt. The reply subject of a plain send is JetStream's, and an
        answer there fails the sender.
        """
        return envelope.read(data).envelope.get("topic") not in (None, "", self._inbox)

    async def _stand_by(self, data: bytes, arrival: Arrival) -> None:
        if len(self._standby) < STANDBY_COPIES and self._bytes < STANDBY_BYTES:
            self._standby.append((data, arrival))
            self._bytes += len(data)
            self._waiting.set()
        elif not self._relayed:  # Nothing is sure to bring it again, so order must give way.
            await self.release()
            await self._intake.admit(data, arrival, None)
