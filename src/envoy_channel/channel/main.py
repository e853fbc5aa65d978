"""The server that an agent program starts."""

import os

from envoy_channel.channel.claude_host import ClaudeHost
from envoy_channel.channel.generic_host import GenericHost
from envoy_channel.channel.host import Host
from envoy_channel.channel.server import serve
from envoy_channel.claude import gate
from envoy_channel.protocol.handshake import Greeter
from envoy_channel.settings.switch import switched_off

CATALOG = os.path.join(os.path.dirname(__file__), "catalog.json")


def main(argv: list[str]) -> int:
    return take_over(Greeter(CATALOG, off=switched_off(os.environ)), b"")


def take_over(greeter: Greeter, backlog: bytes) -> int:
    """Go on from a handshake that the launcher began."""
    serve(_host_for, greeter, backlog)


def _host_for(client: str) -> Host:
    if client == "claude-code" or gate.forced(os.environ):
        return ClaudeHost(os.environ)
    return GenericHost(os.environ)
