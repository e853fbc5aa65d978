"""How the hub's parts run side by side, and hear from each other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, ParamSpec, TypeVar

import anyio

from envoy_channel.util.errors import Refusal

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

log = logging.getLogger(__name__)


async def each(work: Callable[[T], Awaitable[R]], items: Sequence[T], width: int = 64) -> list[R]:
    """The results of `work` on all items, `width` at a time.

    After a failure no more is started. What is under way is finished, and the failure is raised.
    """
    if len(items) < 2:
        return [await work(item) for item in items]
    to_do = enumerate(items)
    results: dict[int, R] = {}
    failures: list[Exception] = []

    async def worker() -> None:
        for index, item in to_do:
            try:
                results[index] = await work(item)
            except Exception as error:
                failures.append(error)
            if failures:
                return

    async with anyio.create_task_group() as group:
        for _ in range(min(width, len(items))):
            group.start_soon(worker)
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(items))]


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
            await anyio.sleep(0.5)


class Signal(Generic[P]):
    """Something that its owner announces, and that others listen for in their constructors.

    Listeners are called at once, so their indexes never lag behind. They must not wait, nor rely
    on being called in any order.
    """

    def __init__(self) -> None:
        self._listeners: list[Callable[P, None]] = []

    def listen(self, listener: Callable[P, None]) -> None:
        self._listeners.append(listener)

    def emit(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in self._listeners:
            listener(*args, **kwargs)


class Watchers:
    """Requests that wait for news, each of certain keys."""

    def __init__(self) -> None:
        self._events: dict[str, set[asyncio.Event]] = {}

    @contextmanager
    def watch(self, *keys: str) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        for key in keys:
            self._events.setdefault(key, set()).add(event)
        try:
            yield event
        finally:
            for key in set(keys):
                self._events[key].remove(event)
                if not self._events[key]:
                    del self._events[key]

    def wake(self, key: str) -> None:
        for event in self._events.get(key, ()):
            event.set()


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
