"""A Unix socket on which a host's plugin or hook talks to the server, in lines of JSON."""

import contextlib
from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from envoy_channel.protocol.http import Json
from envoy_channel.util import files, jsontext

LONGEST_LINE = 64 * 2**20

_BROKEN = (
    anyio.IncompleteRead,
    anyio.DelimiterNotFound,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
)


class Peer:
    """One program that has connected."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._lines = BufferedByteReceiveStream(stream)
        self._writing = anyio.Lock()

    async def receive(self) -> Json | None:
        """The next object, or None once the peer has gone or has sent anything else."""
        try:
            return jsontext.parse_object(await self._lines.receive_until(b"\n", LONGEST_LINE))
        except _BROKEN:
            return None

    async def send(self, message: Json) -> None:
        """To a peer that has gone this sends nothing, and `receive` tells."""
        async with self._writing:
            with contextlib.suppress(*_BROKEN):
                await self._stream.send(jsontext.encode(message) + b"\n")


async def serve(path: str, converse: Callable[[Peer], Awaitable[None]]) -> None:
    """Run `converse` for each connection, until cancelled. `path` must be in a private folder."""

    async def accept(stream: ByteStream) -> None:
        async with stream:
            await converse(Peer(stream))

    files.remove_file(path)
    async with await anyio.create_unix_listener(path, mode=0o600) as listener:
        await listener.serve(accept)
