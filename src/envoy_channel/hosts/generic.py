"""Any MCP client as the server's host. Nothing wakes it: its model reads with `envoy_read`."""

import os
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from envoy_channel.hosts import naming
from envoy_channel.hosts.base import Host, Route
from envoy_channel.mcp_server.stdio import Stdout
from envoy_channel.session.profile import Presence
from envoy_channel.session.session import Session

if TYPE_CHECKING:
    from envoy_channel.mcp_server.tools.tool import Tool


class ReadRoute(Route):
    """Mail waits until the model asks for it."""

    def presence(self) -> Presence:
        note = "this client takes mail only when its model calls envoy_read"
        return Presence("envoy_read", note=note)


class GenericHost(Host):
    """A session that lasts as long as its server. The hosts that know more build on this."""

    def __init__(self, env: Mapping[str, str], program: str) -> None:
        self.env = env
        self.program = program

    async def open(self, stdout: Stdout) -> Session:
        # Never Claude Code's variables: they are those of a session whose shell started the client.
        session_id = self.env.get("ENVOY_SESSION_ID", "").strip() or str(uuid.uuid4())
        session = naming.new_session(self.env, self.program, session_id, os.getcwd())
        self.route = ReadRoute()
        session.set_presence(self.route.presence())
        return session

    def tools(self) -> "Sequence[Tool[Any]]":
        from envoy_channel.hosts.name_tool import envoy_name

        return (envoy_name,)
