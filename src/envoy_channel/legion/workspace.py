"""Questions to the worker's jj workspace."""

import subprocess
from collections.abc import Mapping

import anyio

from envoy_channel.errors import EnvoyError
from envoy_channel.legion.environment import ISSUE_KEY, required
from envoy_channel.protocol.text import head


class Workspace:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env

    @property
    def branch(self) -> str:
        # The pattern keeps the variable from adding to a revset.
        return f"legion/{required(self._env, 'LEGION_ISSUE', ISSUE_KEY)}"

    async def last_commit(self) -> str:
        """The parent of the working copy."""
        return await self._commits("@-")

    async def pushed_head(self) -> str:
        """Where the issue's branch is on origin; empty if it was never pushed."""
        return await self._commits(self._remote)

    async def is_pushed(self, commit: str) -> bool:
        """Whether the branch on origin holds `commit`, a full id."""
        return bool(await self._commits(f"{self._remote} & present({commit})::"))

    @property
    def _remote(self) -> str:
        return f'remote_bookmarks(exact:"{self.branch}", exact:"origin")'

    async def _commits(self, revset: str) -> str:
        folder = required(self._env, "LEGION_WORKSPACE")
        argv = ["jj", "-R", folder, "log", "-r", revset, "--no-graph", "-T", "commit_id"]
        try:
            # Our own stdin carries the MCP conversation.
            done = await anyio.run_process(
                argv, stdin=subprocess.DEVNULL, cwd=folder, env=self._env, check=False
            )
        except OSError as error:
            raise EnvoyError(f"could not run jj in {folder}: {error}") from error
        if done.returncode:
            why = head(done.stderr.decode(errors="replace").strip(), 2000)
            raise EnvoyError(f"jj could not look up {revset} in {folder}: {why}")
        return done.stdout.decode(errors="replace").strip()
