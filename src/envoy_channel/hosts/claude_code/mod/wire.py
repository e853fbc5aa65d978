"""What the mod and the server say to each other, and the Unix socket that carries it.

A mod can only make HTTP requests. So each event is a POST, whose answer holds the server's orders,
and one `poll` is always open for the orders that no event calls for.
"""

import contextlib
import logging
import os
import shutil
import socket
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypedDict

import anyio
import h11
from anyio.abc import SocketAttribute, SocketListener, SocketStream

from envoy_channel.hosts.claude_code.hook_folder import MOD_FOLDER_PREFIX, HookFolder
from envoy_channel.hosts.claude_code.mod.rules import Place
from envoy_channel.person import secret_socket
from envoy_channel.util import files, jsontext
from envoy_channel.util.tasks import background

log = logging.getLogger(__name__)

LONGEST_EVENT = 16 * 1024 * 1024
_LONGEST_PARENT = 70
"""Of the socket's folder: a socket's address holds about a hundred bytes."""
_BOTH_DONE = {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}
_MOD_GONE = (OSError, anyio.BrokenResourceError, anyio.EndOfStream, h11.ProtocolError)


@dataclass(frozen=True)
class ModEvent:
    """One request from the mod. Each kind of event sets only the fields that it needs."""

    event: str
    connection: socket.socket
    hook: dict[str, Any] = field(default_factory=dict)
    """In the shape of a settings hook's input."""
    agent_id: str = ""
    version: str = ""
    status: str = ""
    """Every event has the session's status, its permission mode, and how often they changed."""
    mode: str = ""
    changes: int = 0
    origin: str = ""
    during_turn: bool = False
    dropped: bool = False
    unwritten: bool = False
    reason: str = ""
    text: str = ""
    found: dict[str, Place] | None = None
    to: str = ""
    agents: list[str] = field(default_factory=list)
    peers: list[str] | None = None
    id: str = ""
    tool: str = ""
    tool_input: dict[str, Any] = field(default_factory=dict)


_FIELDS = {each.name for each in fields(ModEvent)} - {"connection"}


class Orders(TypedDict, total=False):
    """`hooks/mod.js` says what it does for each."""

    note: str
    line: str
    wake: str
    status: str
    find: list[str]
    peers: bool
    again: bool
    decided: bool
    result: str
    remark: str


class ModSocket:
    """Listens in a private folder with a short path, which the hook folder's `v1.address` names.

    It answers Claude Code's own process only: an agent's shell must not speak as the mod.
    """

    def __init__(self, env: Mapping[str, str], folder: HookFolder, claude_pid: int) -> None:
        """Raises OSError."""
        self._claude_pid = claude_pid
        self._address_file = folder.file("address")
        folder.remove_mod_socket()
        parent = env.get("XDG_RUNTIME_DIR") or tempfile.gettempdir()
        if len(os.fsencode(parent)) > _LONGEST_PARENT or not os.access(parent, os.W_OK):
            parent = "/tmp"
        self._folder = tempfile.mkdtemp(prefix=MOD_FOLDER_PREFIX, dir=parent)
        self._path = os.path.join(self._folder, "socket")
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.bind(self._path)
            self._socket.listen()
            files.replace_file(self._address_file, os.fsencode(self._path))
        except OSError:
            self.close()
            raise

    def mend(self) -> bool:
        """Write the address again if it was deleted. False if the socket itself was."""
        if not os.path.exists(self._address_file):
            with contextlib.suppress(OSError):  # The next call tries again.
                files.replace_file(self._address_file, os.fsencode(self._path))
        return os.path.exists(self._path)

    def close(self) -> None:
        self._socket.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    async def serve(self, answer: Callable[[ModEvent], Awaitable[Orders]]) -> None:
        """`answer` is cancelled if the mod hangs up."""

        async def converse(stream: SocketStream) -> None:
            async with stream:
                with contextlib.suppress(*_MOD_GONE):
                    connection = stream.extra(SocketAttribute.raw_socket)
                    if secret_socket.peer_pid(connection) == self._claude_pid:
                        await _answer_requests(stream, connection, answer)

        async with await SocketListener.from_socket(self._socket) as listener:
            await listener.serve(converse)


async def _answer_requests(
    stream: SocketStream, connection: socket.socket, answer: Callable[[ModEvent], Awaitable[Orders]]
) -> None:
    """Reading goes on beside each answer, so that a hang-up cancels it."""
    http = h11.Connection(h11.SERVER)

    async def respond(event: ModEvent) -> None:
        try:
            orders = await answer(event)
        except Exception:  # Without orders, Claude Code goes on as if there were no mod.
            log.exception("could not answer the mod")
            orders = {}
        body = jsontext.encode(orders)
        head = h11.Response(status_code=200, headers=[("Content-Length", str(len(body)))])
        parts = [http.send(head), http.send(h11.Data(body)), http.send(h11.EndOfMessage())]
        if http.states == _BOTH_DONE:
            http.start_next_cycle()
        await stream.send(b"".join(filter(None, parts)))

    async with background() as tasks:
        while (given := await _receive(stream, http)) is not None:
            known = {name: value for name, value in given.items() if name in _FIELDS}
            tasks.start_soon(respond, ModEvent(connection=connection, **known))


async def _receive(stream: SocketStream, http: h11.Connection) -> dict[str, Any] | None:
    """The next request's JSON object. None for any other body, or one too long or too early."""
    body = bytearray()
    while len(body) <= LONGEST_EVENT:
        match http.next_event():
            case h11.NEED_DATA:
                http.receive_data(await stream.receive())
            case h11.Data(data=data):
                body += data
            case h11.EndOfMessage():
                return jsontext.parse_object(bytes(body))
            case h11.PAUSED:
                return None
    return None
