"""Any MCP client as the server's host. Nothing wakes it: its model reads with `envoy_read`."""

import os
from collections.abc import Mapping

from envoy_channel.hosts import titles
from envoy_channel.hosts.base import Host, Route
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.session.profile import Presence
from envoy_channel.session.session import Session
from envoy_channel.util import files


class ReadRoute(Route):
    """Mail waits until the model asks for it."""

    def presence(self) -> Presence:
        note = "this client cannot be woken, so its model must call envoy_read"
        return Presence("envoy_read", note=note)


class GenericHost(Host):
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env

    async def open(self, stdout: Stdout) -> Session:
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
        self.route = ReadRoute()
        session.set_presence(self.route.presence())
        return session
