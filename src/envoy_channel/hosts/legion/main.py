"""The server that Claude Code starts in a Legion pane."""

import os

from envoy_channel import programs
from envoy_channel.hosts.legion.environment import is_worker
from envoy_channel.hosts.legion.host import PaneHost
from envoy_channel.hosts.legion.log import open_log
from envoy_channel.mcp_server.server import serve
from envoy_channel.protocol.handshake import Handshake


def main(argv: list[str]) -> int:
    package = "hosts/legion" if is_worker(os.environ) else "mcp_server"
    return take_over(Handshake(os.path.join(programs.PACKAGE, package, "catalog.json")), b"")


def take_over(handshake: Handshake, backlog: bytes) -> int:
    """Go on from a handshake that the launcher began."""
    open_log()
    host = PaneHost(os.environ, os.getppid())
    serve(lambda client: host, handshake, backlog)
