"""Connecting to NATS, for sessions and for the hub. What depends on how nats-py behaves is here.

Its own reconnection is off. That gives up after some errors, hangs behind a full send buffer, and
cannot follow a local hub to a new port, so each connection is a new client.
"""

import functools
import ipaddress
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import anyio
import nats.errors
from nats.aio.client import Client

from envoy_channel.util.errors import EnvoyError

FLUSH_SECONDS = 5


class DialError(EnvoyError):
    """No server took the connection."""


class _Client(Client):
    """Reading headers was a tenth of a message's cost, and most lines are those of the last one."""

    @staticmethod
    def _parse_header_lines(raw: bytes) -> dict[str, str]:
        headers: dict[str, str] = {}
        for line in raw.split(b"\r\n"):
            headers |= _header(line)
        return headers


@functools.lru_cache(maxsize=32)
def _header(line: bytes) -> dict[str, str]:
    return Client._parse_header_lines(line)


class _Server(NamedTuple):
    url: str
    tls_name: str | None = None
    """The name that its certificate must have, if that is not the one in `url`."""


class Dialler:
    """Makes each new connection, and owns what the last one learnt about its cluster."""

    def __init__(self, name: str, *, seconds: float) -> None:
        """`seconds` is how long one server may take to accept."""
        self._name = name
        self._seconds = seconds
        self._urls: Sequence[str] = ()
        self._last: tuple[_Server, Client] | None = None

    async def dial(
        self,
        urls: Sequence[str],
        on_error: Callable[[Exception], None],
        on_closed: Callable[[], None],
        **options: Any,
    ) -> Client:
        """Try `urls` in random order, then the servers that they have made known.

        The callbacks are about the connection that is returned. `options` go to nats-py.
        """
        if urls != self._urls:  # Another deployment: the old cluster is nothing to it.
            self._urls = urls
            self._last = None
        given = [_Server(url) for url in random.sample(urls, len(urls))]
        cause = ""
        for server in dict.fromkeys([*given, *self._discovered()]):
            try:
                client = await self._connect(server, on_error, on_closed, options)
            except DialError as error:
                cause = str(error)
            else:
                self._last = (server, client)
                return client
        hosts = ", ".join(sorted(url.rpartition("@")[2] for url in urls))  # With no password.
        raise DialError(f"cannot connect to NATS at {hosts}: {cause}")

    def _discovered(self) -> list[_Server]:
        """A cluster names its members by bare address, so the rest is as for the one we dialled."""
        if self._last is None:
            return []
        server, client = self._last
        dialled = urlsplit(server.url if "://" in server.url else f"nats://{server.url}")
        user, at, _ = dialled.netloc.rpartition("@")
        members = [
            _Server(
                dialled._replace(netloc=user + at + member.netloc).geturl(),
                (server.tls_name or dialled.hostname) if _is_ip(member.hostname) else None,
            )
            for member in client.discovered_servers
        ]
        return [*members, server]

    async def _connect(
        self,
        server: _Server,
        on_error: Callable[[Exception], None],
        on_closed: Callable[[], None],
        options: dict[str, Any],
    ) -> Client:
        client = _Client()
        connected = False
        causes: list[Exception] = []

        async def failed(error: Exception) -> None:
            (on_error if connected else causes.append)(error)

        async def closed() -> None:
            if connected:
                on_closed()

        callbacks: dict[str, Callable[..., Awaitable[None]]] = {
            "error_cb": failed,
            "disconnected_cb": closed,
            "closed_cb": closed,
        }
        settings: dict[str, Any] = {"tls_hostname": server.tls_name, **callbacks, **options}
        try:
            with anyio.fail_after(2 * self._seconds):
                await client.connect(
                    server.url,
                    name=self._name,
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    connect_timeout=self._seconds,  # type: ignore[arg-type]
                    **settings,
                )
        except Exception as error:  # The nkey and URL parsers raise kinds of their own.
            await abandon(client)
            # "No servers" follows the real cause.
            cause = (
                causes[-1] if causes and isinstance(error, nats.errors.NoServersError) else error
            )
            raise DialError(str(cause) or type(cause).__name__) from error
        connected = True
        return client


async def flush(client: Client) -> None:
    """Return once the server has all that was sent."""
    # Its ping goes out ahead of what is buffered, so only the second proves anything.
    await client.flush(FLUSH_SECONDS)
    await client.flush(FLUSH_SECONDS)


async def abandon(client: Client) -> None:
    """Close the connection at once, whatever state it is in."""
    # Closing waits for the send buffer to drain, which on a frozen path it never does, and there
    # is no public way to abort the socket.
    if writer := getattr(client._transport, "_io_writer", None):
        writer.transport.abort()
    with anyio.move_on_after(0.2, shield=True), suppress(Exception):
        await client.close()


def _is_ip(host: str | None) -> bool:
    try:
        ipaddress.ip_address(host or "")
    except ValueError:
        return False
    return True
