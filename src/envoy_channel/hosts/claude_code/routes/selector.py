"""Chooses the route that carries a Claude Code session's mail, and the next when one fails.

The mod is first wherever it works, unless the person has asked for the channel. The hooks are
always ready behind it, and take over whatever it has out when it dies.
"""

import anyio

from envoy_channel.hosts.base import Route
from envoy_channel.hosts.claude_code.gate import InboundPolicy
from envoy_channel.hosts.claude_code.mod.link import ModLink
from envoy_channel.hosts.claude_code.routes.handovers import RouteName
from envoy_channel.hosts.claude_code.routes.hooks import HookRoute
from envoy_channel.hosts.claude_code.watcher import SessionWatcher
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.profile import Presence
from envoy_channel.util.tasks import background


class RouteSelector(Route):
    """Owns the choice of route, and runs the loop in which the chosen one does what is due."""

    def __init__(self, watcher: SessionWatcher, stdout: Stdout) -> None:
        self._watcher = watcher
        identity = watcher.identity
        self._policy = InboundPolicy(identity.env, identity.project, identity.launch)
        self._hooks = HookRoute(watcher, self._policy, stdout)
        self.link = ModLink(watcher, self._policy)
        self._mod = self.link.route

    def presence(self) -> Presence:
        presence = self._mod.presence() if self._mod.carrying else self._hooks.presence()
        return presence._replace(peers=self._policy.admits(self._watcher.identity.permission_mode))

    def expect_read(self, batch: Batch) -> bool:
        if self._mod.carrying:
            self._mod.expect_read(batch)
        else:
            self._watcher.handovers.expect(batch, RouteName.READ)
            self._hooks.model_has_read()
        self._watcher.look_again()
        return True

    async def run(self) -> None:
        watcher = self._watcher
        try:
            async with background() as tasks:
                tasks.start_soon(self._watch_mailbox)
                tasks.start_soon(self._hooks.serve)
                tasks.start_soon(self.link.serve)
                while watcher.identity.claude_lives():
                    await self._step()
                    await watcher.wait(
                        self._mod.pause() if self._mod.carrying else self._hooks.pause()
                    )
        finally:
            self._hooks.lower_flags()
            self._mod.stand_down()
            with anyio.move_on_after(0.5, shield=True):
                await watcher.handovers.settle()

    async def _watch_mailbox(self) -> None:
        while True:
            changed = self._watcher.session.mailbox.changed()
            self._watcher.look_again()
            await changed.wait()

    async def _step(self) -> None:
        watcher = self._watcher
        if watcher.mend_folder():
            self._hooks.listen()
        await watcher.follow()
        if not watcher.identity.suspended:
            if watcher.session.mailbox.has_mail:
                self._policy.refresh()
            self._choose()
            if self._mod.carrying:
                self._hooks.stand_by()
                await watcher.handovers.settle()  # Evidence may yet come for what was set aside.
            else:
                await self._hooks.step()
        watcher.report(self.presence())
        self.link.step()

    def _choose(self) -> None:
        mod_may_carry = self.link.works and not self._policy.refusal
        if self._mod.carrying and not mod_may_carry:
            self._mod.stand_down()
        elif mod_may_carry and self._hooks.can_stand_by():
            self._mod.take_over()
