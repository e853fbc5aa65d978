"""Reaching NATS through a team's hub, whose gate is a WebSocket.

nats-py has no public way to take a transport, and its own WebSocket support needs aiohttp, which
would add 85 ms and 10 MB to every session. So it dials a loopback port, which is open for that one
connection and asks for a password, and this module copies the bytes across.
"""

import asyncio
import contextlib
import hmac
import os
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from envoy_channel.net import pins, tunnel
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import background

_PING_SECONDS = 5
"""A hub that has gone silent is left within twice this."""


@contextlib.asynccontextmanager
async def bridge(url: str, token: str | None) -> AsyncIterator[str]:
    """A `nats://` address that leads through the gate at `url`, for one client.

    The block is ended with an `EnvoyError` when the hub closes the gate.
    """
    gate = await _open(url, token)
    password = os.urandom(16).hex()
    clients: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()
    try:
        server = await asyncio.start_server(lambda *ends: clients.put_nowait(ends), "127.0.0.1", 0)
        with contextlib.closing(server):
            async with background() as tasks:
                tasks.start_soon(_serve_one, gate, server, clients, password)
                yield f"nats://{password}@127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        gate.transport.abort()
        while not clients.empty():
            clients.get_nowait()[1].close()


async def _open(url: str, token: str | None) -> ClientConnection:
    address = urlsplit(url)
    host = address.hostname or ""
    secure = address.scheme == "wss"
    try:
        proxy = tunnel.proxy_for(host, address.port or 443) if secure else None
        return await connect(
            url,
            ssl=pins.trust(host, address.port or 443) if secure else None,
            proxy=proxy.geturl() if proxy else None,
            additional_headers={"Authorization": f"Bearer {token}"} if token else None,
            compression=None,
            open_timeout=_PING_SECONDS,
            ping_interval=_PING_SECONDS,
            ping_timeout=_PING_SECONDS,
            close_timeout=0.1,
        )
    except InvalidStatus as error:
        said = (jsontext.parse_object(bytes(error.response.body)) or {}).get("error")
        why = said or f"it answered {error.response.status_code}; a proxy must pass WebSockets on"
        raise EnvoyError(f"the hub at {address.netloc} refused the connection: {why}") from error
    except (OSError, ValueError, WebSocketException) as error:
        why = str(error) or type(error).__name__
        raise EnvoyError(f"cannot connect to the hub at {address.netloc}: {why}") from error


async def _serve_one(
    gate: ClientConnection,
    server: asyncio.Server,
    clients: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]],
    password: str,
) -> None:
    async def to_hub() -> None:
        with contextlib.suppress(OSError, ConnectionClosed):  # The other direction reports it.
            while data := await reader.read(1 << 15):
                await gate.send(data)

    try:
        about = jsontext.parse_object((await gate.recv(decode=False)).removeprefix(b"INFO ")) or {}
        reader, writer = await clients.get()
        server.close()
        with contextlib.closing(writer), contextlib.suppress(OSError):
            writer.write(b"INFO %b\r\n" % jsontext.encode({**about, "auth_required": True}))
            hello = jsontext.parse_object((await reader.readline()).removeprefix(b"CONNECT ")) or {}
            if not hmac.compare_digest(
                jsontext.encode(hello.get("auth_token")), f'"{password}"'.encode()
            ):
                raise EnvoyError("another program took this session's connection to the hub")
            async with background() as tasks:
                tasks.start_soon(to_hub)
                while True:
                    writer.write(await gate.recv(decode=False))
                    await writer.drain()
    except ConnectionClosed as closed:
        why = closed.rcvd.reason if closed.rcvd else ""
        raise EnvoyError(f"the connection to the hub was lost{why and ': '}{why}") from closed
