"""One OpenCode terminal, as `plugin/tui.js` presents it."""

import itertools
import re
from typing import Any

import anyio

from envoy_channel.hosts.local_socket import Peer
from envoy_channel.hosts.recorded import HostRefused
from envoy_channel.protocol.http import Json
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import AwaitedReplies
from envoy_channel.util.text import head

CALL_SECONDS = 20.0
START_SCREEN = ""
PLAN = "plan"

# The last line of the prompt's box: "┃  Plan · Claude Sonnet".
_FOOTER = re.compile(r"┃ +(\w[\w -]*?)(?: auto)? · .*\n *╹")


class TerminalSilent(EnvoyError):
    """The terminal did not answer, so it may or may not have made the call."""


class Terminal:
    """A connection from the plugin. That of `plugin/server.js` only reports, and has no screen."""

    def __init__(self, peer: Peer) -> None:
        self.screen: str | None = None
        """The id of the session that it shows, `START_SCREEN`, or None for any other screen."""
        self._peer = peer
        self._numbers = itertools.count(1)
        self._replies: AwaitedReplies[Json] = AwaitedReplies()

    async def call(self, name: str, **params: object) -> Any:
        number = next(self._numbers)
        with anyio.move_on_after(CALL_SECONDS), self._replies.awaiting(number) as reply:
            await self._peer.send({"id": number, "call": name, "params": params})
            answer = await reply.receive()
            if error := answer.get("error"):
                raise HostRefused(head(f"{name}: {error}", 300))
            return answer.get("data")
        raise TerminalSilent(f"OpenCode's terminal did not answer {name}")

    async def next_news(self) -> Json | None:
        """The next event or change of screen. None once the terminal has closed."""
        while (message := await self._peer.receive()) and "id" in message:
            self._replies.deliver(message["id"], message)
        return message


def agent_for(screen: str, last_used: str | None, known: list[str]) -> str:
    """The agent that mail runs as. It must never allow more than the one the person is in.

    No API tells which agent the person has switched to since their last prompt, so it is read from
    the screen. As others' text is there too, in a session under way that can only choose Plan.
    """
    labels = _FOOTER.findall(screen)
    shown = labels[-1].lower() if labels else None
    if last_used and shown != PLAN:
        return last_used
    return next((name for name in known if name.lower() == shown), PLAN)
