"""A Legion pane as the server's host.

It has two switches. A boot token makes the session a phase worker; an inbox sends its mail through
the bridge. The daemon sets both.
"""

import os
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from envoy_channel import programs
from envoy_channel.dispatch.state import SessionFolder
from envoy_channel.hosts import titles
from envoy_channel.hosts.base import Host
from envoy_channel.hosts.legion import environment, phase_hook
from envoy_channel.hosts.legion.bridge import BridgeInbox
from envoy_channel.hosts.legion.log import log, open_log
from envoy_channel.hosts.legion.route import BridgeRoute
from envoy_channel.hosts.legion.worker import Worker
from envoy_channel.mcp_server.server import serve
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.protocol.handshake import Handshake
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session
from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import background

if TYPE_CHECKING:
    from envoy_channel.mcp_server.tools.tool import Tool


class PaneHost(Host):
    """Owns the pane's worker and bridge. `parent` is the pid of its Claude Code."""

    def __init__(self, env: Mapping[str, str], parent: int) -> None:
        self._env = env
        self._parent = parent
        self._inbox = BridgeInbox(env.get("LEGION_CLAUDE_INBOX", ""))
        self._ordinary: Host | None = None
        """Carries the mail when there is no inbox."""
        self._worker: Worker | None = None
        self._bad_launch = ""

    async def open(self, stdout: Stdout) -> Session:
        if self._env.get("LEGION_CLAUDE_INBOX"):
            session = _bridged_session(self._env)
        else:
            from envoy_channel.hosts.claude_code.host import ClaudeHost

            self._ordinary = ClaudeHost(self._env)
            session = await self._ordinary.open(stdout)
        if environment.is_worker(self._env):
            try:
                self._worker = Worker(self._env, session, None if self._ordinary else self._inbox)
            except EnvoyError as error:
                self._bad_launch = f"cannot start as a Legion worker: {error}"
                log.error("%s", self._bad_launch)
        if self._ordinary:
            self.route = self._ordinary.route
        else:
            reminder = self._worker.reminder if self._worker else None
            self.route = BridgeRoute(session.mailbox, self._inbox, reminder)
            session.set_presence(self.route.presence())
        self._session = session
        return session

    async def run(self) -> None:
        async def end_after(cause: Callable[[], Awaitable[str]]) -> None:
            self._end_pane(await cause())

        async with background() as tasks:
            if self._worker:
                tasks.start_soon(end_after, self._session.wait_off)
                tasks.start_soon(end_after, self._worker.run)
            await (self._ordinary or self.route).run()

    def tools(self) -> "Sequence[Tool[Any]]":
        from envoy_channel.hosts.legion.tools import definitions

        ours = definitions(self._call_op, self._answer_hook)
        others = self._ordinary.tools() if self._ordinary else ()
        return [*others, *(ours if environment.is_worker(self._env) else ())]

    async def _call_op(self, given: Json) -> Json:
        if self._worker is None:
            raise EnvoyError(self._bad_launch)
        return await self._worker.ops.call(given)

    async def _answer_hook(self, given: Json) -> Json:
        return await phase_hook.answer(given, self._worker.reminder if self._worker else None)

    def _end_pane(self, why: str) -> None:
        log.error("ending the pane, for the daemon to launch it again: %s", why)
        # Once Claude Code is gone, the parent is whichever process adopted this one.
        if os.getppid() == self._parent != 1:
            with suppress(ProcessLookupError):
                os.kill(self._parent, signal.SIGTERM)


def _bridged_session(env: Mapping[str, str]) -> Session:
    session_id = env.get("ENVOY_SESSION_ID") or env.get("CLAUDE_CODE_SESSION_ID", "")
    role = env.get("LEGION_ROLE")
    issue = env.get("LEGION_ISSUE")
    name = f"Legion {role} · {issue}" if role and issue else None  # As the bridge names it.
    session = Session(
        env,
        session_id=session_id,
        title=titles.choose(env, name, "Legion", session_id),
        directory=env.get("CLAUDE_PROJECT_DIR") or os.getcwd(),
        data_dir=files.data_dir(env),
        paced=False,
    )
    with suppress(EnvoyError, OSError):  # Without it, `dispatch` only leaves the title out.
        SessionFolder(env, session_id).set_title(session.profile.title)
    return session


def main(argv: list[str]) -> int:
    package = "hosts/legion" if environment.is_worker(os.environ) else "mcp_server"
    return take_over(Handshake(os.path.join(programs.PACKAGE, package, "catalog.json")), b"")


def take_over(handshake: Handshake, backlog: bytes) -> int:
    """Go on from a handshake that the launcher began."""
    open_log()
    host = PaneHost(os.environ, os.getppid())
    serve(lambda client: host, handshake, backlog)
