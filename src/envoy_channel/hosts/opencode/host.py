"""Gives an inbox to each OpenCode session that is on a screen or at work, and to no other."""

import contextlib
import logging
import os
import shutil
import uuid
from collections.abc import Mapping

import anyio
from anyio.abc import TaskGroup

from envoy_channel.hosts import local_socket, naming
from envoy_channel.hosts.base import Caller, ClientCall
from envoy_channel.hosts.generic import GenericHost, ReadRoute
from envoy_channel.hosts.opencode.route import OpenCodeRoute
from envoy_channel.hosts.opencode.terminal import START_SCREEN, Terminal
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.protocol.http import Json
from envoy_channel.session import approvals
from envoy_channel.session.session import Session
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import background

log = logging.getLogger(__name__)

SOCKET_VARIABLE = "ENVOY_OPENCODE_SOCKET"


class OpenSession:
    """One session with its route, and the dialogs that are open in it."""

    def __init__(self, route: OpenCodeRoute) -> None:
        self.route = route
        self.scope = anyio.CancelScope()
        self.dialogs: dict[str, anyio.CancelScope] = {}

    async def run(self) -> None:
        with self.scope:
            async with background() as tasks:
                tasks.start_soon(self.route.session.run)
                await self.route.run()
        for dialog in self.dialogs.values():
            dialog.cancel()


class OpenCodeHost(GenericHost):
    """Owns the terminals that are connected, and the inboxes that are open."""

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(env, "opencode")
        self._inboxes: list[OpenSession] = []
        self._terminals: list[Terminal] = []
        self._newest_session = ""
        self._running = anyio.Event()
        self._tasks: TaskGroup

    async def open(self, stdout: Stdout) -> Session:
        """The server's own session has no id. Each call is served by its caller's."""
        self.route = ReadRoute()
        return naming.new_session(self.env, self.program, "", os.getcwd())

    async def caller(self, call: ClientCall, session: Session) -> Caller:
        arguments = dict(call.arguments)
        session_id, _, subagent = str(arguments.pop("caller", "")).partition(" ")
        if not session_id:
            raise EnvoyError("OpenCode did not say which session calls; run `claude-envoy doctor`")
        if subagent and call.name == "envoy_read":
            raise EnvoyError("only the main conversation may read this session's mail")
        await self._running.wait()
        inbox = self._find(session_id) or self._open(session_id)
        inbox.route.turn_began()
        return Caller(inbox.route.session, inbox.route, arguments)

    async def run(self) -> None:
        path = self.env[SOCKET_VARIABLE]
        # The name is new and random. One that is taken is from a server that we replace.
        shutil.rmtree(os.path.dirname(path), ignore_errors=True)
        os.mkdir(os.path.dirname(path), 0o700)
        try:
            async with background() as self._tasks:
                self._running.set()
                await local_socket.serve(path, self._converse)
        finally:
            shutil.rmtree(os.path.dirname(path), ignore_errors=True)

    async def _converse(self, peer: local_socket.Peer) -> None:
        terminal = Terminal(peer)
        self._terminals.append(terminal)
        for inbox in self._inboxes:  # A call can come before whatever reports its turn.
            inbox.route.source = inbox.route.source or terminal
        try:
            while news := await terminal.next_news():
                if "screen" in news:
                    await self._change_screen(terminal, news["screen"])
                else:
                    await self._hear(
                        terminal, news["event"], news["properties"], news.get("root", "")
                    )
                self._close_unneeded()
        finally:
            self._terminals.remove(terminal)
            for inbox in self._inboxes:
                if inbox.route.source is terminal:
                    inbox.route.source = None
                    inbox.route.busy = False
            self._assign_screens()
            self._close_unneeded()

    async def _change_screen(self, terminal: Terminal, screen: str | None) -> None:
        terminal.screen = screen
        start = self._start_screen_of(terminal)
        if start and screen and screen == self._newest_session:
            await self._adopt(start, screen)
        if screen == START_SCREEN and not start:
            self._open(str(uuid.uuid4()), exists=False).route.source = terminal
        elif screen:
            inbox = self._find(screen) or self._open(screen)
            self._tasks.start_soon(self._catch_up, inbox.route, terminal)
        self._assign_screens()

    async def _adopt(self, start: OpenSession, session_id: str) -> None:
        if not self._find(session_id):
            await start.route.become(session_id)

    async def _catch_up(self, route: OpenCodeRoute, terminal: Terminal) -> None:
        with contextlib.suppress(EnvoyError):  # The session's next event tells the same.
            await route.catch_up(terminal)

    def _assign_screens(self) -> None:
        for inbox in self._inboxes:
            route = inbox.route
            if route.exists:
                showing = [t for t in self._terminals if t.screen == route.session.id]
            else:
                showing = [
                    t for t in self._terminals if t is route.source and t.screen == START_SCREEN
                ]
            if showing and route.source not in showing:
                route.source = showing[0]
            route.on_screen = bool(showing)
            route.look_again()

    async def _hear(self, terminal: Terminal, event: str, facts: Json, root: str) -> None:
        if event == "session.created" and not facts.get("info", {}).get("parentID"):
            self._newest_session = root
        inbox = self._find(root)
        if not inbox or inbox.route.source is not terminal:
            return
        try:
            await self._hear_in(inbox, terminal, event, facts)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            inbox.route.misunderstood(error)

    async def _hear_in(
        self, inbox: OpenSession, terminal: Terminal, event: str, facts: Json
    ) -> None:
        if event in ("permission.asked", "question.asked"):
            dialog = anyio.CancelScope()
            inbox.dialogs[facts["id"]] = dialog
            if event == "permission.asked":
                self._tasks.start_soon(_list_prompt, inbox.route, terminal, facts, dialog)
        elif event.startswith(("permission.", "question.")):
            inbox.dialogs.pop(facts["requestID"], anyio.CancelScope()).cancel()
        elif facts.get("sessionID") == inbox.route.session.id:  # And not one of its subagents.
            await inbox.route.hear(event, facts)
        while inbox.dialogs and event == "session.status" and not inbox.route.busy:
            inbox.dialogs.popitem()[1].cancel()
        inbox.route.in_dialog = bool(inbox.dialogs)
        inbox.route.look_again()

    def _find(self, session_id: str) -> OpenSession | None:
        return next((i for i in self._inboxes if i.route.session.id == session_id), None)

    def _start_screen_of(self, terminal: Terminal) -> OpenSession | None:
        unmade = (inbox for inbox in self._inboxes if not inbox.route.exists)
        return next((inbox for inbox in unmade if inbox.route.source is terminal), None)

    def _open(self, session_id: str, *, exists: bool = True) -> OpenSession:
        session = naming.new_session(self.env, self.program, session_id, os.getcwd())
        inbox = OpenSession(OpenCodeRoute(session, exists=exists))
        inbox.route.source = next(iter(self._terminals), None)
        self._inboxes.append(inbox)
        self._tasks.start_soon(inbox.run)
        return inbox

    def _close_unneeded(self) -> None:
        for inbox in list(self._inboxes):
            if not inbox.route.on_screen and not inbox.route.busy:
                self._inboxes.remove(inbox)
                inbox.scope.cancel()


async def _list_prompt(
    route: OpenCodeRoute, terminal: Terminal, request: Json, dialog: anyio.CancelScope
) -> None:
    with dialog, contextlib.suppress(EnvoyError):  # The terminal still asks.
        verdict = await approvals.ask(
            route.session,
            tool=request["permission"],
            tool_input=request.get("metadata") or {"patterns": request.get("patterns")},
            started_by_mail=route.started_by_mail,
        )
        if verdict:
            reply = "once" if verdict == "allow" else "reject"
            await terminal.call("reply", requestID=request["id"], reply=reply)
