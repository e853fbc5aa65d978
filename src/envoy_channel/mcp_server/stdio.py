"""The server's standard streams, owned here so that a write is known to have left."""

import asyncio
import os
import stat
from collections import deque
from collections.abc import AsyncIterator

import anyio

from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext

LONGEST_LINE = 32 * 1024 * 1024


class StdoutClosed(Exception):
    """Nobody reads the protocol any more."""


class Stdout:
    """The SDK's own writer returns before the bytes are out, which a crash turns into a loss."""

    def __init__(self) -> None:
        # From here on a stray print, or a child's, lands on stderr instead of in the protocol.
        self._descriptor = os.dup(1)
        os.dup2(2, 1)
        os.set_blocking(self._descriptor, False)
        self.closed = asyncio.Event()
        self._queue: deque[tuple[memoryview, asyncio.Future[None]]] = deque()

    async def write(self, lines: bytes) -> None:
        """Returns once all of `lines` has left. Cancelling cuts no line short."""
        rest = memoryview(lines)
        if not self._queue:
            rest = self._write(rest)
        if self.closed.is_set():
            raise StdoutClosed
        if rest:
            loop = asyncio.get_running_loop()
            self._queue.append((rest, written := loop.create_future()))
            loop.add_writer(self._descriptor, self._drain)
            await written

    async def write_message(self, message: Json) -> None:
        """One JSON-RPC message. Its version may be left out."""
        await self.write(jsontext.compact_ascii({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def _write(self, data: memoryview) -> memoryview:
        try:
            return data[os.write(self._descriptor, data) :]
        except BlockingIOError:
            return data
        except OSError:
            self.closed.set()
            return data[:0]

    def _drain(self) -> None:
        while self._queue:
            data, written = self._queue.popleft()
            if rest := self._write(data):
                self._queue.appendleft((rest, written))
                return
            if written.done():
                continue
            if self.closed.is_set():
                written.set_exception(StdoutClosed())
            else:
                written.set_result(None)
        asyncio.get_running_loop().remove_writer(self._descriptor)


async def read_lines(backlog: bytes) -> AsyncIterator[bytes | None]:
    """The lines of stdin, which begins with `backlog`. None stands for one that was too long."""
    pieces: list[bytes] = []
    length = 0
    # A plain file or /dev/null need not be waited on. Linux refuses to, and macOS either refuses
    # or never reports the end.
    can_wait = _is_stream(0)
    chunk = backlog or await _read(can_wait)
    while chunk:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*pieces, end]) if length + len(end) <= LONGEST_LINE else None
            pieces = []
            length = 0
        length += len(rest)
        if length <= LONGEST_LINE:
            pieces.append(rest)
        chunk = await _read(can_wait)
    if 0 < length <= LONGEST_LINE:
        yield b"".join(pieces)


def _is_stream(descriptor: int) -> bool:
    try:
        mode = os.fstat(descriptor).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)


async def _read(can_wait: bool) -> bytes:
    while True:
        try:
            if can_wait:
                await anyio.wait_readable(0)
            return os.read(0, 1 << 18)
        except BlockingIOError:
            continue
        except OSError:
            return b""
