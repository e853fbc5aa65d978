"""The server that Claude Code starts in a Legion pane."""

import os

from envoy_channel import programs
from envoy_channel.channel.server import serve
from envoy_channel.legion.environment import is_worker
from envoy_channel.legion.host import PaneHost
from envoy_channel.legion.log import open_log
from envoy_channel.protocol.handshake import Greeter


def main(argv: list[str]) -> int:
    package = "legion" if is_worker(os.environ) else "channel"
    return take_over(Greeter(os.path.join(programs.PACKAGE, package, "catalog.json")), b"")


def take_over(greeter: Greeter, backlog: bytes) -> int:
    """Go on from a handshake that the launcher began."""
    open_log()
    host = PaneHost(os.environ, os.getppid())
    serve(lambda client: host, greeter, backlog)
