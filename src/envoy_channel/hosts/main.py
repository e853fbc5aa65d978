"""The server that an agent program starts."""

import os

from envoy_channel import programs
from envoy_channel.hosts.base import Host
from envoy_channel.hosts.claude_code import gate
from envoy_channel.hosts.claude_code.host import ClaudeHost
from envoy_channel.hosts.generic import GenericHost
from envoy_channel.mcp_server.server import serve
from envoy_channel.protocol.handshake import Handshake
from envoy_channel.settings.switch import switched_off

CATALOG = os.path.join(programs.PACKAGE, "mcp_server", "catalog.json")


def main(argv: list[str]) -> int:
    return take_over(Handshake(CATALOG, off=switched_off(os.environ)), b"")


def take_over(handshake: Handshake, backlog: bytes) -> int:
    """Go on from a handshake that the launcher began."""
    serve(_host_for, handshake, backlog)


def _host_for(client: str) -> Host:
    if client == "claude-code" or gate.forced(os.environ):
        return ClaudeHost(os.environ)
    return GenericHost(os.environ)
