"""A desktop notification when an agent is waiting for the person, on systems that have them.

It holds nothing that the agent wrote. Any user of the machine can read a program's arguments, and
notifications show on locked and shared screens.
"""

import shutil
import subprocess
from collections.abc import Mapping

import anyio

from envoy_channel.hub.services import Site
from envoy_channel.util.tasks import Flag
from envoy_channel.util.text import counted

_SECONDS_APART = 2.0
_SECONDS_TO_SHOW = 10.0
_TITLE = "Claude asks"


def command(env: Mapping[str, str], count: int, noun: str = "new question") -> list[str] | None:
    """What tells of `count` asks; None where nothing can."""
    body = f"{counted(count, noun)}. Run claude-envoy open, or claude-envoy asks."
    if program := shutil.which("notify-send", path=env.get("PATH")):
        return [program, "--app-name=claude-envoy", _TITLE, body]
    if program := shutil.which("osascript", path=env.get("PATH")):
        return [program, "-e", f'display notification "{body}" with title "{_TITLE}"']
    return None


def for_site(site: Site, noun: str) -> "Desktop | None":
    """What tells of each `noun`, if the hub is on the person's desktop and they want to hear."""
    is_wanted = site.local and site.env.get("ENVOY_DESKTOP_NOTIFICATIONS") != "0"
    return Desktop(site.env, noun) if is_wanted else None


class Desktop:
    """A burst of asks becomes one notification, so that an agent in a loop cannot flood."""

    def __init__(self, env: Mapping[str, str], noun: str) -> None:
        self._noun = noun
        self._env = dict(env)
        self._count = 0
        self._asked = Flag()

    def add(self, count: int) -> None:
        self._count += count
        if self._count:
            self._asked.set()

    async def show_next(self) -> None:
        await self._asked.wait()
        argv = command(self._env, self._count, self._noun)
        self._count = 0
        self._asked.clear()
        if argv:
            quiet = subprocess.DEVNULL
            with anyio.move_on_after(_SECONDS_TO_SHOW):
                await anyio.run_process(
                    argv, env=self._env, stdin=quiet, stdout=quiet, stderr=quiet, check=False
                )
        await anyio.sleep(_SECONDS_APART)
