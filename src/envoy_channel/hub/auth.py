"""Who is calling: a session or a person."""

import hmac
import ipaddress
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.requests import HTTPConnection

from envoy_channel.hub.issued import IssuedSecrets
from envoy_channel.hub.services import Principal
from envoy_channel.util.errors import Refusal


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    """Several tokens of a kind let a team replace one without a pause."""

    session_tokens: Sequence[str] = field(repr=False)
    person_tokens: Sequence[str] = field(repr=False)
    script_tokens: IssuedSecrets = field(default_factory=IssuedSecrets)
    send_token: str = field(default="", repr=False)
    """Speaks for the person in sending a message, and nowhere else."""

    def identify(self, request: HTTPConnection) -> Principal | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            given = token.strip().encode()
            if any(hmac.compare_digest(given, known.encode()) for known in self.session_tokens):
                return Principal("agent")
            if any(hmac.compare_digest(given, known.encode()) for known in self.person_tokens):
                return Principal("person")
            if self.script_tokens.find(token.strip(), time.time()):
                return Principal("person")
            sends = self.send_token and request.scope["path"] == "/v1/messages/send"
            if sends and hmac.compare_digest(given, self.send_token.encode()):
                return Principal("person")
        # With no token to ask for, the Host header is what keeps a web page's requests out.
        host = request.headers.get("host", "")
        name, _, port = host.rpartition(":")
        if not self.session_tokens and is_loopback(name if port.isdigit() else host):
            return Principal("agent")
        return None

    def require(self, request: HTTPConnection) -> Principal:
        if caller := self.identify(request):
            return caller
        if self.session_tokens:
            code = "UNAUTHORIZED" if "authorization" in request.headers else "NO_IDENTITY"
            raise Refusal(401, "unauthorized", code=code)
        raise Refusal(421, "this hub has no token, so it answers only at a loopback address")
