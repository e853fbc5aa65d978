"""Who is calling. `LocalAccess` decides that on one person's hub, and `TeamAccess` on a team's."""

import hmac
import ipaddress
import time
from dataclasses import dataclass, field
from typing import Protocol

from starlette.requests import HTTPConnection

from envoy_channel.hub.issued import IssuedSecrets
from envoy_channel.hub.services import Principal
from envoy_channel.util.errors import Refusal


class Access(Protocol):
    def require(self, request: HTTPConnection) -> Principal:
        """Whose bearer token the request carries. Raises `Refusal` for a wrong or missing one."""

    def is_revoked(self, principal: Principal) -> bool:
        """Whether a caller who was once accepted no longer is."""


@dataclass(frozen=True, repr=False)
class LocalAccess:
    """Only `session_token` is on disk. The person's socket gives out the others."""

    session_token: str
    command_token: str = ""
    send_token: str = ""
    """Speaks for the person in sending a message, and nowhere else."""
    script_tokens: IssuedSecrets = field(default_factory=IssuedSecrets)

    def require(self, request: HTTPConnection) -> Principal:
        token = bearer_token(request)
        if _is(token, self.session_token):
            return Principal("agent")
        if (
            (_is(token, self.send_token) and is_send(request))
            or _is(token, self.command_token)
            or self.script_tokens.find(token, time.time())
        ):
            return Principal("person")
        raise Refusal(401, "unauthorized")

    def is_revoked(self, principal: Principal) -> bool:
        return False


def bearer_token(request: HTTPConnection) -> str:
    """Empty if there is none."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def is_send(request: HTTPConnection) -> bool:
    """Whether it is the one request that a send token may make."""
    return bool(request.scope["path"] == "/v1/messages/send")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def names_loopback(request: HTTPConnection) -> bool:
    host = request.headers.get("host", "")
    name, _, port = host.rpartition(":")
    return is_loopback(name if port.isdigit() else host)


def _is(given: str, token: str) -> bool:
    return bool(token) and hmac.compare_digest(given.encode(), token.encode())
