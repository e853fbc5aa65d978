"""Follows a Gemini CLI session through its hooks, which alone know its id."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Mapping

import anyio

from envoy_channel.hosts import local_socket, naming, processes
from envoy_channel.hosts.base import Caller, ClientCall
from envoy_channel.hosts.gemini import hook
from envoy_channel.hosts.gemini.route import GeminiRoute
from envoy_channel.hosts.generic import GenericHost
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session
from envoy_channel.util import files, jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import background

FIRST_MAIL_SECONDS = 0.3
"""How long mail that waited for this session takes to arrive, once it has registered."""


class GeminiHost(GenericHost):
    """Owns the hooks' socket, and tells the session when the conversation changes."""

    route: GeminiRoute

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(env, "gemini")
        self._folder = hook.folder()
        self._settled = anyio.Event()

    async def open(self, stdout: Stdout) -> Session:
        self._session = naming.new_session(self.env, self.program, "", os.getcwd())
        self.route = GeminiRoute(self._session)
        return self._session

    async def caller(self, call: ClientCall, session: Session) -> Caller:
        if not session.id:
            raise EnvoyError("Envoy's hooks have not run in this Gemini CLI; see `/hooks`")
        if self.route.subagents and call.name == "envoy_read":
            raise EnvoyError("only the main conversation may read this session's mail")
        return Caller(session, self.route, call.arguments)

    async def run(self) -> None:
        with tempfile.TemporaryDirectory(prefix="envoy-") as private:
            path = os.path.join(private, "socket")
            async with background() as tasks:
                tasks.start_soon(local_socket.serve, path, self._converse)
                tasks.start_soon(self.route.run)
                tasks.start_soon(self._wait_for_first_mail)
                await self._keep_address(path)

    async def _keep_address(self, path: str) -> None:
        """Tell the hooks where we are, and again if somebody deletes the folder."""
        address = os.path.join(self._folder, hook.ADDRESS)
        while not os.path.exists(path):
            await anyio.sleep(0.01)
        try:
            files.remove_file(address)
            while True:
                if not os.path.exists(address):
                    with contextlib.suppress(OSError):  # A full disk, say.
                        files.replace_file(address, os.fsencode(path))
                if not self._session.id:
                    await self._follow(self._earlier_start())
                await anyio.sleep(1)
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _earlier_start(self) -> Json:
        """The SessionStart that we missed, unless an earlier process with this pid left it."""
        gemini = processes.describe(os.getppid())
        with (
            contextlib.suppress(OSError),
            open(os.path.join(self._folder, hook.START), "rb") as file,
        ):
            if gemini and os.fstat(file.fileno()).st_mtime >= gemini.started:
                return jsontext.parse_object(file.read()) or {}
        return {}

    async def _wait_for_first_mail(self) -> None:
        await self._session.wait_registered()
        await anyio.sleep(FIRST_MAIL_SECONDS)
        self._settled.set()

    async def _converse(self, peer: local_socket.Peer) -> None:
        event = await peer.receive() or {}
        await self._follow(event)
        if event.get("hook_event_name") == "BeforeAgent":
            with anyio.move_on_after(hook.SECONDS / 2):
                await self._settled.wait()
            self._settled.set()  # With no hub, only the first prompt waits.
        await peer.send(self.route.answer(event))

    async def _follow(self, event: Json) -> None:
        match event:
            case {"session_id": str(session_id), "transcript_path": str(transcript)}:
                # /resume changes the id with no SessionStart.
                starts = event.get("hook_event_name") in ("SessionStart", "BeforeAgent")
                if session_id != self._session.id and (starts or not self._session.id):
                    await self.route.end_conversation()
                    cleared = bool(self._session.id) and event.get("source") == "clear"
                    await naming.enter(self._session, session_id, cleared=cleared)
                if session_id == self._session.id:
                    await self.route.follow(transcript)
