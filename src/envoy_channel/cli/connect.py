"""The deployment that a command talks to: the configured one, or else the local hub."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, cast

from envoy_channel.net import local_hub, servers
from envoy_channel.net.blocking import run
from envoy_channel.person import holder, presence, secret_socket
from envoy_channel.protocol import team
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.protocol.projects import checkout_of
from envoy_channel.settings import credentials
from envoy_channel.settings.outcomes import Deployment
from envoy_channel.util.errors import EnvoyError

if TYPE_CHECKING:  # Building the records would slow every command's start.
    from envoy_channel.protocol.records import Health, Origin

PERSON_TOKEN_FILE = "ENVOY_PERSON_TOKEN_FILE"
_SESSION_VARIABLES = (
    "ENVOY_SESSION_ID",
    "CLAUDE_CODE_SESSION_ID",
    "CODEX_THREAD_ID",
    "ENVOY_OPENCODE_SESSION",
)


def deployment(*, inbound: bool = False) -> Deployment:
    """Starts the local hub if that is the one in use. With `inbound`, NATS is resolved too."""
    return servers.for_mail(os.environ, rule="command", inbound=inbound)


def listener() -> HubApi:
    """Its calls are exchanges, for `net.blocking.run`."""
    found = deployment()
    return HubApi(found.url, found.token)


def as_person() -> HubApi:
    """For calls that only the person may make. Raises `EnvoyError` for anyone else."""
    presence.own_terminal()
    found = deployment()
    token = person_token(os.environ, local=found.local)
    if not token:
        raise EnvoyError(f"run `claude-envoy team sign-in` to act as yourself at {found.url}")
    return HubApi(found.url, token)


class Speaker:
    """A connection to the hub, and who this command says that it is."""

    def __init__(self, server: Deployment, token: str | None, origin: Origin) -> None:
        self.hub = HubApi(server.url, token)
        self.origin = origin
        self._local = server.local

    @cached_property
    def has_names(self) -> bool:
        """Whether the server resolves addresses, and keeps receipts and replies."""
        if self._local:
            return True
        try:
            health = run(self.hub.health())
        except HubError as error:
            if not error.status:
                raise
            health = cast("Health", error.body)  # One that is unwell still says what it is.
        return health.get("hub", {}).get("version", 0) >= 2

    def require_names(self, purpose: str) -> None:
        if not self.has_names:
            raise EnvoyError(
                f"{self.hub.url} cannot {purpose}: it keeps no receipts or names, which need a "
                "claude-envoy hub of 1.1 or later. Nothing was done"
            )


def speaker() -> Speaker:
    """The person at their own terminal; else the session whose shell this is; else a script."""
    server = deployment()
    with contextlib.suppress(presence.NotThePerson):
        token = person_token(os.environ, local=server.local)
        if token:
            return Speaker(server, token, {**origin(None), "source": "human"})
    return Speaker(server, server.token, origin(own_session()))


def own_session() -> str | None:
    """The session whose shell this is."""
    ids = (os.environ.get(name, "").strip() for name in _SESSION_VARIABLES)
    return next(filter(None, ids), None)


def origin(session_id: str | None) -> Origin:
    """The fields of a request that say who sends it, and in which project names are meant."""
    fields: Origin = {"source": "agent"}
    if session_id:
        fields["source_session"] = session_id
    with contextlib.suppress(FileNotFoundError):  # The shell's folder may have been deleted.
        fields["project"] = checkout_of(os.getcwd()).project
    return fields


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
    try:
        joined = team.is_members(deployment().token)
    except servers.EnvoyOff:  # Only Dispatch is configured.
        return None
    # The key that `join` left must not go to a server that was chosen since.
    return holder.key(env) if joined else None
