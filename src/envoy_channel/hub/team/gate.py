"""The WebSocket through which a member's sessions reach the broker.

Each gets a connection of its own to the server that the hub is using, as a NATS user whose seed
only hubs have. What the broker says is copied unread. What the session says is filtered.
"""

import asyncio
import base64
import contextlib
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import anyio
from starlette.websockets import WebSocket, WebSocketDisconnect

from envoy_channel.hub import keys
from envoy_channel.hub.app import Hub
from envoy_channel.hub.http.application import explain
from envoy_channel.hub.pace import Pace
from envoy_channel.hub.services import Principal
from envoy_channel.hub.store.bus import BrokerLink
from envoy_channel.hub.team.gate_filter import GateFilter, Violation
from envoy_channel.hub.team.members import Members
from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError, Refusal
from envoy_channel.util.tasks import background

MOST_CONNECTIONS = 1000
"""Of one member, on one hub."""
_MOST_SUBSCRIPTIONS = 5000
_COMMANDS_A_SECOND = 10_000
_DIAL_SECONDS = 3
_RETRY_SECONDS = 0.25
_POLICY_VIOLATION = 1008


class _Broker(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    about: Json
    """Its greeting."""


class Gate:
    """Owns the count of each member's connections, and the pace of their commands."""

    def __init__(
        self, hub: Hub, members: Members, hub_seed: str | None, tls: ssl.SSLContext | None
    ) -> None:
        self._hub = hub
        self._members = members
        self._hub_seed = hub_seed
        self._tls = tls
        self._connections: Counter[str] = Counter()
        self._pace = Pace(_COMMANDS_A_SECOND, burst=10 * _COMMANDS_A_SECOND)

    async def serve(self, socket: WebSocket) -> None:
        """`/v1/bus`. With `?watch` it hears any topic and no mail, as `tail` needs."""
        try:
            principal = self._hub.caller(socket)
            async with self._place(principal.member):
                await self._connect(socket, principal)
        except Refusal as refusal:
            await socket.send_denial_response(explain(refusal))

    @contextlib.asynccontextmanager
    async def _place(self, member: str) -> AsyncIterator[None]:
        if self._connections[member] >= MOST_CONNECTIONS:
            raise Refusal(429, f"one member can have {MOST_CONNECTIONS} sessions running")
        self._connections[member] += 1
        try:
            yield
        finally:
            self._connections[member] -= 1

    async def _connect(self, socket: WebSocket, principal: Principal) -> None:
        watching = "watch" in socket.query_params
        link = self._hub.store.bus.link()
        seed = self._hub_seed and keys.derived_seed(self._hub_seed, "watch" if watching else "gate")
        broker = await _dial(link, seed, self._tls)
        try:
            hides_private = watching and bool(seed and broker.about.get("auth_required"))
            passage = _Passage(self._hub, self._members, principal, socket, broker, self._pace)
            await passage.run(GateFilter(broker_hides_private=hides_private), link.lost)
        finally:
            broker.writer.transport.abort()


class _Passage:
    """One connection, and the sessions whose mail it listens to."""

    def __init__(
        self,
        hub: Hub,
        members: Members,
        principal: Principal,
        socket: WebSocket,
        broker: _Broker,
        pace: Pace,
    ) -> None:
        self._hub = hub
        self._members = members
        self._principal = principal
        self._socket = socket
        self._broker = broker
        self._pace = pace
        self._subscriptions: set[int] = set()
        self._sessions: dict[int, str] = {}

    async def run(self, rules: GateFilter, hub_lost_broker: asyncio.Event) -> None:
        async def follow_the_hub() -> None:
            # The hub notices a dead server in seconds, long before a session's pings would.
            await hub_lost_broker.wait()
            raise EnvoyError("the hub lost its broker")

        await self._socket.accept()
        # A session learns no address of the broker's.
        told = {key: self._broker.about.get(key) for key in ("version", "headers", "max_payload")}
        why = "the broker closed the connection"
        try:
            await self._socket.send_bytes(b"INFO %b\r\n" % jsontext.encode(told))
            async with background() as tasks:
                tasks.start_soon(follow_the_hub)
                tasks.start_soon(self._from_session, rules)
                await self._from_broker()
        except* EnvoyError as errors:
            why = str(errors.exceptions[0])
        except* (WebSocketDisconnect, OSError):
            pass
        with contextlib.suppress(RuntimeError, WebSocketDisconnect):
            # A reason holds 123 bytes.
            await self._socket.close(_POLICY_VIOLATION, why.encode()[:123].decode(errors="ignore"))

    async def _from_broker(self) -> None:
        while data := await self._broker.reader.read(1 << 16):
            await self._confirm_membership()
            # A session that the hub has forgotten may since have become another member's.
            for session in self._sessions.values():
                if self._hub.member_of(session) not in ("", self._principal.member):
                    raise EnvoyError("that session is another member's")
            await self._socket.send_bytes(data)

    async def _confirm_membership(self) -> None:
        """A hub that is cut off from its store may have missed a revocation, so it waits."""
        while True:
            try:
                await self._members.refresh()
                break
            except Refusal:
                await anyio.sleep(_RETRY_SECONDS)
        if self._principal.member and self._hub.is_revoked(self._principal):
            raise EnvoyError("this machine was revoked")

    async def _from_session(self, rules: GateFilter) -> None:
        member = self._principal.member
        while True:
            message = await self._socket.receive()
            if message["type"] == "websocket.disconnect":
                raise WebSocketDisconnect
            if message.get("bytes") is None:
                raise Violation("send binary messages")
            commands = rules.feed(message["bytes"])
            for command in commands:
                await self._account_for(command.opens, command.closes, command.session)
            self._broker.writer.write(b"".join(command.data for command in commands))
            await self._broker.writer.drain()
            self._pace.spend(member, 1 + len(commands), time.monotonic())
            if delay := self._pace.delay(member, time.monotonic()):
                await anyio.sleep(delay)

    async def _account_for(
        self, opens: int | None, closes: int | None, session: str | None
    ) -> None:
        if closes is not None:
            self._subscriptions.discard(closes)
            self._sessions.pop(closes, None)
        if opens is None:
            return
        if opens in self._subscriptions or len(self._subscriptions) >= _MOST_SUBSCRIPTIONS:
            raise Violation(f"a subscription needs a new number, and {_MOST_SUBSCRIPTIONS} is all")
        self._subscriptions.add(opens)
        if session:
            await self._hub.directory.reserve(self._principal, session)
            self._sessions[opens] = session


async def _dial(link: BrokerLink, seed: str | None, tls: ssl.SSLContext | None) -> _Broker:
    """Connect and sign in. Raises `Refusal`."""
    address = urlsplit(link.url)
    with contextlib.ExitStack() as on_failure:
        try:
            with anyio.fail_after(_DIAL_SECONDS):
                reader, writer = await asyncio.open_connection(
                    address.hostname, address.port or 4222
                )
                on_failure.callback(writer.transport.abort)
                about = (
                    jsontext.parse_object((await reader.readline()).removeprefix(b"INFO ")) or {}
                )
                if address.scheme == "tls" or about.get("tls_required"):
                    context = tls or ssl.create_default_context()
                    await writer.start_tls(
                        context, server_hostname=link.tls_name or address.hostname
                    )
                writer.write(
                    b"CONNECT %b\r\nPING\r\n" % jsontext.encode(_hello(link.url, seed, about))
                )
                answer = await reader.readline()
        except (OSError, ValueError) as error:
            raise Refusal(503, "the hub cannot reach its broker") from error
        if answer != b"PONG\r\n":
            raise Refusal(
                503,
                "the broker refuses the hub's user for sessions: on the server, run "
                "`claude-envoy hub keys` again and reload each nats-server",
            )
        on_failure.pop_all()
    return _Broker(reader, writer, about)


def _hello(url: str, seed: str | None, about: Json) -> Json:
    # With protocol 0 the broker never announces its cluster's addresses.
    hello: Json = {"verbose": False, "headers": True, "protocol": 0, "name": "envoy-gate"}
    address = urlsplit(url)
    if seed and "nonce" in about:
        signature = base64.b64encode(keys.sign(seed, about["nonce"].encode())).decode()
        hello |= {"nkey": keys.public_key(seed), "sig": signature}
    elif address.password:
        hello |= {"user": unquote(address.username or ""), "pass": unquote(address.password)}
    elif address.username:
        hello["auth_token"] = unquote(address.username)
    return hello
