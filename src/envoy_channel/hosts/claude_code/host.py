"""Claude Code as the server's host: follows the session's id and title, and runs its routes."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import anyio
import anyio.to_thread

from envoy_channel.dispatch.state import SessionFolder
from envoy_channel.hosts.claude_code import gate
from envoy_channel.hosts.claude_code.hook_folder import HookInput
from envoy_channel.hosts.claude_code.identity import Identity
from envoy_channel.hosts.claude_code.routes import hook_socket, trusted
from envoy_channel.hosts.claude_code.routes.outage import Outage
from envoy_channel.hosts.claude_code.routes.selector import RouteSelector
from envoy_channel.hosts.claude_code.warning import SessionWarning
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.session.clock import wait_at_most
from envoy_channel.session.profile import Presence
from envoy_channel.session.session import Session
from envoy_channel.settings import dispatch as dispatch_settings
from envoy_channel.settings.outcomes import Off
from envoy_channel.util import files, pids
from envoy_channel.util.errors import EnvoyError

if TYPE_CHECKING:
    from envoy_channel.mcp_server.tools.tool import Tool

log = logging.getLogger(__name__)

# Hooks signal the server, but the transcript and Claude Code's status must be polled.
RESTING_SECONDS = 1.0
WORKING_SECONDS = 0.1
HURRIED_SECONDS = 0.02
ID_SECONDS = 10.0
"""How long to wait for the hook that names a reopened conversation."""


class ClaudeHost:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._project = env.get("CLAUDE_PROJECT_DIR") or os.getcwd()
        self._courier: RouteSelector | None = None
        """None where the write to the channel is trusted."""
        self._door: socket.socket | None = None
        self._serving: anyio.CancelScope | None = None
        self._changed = asyncio.Event()
        self._stamps = False
        self._stamped = ("", "")

    async def session(self) -> Session:
        env = self._env
        data_dir = files.data_dir(env)
        identity = self._identity = await anyio.to_thread.run_sync(
            Identity, env, self._project, data_dir, abandon_on_cancel=True
        )
        with anyio.move_on_after(ID_SECONDS):
            while not identity.certain:
                await anyio.sleep(HURRIED_SECONDS)
                identity.refresh()
        trusts = bool(gate.forced(env))
        session = self._session = Session(
            env,
            session_id=identity.session_id,
            title=identity.title,
            directory=self._project,
            data_dir=data_dir,
            paced=not trusts,
        )
        if not trusts:
            self._courier = RouteSelector(env, self._project, identity, session.mailbox)
            session.mailbox.on_read = self._courier.read
            self._open_door()
        session.set_presence(self._presence())
        return session

    async def run(self, session: Session, stdout: Stdout) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._tidy)
                if not self._courier:
                    tasks.start_soon(trusted.deliver, session.mailbox, stdout)
                if self._door:
                    tasks.start_soon(self._serve_hooks)
                await self._poll_while_claude_lives(stdout)
                tasks.cancel_scope.cancel()
        finally:
            if self._courier:
                self._courier.stop()
                with anyio.move_on_after(0.5, shield=True):
                    await self._courier.receipts.settle()

    def tools(self) -> "Sequence[Tool[Any]]":
        return ()

    def _open_door(self) -> None:
        assert self._courier
        self._courier.stop()
        try:
            self._door = hook_socket.listen(self._identity.folder)
        except OSError as error:
            log.warning("hooks cannot fetch mail, so the model must call envoy_read: %s", error)

    async def _serve_hooks(self) -> None:
        while self._door:
            with anyio.CancelScope() as self._serving:
                await hook_socket.serve(self._door, self._answer)

    def _ask_for_signals(self) -> None:
        with contextlib.suppress(OSError):  # The poll finds the same, a little later.
            self._identity.folder.ask_for_signals()

    def _mend_folder(self) -> None:
        """Make again what was in the hook folder, which somebody has deleted."""
        folder = self._identity.folder
        with contextlib.suppress(OSError):  # The next poll tries again.
            folder.restore()
            if self._serving:
                self._door = hook_socket.listen(folder)
                self._serving.cancel()

    def _presence(self) -> Presence:
        identity = self._identity
        if self._courier:
            presence = self._courier.presence()
        else:
            presence = Presence("channel", ("aside",), True, identity.status.activity)
        if identity.suspended():
            note = "Claude Code is suspended, as by Ctrl-Z, until `fg` in its terminal"
            presence = presence._replace(activity="suspended", wakeable=False, note=note)
        return presence._replace(resumable=identity.resumable())

    async def _poll_while_claude_lives(self, stdout: Stdout) -> None:
        claude, courier, changed = self._identity.claude, self._courier, self._changed
        session, outage, trouble = (
            self._session,
            Outage(),
            SessionWarning(self._identity.folder.path),
        )
        if courier:
            session.mailbox.on_change = changed.set
        # Ctrl-Z stops Claude Code's whole process group. The server runs on, to tell senders.
        for number in (signal.SIGURG, signal.SIGTSTP, signal.SIGCONT):
            asyncio.get_running_loop().add_signal_handler(number, changed.set)
        self._ask_for_signals()
        # Behind a launcher that did not exec, our parent outlives Claude Code.
        while not claude or pids.is_alive(claude.pid):
            changed.clear()
            if not self._identity.folder.is_intact():
                self._mend_folder()
            await self._follow(self._refresh())
            if courier and not self._identity.suspended():
                await courier.step(stdout)
            session.set_presence(presence := self._presence())
            chosen = presence.refused or (session.off and not session.off_by_mistake)
            trouble.show(outage.lasting(None if chosen else session.problem, time.monotonic()))
            await wait_at_most(changed, self._pause())

    def _pause(self) -> float:
        if self._courier and self._courier.hurried:
            return HURRIED_SECONDS
        busy = self._identity.status.activity == "busy"
        working = busy or (self._courier and self._courier.working)
        return WORKING_SECONDS if working else RESTING_SECONDS

    def _refresh(self) -> list[HookInput]:
        news = self._identity.refresh()
        if self._courier:
            for heard in news:
                self._courier.note_prompt(heard)
        return news

    async def _follow(self, news: Sequence[HookInput]) -> None:
        identity, session = self._identity, self._session
        if any(heard.from_person for heard in news):
            session.mailbox.person_spoke()
        if identity.session_id != session.id:
            if self._courier:  # After /resume the mailbox forgets what is out.
                await self._courier.receipts.settle()
            await session.switch(identity.session_id, cleared=identity.cleared)
        session.set_title(title := identity.title)
        if self._stamps and self._stamped != (session.id, title):
            self._stamped = (session.id, title)
            try:
                SessionFolder(self._env, session.id).set_title(title)
            except (EnvoyError, OSError) as error:
                log.warning("could not give the session's title to dispatch: %s", error)

    async def _answer(self, heard: HookInput) -> hook_socket.HookAnswer:
        assert self._courier
        news = self._refresh()
        # A subagent's hooks carry its parent's session id.
        ours = not heard.agent_id and self._identity.hear(heard)
        await self._follow([*news, heard] if ours else news)
        self._changed.set()
        return await self._courier.answer(heard) if ours else hook_socket.HookAnswer()

    async def _tidy(self) -> None:
        if not self._identity.pinned:
            found = dispatch_settings.resolve(self._env, self._project, run_commands=False)
            self._stamps = not isinstance(found, Off) or bool(found.awaiting_token)
            self._changed.set()
        await anyio.to_thread.run_sync(self._identity.prune, abandon_on_cancel=True)
