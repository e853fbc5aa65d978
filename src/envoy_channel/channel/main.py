"""The server that Claude Code starts."""

import os

from envoy_channel.channel.claude_host import ClaudeHost
from envoy_channel.channel.server import serve
from envoy_channel.protocol.handshake import Greeter
from envoy_channel.settings.switch import switched_off

CATALOG = os.path.join(os.path.dirname(__file__), "catalog.json")


def main(argv: list[str]) -> int:
    return take_over(Greeter(CATALOG, off=switched_off(os.environ)), b"")


def take_over(greeter: Greeter, backlog: bytes) -> int:
    """Go on from a handshake that the launcher began."""
    serve(ClaudeHost(os.environ), greeter, backlog)
