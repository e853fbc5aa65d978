"""Claude Code as the server's host."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import anyio
import anyio.to_thread

from envoy_channel.hosts.base import Host
from envoy_channel.hosts.claude_code import gate
from envoy_channel.hosts.claude_code.identity import Identity
from envoy_channel.hosts.claude_code.routes.channel import TrustedChannel
from envoy_channel.hosts.claude_code.routes.selector import RouteSelector
from envoy_channel.hosts.claude_code.watcher import SessionWatcher
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.session.session import Session
from envoy_channel.util import files
from envoy_channel.util.tasks import background

if TYPE_CHECKING:
    from envoy_channel.mcp_server.tools.tool import Tool

ID_SECONDS = 10.0
"""How long to wait for the hook that names a reopened conversation."""


class ClaudeHost(Host):
    """Joins an `Identity`, the `SessionWatcher` that passes its changes on, and a route."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env

    async def open(self, stdout: Stdout) -> Session:
        project = self._env.get("CLAUDE_PROJECT_DIR") or os.getcwd()
        data_dir = files.data_dir(self._env)
        identity = await anyio.to_thread.run_sync(
            Identity, self._env, project, data_dir, abandon_on_cancel=True
        )
        with anyio.move_on_after(ID_SECONDS):
            while not identity.certain:
                await anyio.sleep(0.02)
                identity.refresh()
        trusted = bool(gate.forced(self._env))
        session = Session(
            self._env,
            session_id=identity.session_id,
            title=identity.title,
            directory=project,
            data_dir=data_dir,
            paced=not trusted,
            given=identity.named,
        )
        self._watcher = SessionWatcher(identity, session)
        await self._watcher.follow()
        self.route = (TrustedChannel if trusted else RouteSelector)(self._watcher, stdout)
        self._watcher.report(self.route.presence())
        return session

    async def run(self) -> None:
        async with background() as tasks:
            await tasks.start(self._watcher.run)
            await self.route.run()

    def tools(self) -> "Sequence[Tool[Any]]":
        from envoy_channel.hosts.claude_code.mod import decision

        if not isinstance(self.route, RouteSelector):
            return ()
        return (decision.whoami_with_decisions(self.route.link.take_decision),)
