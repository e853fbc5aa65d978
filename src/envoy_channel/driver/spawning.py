"""Starting and ending programs, each as the leader of a session, out of a Ctrl-C's reach."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from subprocess import PIPE, CompletedProcess
from typing import TypeVar

from envoy_channel.driver.errors import NotReady

T = TypeVar("T")

EXIT_SECONDS = 3.0


async def started(start: Awaitable[T], end: Callable[[T], Awaitable[object]]) -> T:
    """What `start` gives. If the caller is cancelled meanwhile, that is passed to `end`.

    Cancelled in mid-start, asyncio kills the program but not what it has begun, and then waits for
    ever for those to close the pipes.
    """
    starting = asyncio.ensure_future(start)
    try:
        return await asyncio.shield(starting)
    except asyncio.CancelledError:
        with contextlib.suppress(OSError, NotReady):
            await end(await starting)
        raise


def signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS, for a zombie.
        os.killpg(leader, number)


async def run(
    argv: Sequence[str], env: Mapping[str, str], folder: str | None = None, text: str = ""
) -> CompletedProcess[bytes]:
    """Run a short program to its end, with `text` as its input. Raises OSError."""
    start = asyncio.create_subprocess_exec(
        *argv, env=env, cwd=folder, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    process = await started(start, _end)
    try:
        out, err = await process.communicate(text.encode(errors="replace"))
    except asyncio.CancelledError:
        await _end(process)
        raise
    return CompletedProcess(argv, await process.wait(), out, err)


async def _end(process: asyncio.subprocess.Process) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):  # At the first, git removes its locks.
        signal_group(process.pid, number)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(b""), EXIT_SECONDS)
            return
