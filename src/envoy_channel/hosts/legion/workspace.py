"""Questions to the worker's jj workspace."""

import re
import subprocess
from collections.abc import Mapping

import anyio

from envoy_channel.hosts.legion.environment import ISSUE_KEY, required
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import head

_ID_LENGTH = 40


class Workspace:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env

    @property
    def branch(self) -> str:
        # The pattern keeps the variable from adding to a revset.
        return f"legion/{required(self._env, 'LEGION_ISSUE', ISSUE_KEY)}"

    async def last_commit(self) -> str:
        """The parent of the working copy."""
        return await self._commit("@-")

    async def pushed_head(self) -> str:
        """Where the issue's branch is on origin; empty if it was never pushed."""
        return await self._commit(self._remote)

    async def is_pushed(self, commit: str) -> bool:
        """Whether the branch on origin holds `commit`, a full id."""
        return bool(await self._commits(f"{self._remote} & present({commit})::"))

    @property
    def _remote(self) -> str:
        return f'remote_bookmarks(exact:"{self.branch}", exact:"origin")'

    async def _commit(self, revset: str) -> str:
        ids = await self._commits(revset)
        if len(ids) > _ID_LENGTH:  # They come with nothing between them.
            raise EnvoyError(f"{revset} is several commits; run `jj new` if you are on a merge")
        return ids

    async def _commits(self, revset: str) -> str:
        folder = required(self._env, "LEGION_WORKSPACE")
        argv = ["jj", "-R", folder, "log", "-r", revset, "--no-graph", "-T", "commit_id"]
        try:
            # Our own stdin carries the MCP conversation.
            done = await anyio.run_process(
                argv, stdin=subprocess.DEVNULL, cwd=folder, env=dict(self._env), check=False
            )
        except OSError as error:
            raise EnvoyError(f"could not run jj in {folder}: {error}") from error
        if done.returncode:
            why = head(_plain(done.stderr), 2000)
            raise EnvoyError(f"jj could not look up {revset} in {folder}: {why}")
        return _plain(done.stdout)


def _plain(output: bytes) -> str:
    """With `ui.color = "always"` in its settings, jj colours what it writes to a pipe too."""
    return re.sub(r"\x1b\[[0-9;]*m", "", output.decode(errors="replace")).strip()
