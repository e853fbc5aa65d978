"""Claude Code's channel: an MCP notification that it may or may not pass to the model."""

import logging

from envoy_channel.hosts.base import Route
from envoy_channel.hosts.claude_code.routes.handovers import PendingHandovers, RouteName
from envoy_channel.hosts.claude_code.watcher import SessionWatcher
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.profile import Presence
from envoy_channel.util import quick_json
from envoy_channel.util.tasks import background

log = logging.getLogger(__name__)

CHANNEL_SECONDS = 1.5
"""How long an untried channel has to show a sign of life before a wake-up follows the write."""
AT_ONCE = 64
_LINE = b'{"jsonrpc":"2.0","method":"notifications/claude/channel","params":%s}\n'


class Channel:
    """The channel with evidence. It owns one fact: whether the channel is still worth using."""

    def __init__(self, handovers: PendingHandovers, stdout: Stdout, *, may_be_loaded: bool) -> None:
        self._handovers = handovers
        self._stdout = stdout
        self.in_use = may_be_loaded
        self.ignored = False
        """Claude Code was asked to load it, and has shown that it did not."""

    async def write(self, batch: Batch) -> None:
        handover = self._handovers.expect(batch, RouteName.CHANNEL)
        await self._stdout.write(_notification(handover.text, batch.meta))

    def overdue(self, now: float) -> bool:
        """The first write has left no trace for a while, so a wake-up should test the channel."""
        return any(now - h.evidence.since >= CHANNEL_SECONDS for h in self._handovers.unheard())

    def give_up_if_silent(self) -> None:
        """A wake-up queues behind a channel's messages, which would have left a trace by now."""
        if silent := self._handovers.unheard():
            log.warning("Claude Code ignores the channel; another route delivers the mail instead")
            self.in_use = False
            self.ignored = True
            self._handovers.take_back(*silent)


class TrustedChannel(Route):
    """The channel with the write taken as proof, as `ENVOY_CHANNEL_LOADED=1` asks."""

    def __init__(self, watcher: SessionWatcher, stdout: Stdout) -> None:
        self._watcher = watcher
        self._stdout = stdout

    def presence(self) -> Presence:
        return Presence("channel", ("aside",), True, self._watcher.identity.status.activity)

    async def run(self) -> None:
        watcher = self._watcher
        async with background() as tasks:
            tasks.start_soon(self._write_mail)
            while watcher.identity.claude_lives():
                watcher.mend_folder()
                await watcher.follow()
                watcher.report(self.presence())
                await watcher.wait()

    async def _write_mail(self) -> None:
        """One notification a message."""
        mailbox = self._watcher.session.mailbox
        while True:
            await mailbox.wait_for_waking_mail()
            if batch := mailbox.take(most=AT_ONCE):
                lines = [_notification(each.text, each.meta) for each in batch.messages]
                await self._stdout.write(b"".join(lines))
                await mailbox.confirm(batch)


def _notification(content: str, meta: dict[str, str]) -> bytes:
    return _LINE % quick_json.encode({"content": content, "meta": meta})
