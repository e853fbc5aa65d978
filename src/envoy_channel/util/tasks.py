"""What anyio's task groups and events lack. For long-lived programs: it is not standard library."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Generic, Literal, TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import ObjectReceiveStream, TaskGroup
from anyio.streams.memory import MemoryObjectSendStream

T = TypeVar("T")


@contextlib.asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """A task group whose tasks are cancelled when the block ends.

    If there is one failure, it is raised as itself, and not inside an exception group.
    """
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        failure = group.exceptions[0]
    else:
        return
    raise failure


async def first_to_end(*jobs: Callable[[], Awaitable[object]]) -> None:
    """Run `jobs` side by side until one returns or fails, and cancel the others."""

    async def run(job: Callable[[], Awaitable[object]]) -> None:
        await job()
        ended.set()

    ended = anyio.Event()
    async with background() as tasks:
        for job in jobs:
            tasks.start_soon(run, job)
        await ended.wait()


async def in_own_task(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` so that its shields hold, even if the caller gets asyncio's own `Task.cancel`.

    That goes straight through an anyio shield. A task group turns it into anyio's cancellation.
    """
    results: list[T] = []
    done = anyio.Event()

    async def run() -> None:
        results.append(await work())
        done.set()

    async with background() as tasks:
        tasks.start_soon(run)
        await done.wait()
    return results[0]


class Flag(asyncio.Event):
    """An event that can be cleared again. As with anyio's, waiting always lets other tasks run."""

    async def wait(self) -> Literal[True]:
        if self.is_set():
            await anyio.lowlevel.checkpoint()
            return True
        return await super().wait()

    async def wait_at_most(self, seconds: float | None) -> bool:
        """Whether it was set in time. None waits without limit."""
        with anyio.move_on_after(seconds):
            await self.wait()
        return self.is_set()


class AwaitedReplies(Generic[T]):
    """Brings each reply on a connection to the task that made the request."""

    def __init__(self) -> None:
        self._waiting: dict[object, MemoryObjectSendStream[T]] = {}

    @contextlib.contextmanager
    def awaiting(self, request_id: object) -> Iterator[ObjectReceiveStream[T]]:
        """Enter this before sending the request, and receive the reply inside."""
        sending, receiving = anyio.create_memory_object_stream[T](1)
        self._waiting[request_id] = sending
        try:
            with sending, receiving:
                yield receiving
        finally:
            self._waiting.pop(request_id, None)

    def deliver(self, request_id: object, reply: T) -> None:
        """A reply that nobody waits for any more is dropped."""
        if waiting := self._waiting.pop(request_id, None):
            waiting.send_nowait(reply)
