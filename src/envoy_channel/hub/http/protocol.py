"""Uvicorn's HTTP protocol, made to send an answer's head and body together.

Apart they are two packets and two system calls, and the client is woken for each.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class JoiningProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _JoiningTransport(transport)))


class _JoiningTransport:
    """Holds one write back until the next, any other call, or the end of this turn of the loop."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._soon = asyncio.get_running_loop().call_soon
        self._held = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._held:
            self._transport.writelines((self._held, data))
            self._held = b""
        else:
            self._held = data
            self._soon(self._release)

    def __getattr__(self, name: str) -> Any:
        self._release()
        return getattr(self._transport, name)

    def _release(self) -> None:
        if self._held and not self.is_closing():
            self._transport.write(self._held)
        self._held = b""
