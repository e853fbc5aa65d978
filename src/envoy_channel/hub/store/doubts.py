"""For the parts that must look at a stream again whenever it may have changed."""

import asyncio

from envoy_channel.hub.store.bus import Unavailable


class Doubts:
    """Counts them, so that a look settles only those that were raised before it began."""

    def __init__(self) -> None:
        self.raised = 1  # Nothing is known before the first look.
        self.settled = 0

    @property
    def are_open(self) -> bool:
        return self.settled != self.raised

    def add(self) -> None:
        self.raised += 1


class Turns:
    """A lock. If its holder finds the bus `Unavailable`, those who wait do not each try anew."""

    def __init__(self, cause: str) -> None:
        self._cause = cause
        self._lock = asyncio.Lock()
        self._failures = 0

    async def __aenter__(self) -> None:
        failures = self._failures
        await self._lock.acquire()
        if self._failures != failures:
            self._lock.release()
            raise Unavailable(self._cause)

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is Unavailable:
            self._failures += 1
        self._lock.release()
