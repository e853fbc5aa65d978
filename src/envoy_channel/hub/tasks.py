"""Small helpers for the hub's concurrency."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from envoy_channel.util.errors import Refusal

T = TypeVar("T")
R = TypeVar("R")

log = logging.getLogger(__name__)


async def each(work: Callable[[T], Awaitable[R]], items: Sequence[T], width: int = 64) -> list[R]:
    """The results of `work` on all items, `width` at a time. The first failure is raised."""
    if len(items) == 1:
        return [await work(items[0])]
    results: list[R] = []
    for start in range(0, len(items), width):
        batch = map(work, items[start : start + width])
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            results.append(outcome)
    return results


async def wait_set(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until `event` is set or the time is up, and clear it."""
    timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        event.clear()
        if timer:
            timer.cancel()


async def persist(what: str, step: Callable[[], Awaitable[None]]) -> None:
    """Repeat `step` for ever. After a failure, which is logged once, pause and go on."""
    said = None
    while True:
        try:
            await step()
            said = None
        except Exception as error:
            if str(error) != said:
                log.warning("%s: %s", what, error, exc_info=not isinstance(error, Refusal))
            said = str(error)
            await asyncio.sleep(0.5)


class Changes:
    """A counter to wait on, which costs next to nothing while nobody waits."""

    def __init__(self) -> None:
        self._count = 1
        self._changed = asyncio.Event()

    def announce(self) -> None:
        self._count += 1
        self._changed.set()

    async def wait(self, seen: int) -> int:
        while seen == self._count:
            self._changed.clear()
            await self._changed.wait()
        return self._count
