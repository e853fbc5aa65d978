"""A desktop notification for each new ask, on systems that have them."""

import asyncio
import html
import shutil
import subprocess
from collections.abc import Mapping

from envoy_channel.hub.tasks import wait_set
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.text import head, one_line, printable

_SECONDS_APART = 2.0
_SECONDS_TO_SHOW = 10.0
# The texts are arguments of the script and never part of it.
_APPLESCRIPT = (
    "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"
)


def command(env: Mapping[str, str], ask: Json, others: int) -> list[str] | None:
    """What shows `ask` and counts the `others` that came with it; None where nothing can."""
    asker = ask["author"].get("origin", {}).get("session_title", "")
    title = f"Claude asks: {_plain(asker, 60)}" if asker else "Claude asks"
    body = _plain(ask["question"], 200) + (f" (and {others} more)" if others else "")
    if program := shutil.which("notify-send", path=env.get("PATH")):
        # It reads the body as markup, after expanding backslash escapes.
        body = html.escape(body, quote=False).replace("\\", "\\\\")
        return [program, "--app-name=claude-envoy", "--", title, body]
    if program := shutil.which("osascript", path=env.get("PATH")):
        return [program, "-e", _APPLESCRIPT, "--", title, body]
    return None


def _plain(text: str, limit: int) -> str:
    return printable(head(one_line(text), limit))


class Desktop:
    """A burst of asks becomes one notification, so that an agent in a loop cannot flood."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._asks: list[Json] = []
        self._asked = asyncio.Event()

    def on_event(self, event: Json) -> None:
        if event["type"] == "ask.opened" and event["actor"]["kind"] == "session":
            self._asks.append(event["payload"])
            self._asked.set()

    async def show_next(self) -> None:
        await wait_set(self._asked, None)
        asks, self._asks = self._asks, []
        if argv := command(self._env, asks[0], len(asks) - 1):
            await self._show(argv)
        await asyncio.sleep(_SECONDS_APART)

    async def _show(self, argv: list[str]) -> None:
        quiet = subprocess.DEVNULL
        process = await asyncio.create_subprocess_exec(
            *argv, env=dict(self._env), stdin=quiet, stdout=quiet, stderr=quiet
        )
        try:
            await asyncio.wait_for(process.wait(), _SECONDS_TO_SHOW)
        finally:
            if process.returncode is None:
                process.kill()
