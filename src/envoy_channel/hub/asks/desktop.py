"""A desktop notification when an agent is waiting for the person, on systems that have them.

It holds nothing that the agent wrote. Any user of the machine can read a program's arguments, and
notifications show on locked and shared screens.
"""

import asyncio
import shutil
import subprocess
from collections.abc import Mapping

from envoy_channel.hub.tasks import wait_set
from envoy_channel.protocol.http import Json
from envoy_channel.util.text import counted

_SECONDS_APART = 2.0
_SECONDS_TO_SHOW = 10.0
_TITLE = "Claude asks"


def command(env: Mapping[str, str], count: int) -> list[str] | None:
    """What tells of `count` asks; None where nothing can."""
    body = f"{counted(count, 'new question')}. Run claude-envoy open, or claude-envoy asks."
    if program := shutil.which("notify-send", path=env.get("PATH")):
        return [program, "--app-name=claude-envoy", _TITLE, body]
    if program := shutil.which("osascript", path=env.get("PATH")):
        return [program, "-e", f'display notification "{body}" with title "{_TITLE}"']
    return None


class Desktop:
    """A burst of asks becomes one notification, so that an agent in a loop cannot flood."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._count = 0
        self._asked = asyncio.Event()

    def on_event(self, event: Json) -> None:
        asked = event["type"] == "ask.opened"
        handed_back = event["type"] == "comment.created" and event["payload"]["turn"] == "human"
        if (asked or handed_back) and event["actor"]["kind"] == "session":
            self._count += 1
            self._asked.set()

    async def show_next(self) -> None:
        await wait_set(self._asked, None)
        count, self._count = self._count, 0
        if argv := command(self._env, count):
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
