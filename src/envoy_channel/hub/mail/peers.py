"""Which hubs are at work on this NATS, and so which of them relays a session.

Hubs need not agree: while two relay one session, it drops the repeats and their positions merge.
"""

import time
import zlib

import anyio
from nats.aio.msg import Msg

from envoy_channel.hub.directory.record import SessionRecord
from envoy_channel.hub.store.bus import HubBus
from envoy_channel.hub.tasks import Signal, persist

GREETINGS = "_ENVOY.hubs"
GREET_SECONDS = 1.5
GONE_SECONDS = 4


class Peers:
    """Owns the list of the other hubs, each of which greets every few seconds."""

    def __init__(self, bus: HubBus) -> None:
        self.changed: Signal[[]] = Signal()
        self._bus = bus
        self._heard: dict[str, float] = {}
        bus.subscribe(GREETINGS, self._hear)

    def __len__(self) -> int:
        return len(self._heard) + 1

    def __contains__(self, hub: str) -> bool:
        return hub == self._bus.id or hub in self._heard

    @property
    def first(self) -> bool:
        """Whether this hub does the chores that one is enough for."""
        return all(self._bus.id < other for other in self._heard)

    def relays(self, record: SessionRecord) -> bool:
        if record.hub in self:
            return record.hub == self._bus.id
        hubs = sorted([self._bus.id, *self._heard])
        return hubs[zlib.crc32(record.id.encode()) % len(hubs)] == self._bus.id

    async def run(self) -> None:
        async def step() -> None:
            await self._greet()
            await anyio.sleep(GREET_SECONDS)
            oldest = time.monotonic() - GONE_SECONDS
            if any(moment < oldest for moment in self._heard.values()):
                self._heard = {hub: at for hub, at in self._heard.items() if at >= oldest}
                self.changed.emit()

        await persist("greeting other hubs", step)

    async def _greet(self) -> None:
        await self._bus.publish(GREETINGS, self._bus.id.encode())

    async def _hear(self, greeting: Msg) -> None:
        hub = greeting.data.decode()
        if hub != self._bus.id:
            new = hub not in self._heard
            self._heard[hub] = time.monotonic()
            if new:
                self.changed.emit()
                await self._greet()
