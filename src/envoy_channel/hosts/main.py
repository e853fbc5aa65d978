"""The server that an agent program starts: chooses the host by the name that the client gives."""

# ruff: noqa: E402
import os

from envoy_channel.util.deferred import import_deferring, import_without

# Together these would be a fifth of a server's start. Only the hub uses JetStream, and nats-py
# reads the installed packages only for the version that it gives the broker.
import_without("nats", "importlib.metadata", deferring=("nats.js", "textwrap"))
import_deferring("envoy_channel.session.session", "idna", "mimetypes", "sqlite3")

from envoy_channel import programs
from envoy_channel.hosts import titles
from envoy_channel.hosts.base import Host
from envoy_channel.mcp_server.server import serve
from envoy_channel.protocol.handshake import Handshake, is_claude_code
from envoy_channel.settings.switch import switched_off

CATALOG = os.path.join(programs.PACKAGE, "mcp_server", "catalog.json")


def main(argv: list[str]) -> int:
    return take_over(Handshake(CATALOG, off=switched_off(os.environ)), b"")


def take_over(handshake: Handshake, backlog: bytes) -> int:
    """Go on from a handshake that the launcher began."""
    serve(host_for, handshake, backlog)


def host_for(client: str) -> Host:
    """`client` is `clientInfo.name` in the handshake. Only the chosen host is loaded."""
    env = os.environ
    if is_claude_code(client):
        from envoy_channel.hosts.claude_code.host import ClaudeHost

        return ClaudeHost(env)
    if client == "codex-mcp-client":
        from envoy_channel.hosts.codex.host import CodexHost

        return CodexHost(env)
    # Our plugin and our extension set these. Added by hand, a server has no way to the model.
    if client == "opencode" and env.get("ENVOY_OPENCODE_SOCKET"):
        from envoy_channel.hosts.opencode.host import OpenCodeHost

        return OpenCodeHost(env)
    if client == "gemini-cli-mcp-client" and env.get("ENVOY_GEMINI_HOOKS"):
        from envoy_channel.hosts.gemini.host import GeminiHost

        return GeminiHost(env)

    from envoy_channel.hosts.generic import GenericHost

    return GenericHost(env, titles.clean(client[:64]) or "mcp")
