"""A client of Codex's shared daemon: JSON-RPC over a WebSocket on a Unix socket."""

import contextlib
import itertools
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
from websockets.asyncio.client import ClientConnection, unix_connect
from websockets.exceptions import WebSocketException

from envoy_channel import __version__
from envoy_channel.hosts.recorded import HostRefused
from envoy_channel.person.secret_socket import peer_pid
from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import AwaitedReplies, background

CALL_SECONDS = 30.0


class DaemonGone(EnvoyError):
    """There is no connection, or the daemon does not answer on it."""


class CodexDaemon:
    """One connection. It matches answers to calls."""

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._numbers = itertools.count(1)
        self._replies: AwaitedReplies[Json] = AwaitedReplies()

    @property
    def pid(self) -> int:
        return peer_pid(self._socket.transport.get_extra_info("socket"))

    async def call(self, method: str, **params: object) -> Any:
        """Raises `HostRefused` if the daemon says no, and `DaemonGone` if it says nothing."""
        number = next(self._numbers)
        with anyio.move_on_after(CALL_SECONDS), self._replies.awaiting(number) as reply:
            await self.send({"id": number, "method": method, "params": params})
            match await reply.receive():
                case {"result": result}:
                    return result
                case {"error": {"message": why}} | why:
                    raise HostRefused(f"{method}: {why}")
        raise DaemonGone(f"Codex's daemon did not answer {method}")

    async def send(self, message: Json) -> None:
        try:
            await self._socket.send(jsontext.encode(message), text=True)
        except WebSocketException as error:
            raise DaemonGone(f"Codex's daemon has hung up: {error}") from error

    async def listen(self, hear: Callable[[Json], None]) -> None:
        with contextlib.suppress(WebSocketException):
            async for data in self._socket:
                message = jsontext.parse_object(data) or {}
                if "method" in message:
                    hear(message)
                else:
                    self._replies.deliver(message.get("id"), message)
        raise DaemonGone("Codex's daemon has hung up")


@contextlib.asynccontextmanager
async def connect(codex_home: str, hear: Callable[[Json], None]) -> AsyncIterator[CodexDaemon]:
    """`hear` is given the daemon's notifications and requests. Raises `DaemonGone`."""
    link = os.path.join(codex_home, "app-server-control", "app-server-control.sock")
    try:
        # The link's own path may be too long for a socket's address.
        socket = await unix_connect(
            os.path.realpath(link), max_size=None, compression=None, close_timeout=0.2
        )
    except (OSError, WebSocketException) as error:
        raise DaemonGone(f"Codex's daemon cannot be reached: {error}") from error
    async with socket, background() as tasks:
        daemon = CodexDaemon(socket)
        tasks.start_soon(daemon.listen, hear)
        await daemon.call("initialize", clientInfo={"name": "envoy", "version": __version__})
        await daemon.send({"method": "initialized"})
        yield daemon
