"""Any MCP client as the server's host. Nothing wakes it: its model reads with `envoy_read`."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import anyio

from envoy_channel.hosts.claude_code import titles
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.session.profile import Presence
from envoy_channel.session.session import Session
from envoy_channel.util import files

if TYPE_CHECKING:
    from envoy_channel.mcp_server.tools.tool import Tool


class GenericHost:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env

    async def session(self) -> Session:
        # Never Claude Code's variables: they are those of a session whose shell started the client.
        session_id = self._env.get("ENVOY_SESSION_ID", "").strip()
        folder = os.getcwd()
        session = Session(
            self._env,
            session_id=session_id,
            title=titles.choose(self._env, None, os.path.basename(folder), session_id),
            directory=folder,
            data_dir=files.data_dir(self._env),
        )
        note = "this client cannot be woken, so its model must call envoy_read"
        session.set_presence(Presence("envoy_read", note=note))
        return session

    async def run(self, session: Session, stdout: Stdout) -> None:
        await anyio.sleep_forever()

    def tools(self) -> "Sequence[Tool[Any]]":
        return ()
