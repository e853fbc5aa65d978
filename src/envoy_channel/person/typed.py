"""Sending what the person typed at an agent's own prompt, as in `/envoy send`, in their name."""

import socket
from collections.abc import Mapping

from envoy_channel.net import local_hub
from envoy_channel.person import holder, secret_socket
from envoy_channel.protocol import team
from envoy_channel.settings.outcomes import Deployment
from envoy_channel.util.errors import EnvoyError


def send_token(env: Mapping[str, str], hub: Deployment, connection: socket.socket) -> str:
    """A token that can send a message at `hub` as the person, and do nothing else. It blocks.

    `connection` is one that the agent program's own process made to this one, which is its server.
    """
    if hub.local:
        path = local_hub.path(env, local_hub.PERSON_SOCKET)
        return secret_socket.ask(path, secret_socket.TYPED, connection.fileno())
    if not team.is_members(hub.token):
        raise EnvoyError(f"{hub.url} cannot tell you from your agents, so nothing was sent")
    try:
        return secret_socket.ask(holder.socket_path(env), secret_socket.TYPED, connection.fileno())
    except secret_socket.NobodyListens as error:
        raise EnvoyError("first run `claude-envoy team sign-in` in a terminal") from error
