"""Sending what the person typed at an agent's own prompt, as in `/envoy send`, in their name."""

import socket
from collections.abc import Mapping

from envoy_channel.net import local_hub, servers
from envoy_channel.person import secret_socket
from envoy_channel.util.errors import EnvoyError


def send_token(env: Mapping[str, str], connection: socket.socket) -> str:
    """A token that can send a message as the person, and do nothing else. It blocks.

    `connection` is one that the agent program's own process made to this one, which is its server.
    """
    if not servers.for_mail(env, inbound=False).local:
        raise EnvoyError(
            "on a team's hub, write as yourself with `claude-envoy send` in a terminal"
        )
    path = local_hub.path(env, local_hub.PERSON_SOCKET)
    return secret_socket.ask(path, secret_socket.TYPED, connection.fileno())
