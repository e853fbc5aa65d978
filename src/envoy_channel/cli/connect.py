"""The deployment that a command talks to: the configured one, or else the local hub."""

import contextlib
import os
from collections.abc import Mapping

from envoy_channel.net import local_hub, servers
from envoy_channel.person import holder, presence, secret_socket
from envoy_channel.protocol import team
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubApi
from envoy_channel.settings import credentials
from envoy_channel.settings.outcomes import Deployment
from envoy_channel.util.errors import EnvoyError

PERSON_TOKEN_FILE = "ENVOY_PERSON_TOKEN_FILE"


def deployment(*, inbound: bool = False) -> Deployment:
    """Starts the local hub if that is the one in use. With `inbound`, NATS is resolved too."""
    return servers.for_mail(os.environ, rule="command", inbound=inbound)


def listener() -> HubApi:
    """Its calls are exchanges, for `transport.blocking.run`."""
    found = deployment()
    return HubApi(found.url, found.token)


def speaker() -> tuple[HubApi, Json]:
    """The listener to send through, and the fields that say who sends."""
    env, found = os.environ, deployment()
    with contextlib.suppress(presence.NotThePerson):
        if token := person_token(env, local=found.local):
            return HubApi(found.url, token), {"source": "human"}
    fields = {"source": "agent"}
    if session_id := env.get("ENVOY_SESSION_ID") or env.get("CLAUDE_CODE_SESSION_ID"):
        fields["source_session"] = session_id
    return HubApi(found.url, found.token), fields


def local_secret(env: Mapping[str, str], word: str) -> str:
    """A secret that the running local hub tells only to the person. Raises `NotThePerson`."""
    try:
        return secret_socket.ask(local_hub.path(env, local_hub.PERSON_SOCKET), word)
    except secret_socket.NobodyListens as error:
        raise EnvoyError(f"{error}; run `claude-envoy hub stop`, then try again") from error


def person_token(env: Mapping[str, str], *, local: bool) -> str | None:
    """What speaks as the person on the local hub, or else on a team's. Raises `NotThePerson`."""
    if local:
        return local_secret(env, "command-token")
    presence.require_person(os.getpid(), presence.own_terminal())
    # A file only: a token in a variable would be inherited by every agent started from this shell.
    named = {PERSON_TOKEN_FILE: env.get(PERSON_TOKEN_FILE, "")}
    if token := credentials.from_variables(named, PERSON_TOKEN_FILE.removesuffix("_FILE")):
        return token
    # The key that `join` left must not go to a server that was chosen since.
    return holder.key(env) if team.is_members(deployment().token) else None
