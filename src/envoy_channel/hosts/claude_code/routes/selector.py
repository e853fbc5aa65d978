"""Chooses the route that carries a Claude Code session's mail, and the next when one fails."""

import anyio

from envoy_channel.hosts.base import Route
from envoy_channel.hosts.claude_code.gate import InboundPolicy
from envoy_channel.hosts.claude_code.routes.handovers import RouteName
from envoy_channel.hosts.claude_code.routes.hooks import HookRoute
from envoy_channel.hosts.claude_code.watcher import SessionWatcher
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.profile import Presence
from envoy_channel.util.tasks import background


class RouteSelector(Route):
    """Runs the loop in which the present route does what is due."""

    def __init__(self, watcher: SessionWatcher, stdout: Stdout) -> None:
        self._watcher = watcher
        identity = watcher.identity
        self._policy = InboundPolicy(identity.env, identity.project, identity.launch)
        self._hooks = HookRoute(watcher, self._policy, stdout)

    def presence(self) -> Presence:
        return self._hooks.presence()

    def expect_read(self, batch: Batch) -> bool:
        self._watcher.handovers.expect(batch, RouteName.READ)
        self._hooks.model_has_read()
        return True

    async def run(self) -> None:
        self._watcher.session.mailbox.on_change = self._watcher.look_again
        try:
            async with background() as tasks:
                tasks.start_soon(self._hooks.serve)
                while self._watcher.identity.claude_lives():
                    await self._step()
                    await self._watcher.wait(self._hooks.pause())
        finally:
            self._hooks.lower_flags()
            with anyio.move_on_after(0.5, shield=True):
                await self._watcher.handovers.settle()

    async def _step(self) -> None:
        watcher = self._watcher
        if watcher.mend_folder():
            self._hooks.listen()
        await watcher.follow()
        if not watcher.identity.suspended():
            await self._hooks.step()
        watcher.report(self.presence())
