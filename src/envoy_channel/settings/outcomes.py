"""What a section of the settings resolves to. No repr shows a secret."""

from typing import NamedTuple

from envoy_channel.util.errors import EnvoyError

GATE_PATH = "/v1/bus"


def gate_url(hub_url: str) -> str:
    """The WebSocket through which a team's sessions reach NATS."""
    return "ws" + hub_url.removeprefix("http") + GATE_PATH


class SettingsError(EnvoyError):
    """A setting cannot be used. `resolve` turns it into `Off`."""


class Deployment(NamedTuple):
    """An Envoy listener, and the NATS servers behind it."""

    url: str
    token: str | None
    nats_urls: tuple[str, ...] = ()
    nats_seed: str | None = None
    inbound_off: str | None = None
    """Why no message can arrive. Sending works all the same."""
    local: bool = False
    """Whether it is this person's own hub, which is started on demand."""

    @property
    def has_gate(self) -> bool:
        """Whether NATS is reached through the hub itself, with its token, as on a team."""
        return bool(self.nats_urls) and self.nats_urls[0].partition("?")[0] == gate_url(self.url)

    def __repr__(self) -> str:
        # A NATS address may hold a password.
        servers = len(self.nats_urls)
        return f"Deployment({self.url!r}, {servers} NATS servers, inbound_off={self.inbound_off!r})"


class DispatchServer(NamedTuple):
    url: str
    token: str
    public_url: str | None = None
    """The base of links shown to people."""
    local: bool = False

    def __repr__(self) -> str:
        return f"DispatchServer({self.url!r}, public_url={self.public_url!r})"


class Local(NamedTuple):
    """Nothing is configured: use the local hub."""

    def __bool__(self) -> bool:
        return True  # An empty tuple would be false.


class Off(NamedTuple):
    why: str
    error: bool
    """False when nothing is wrong: the section is switched off or not configured."""
    url: str | None = None
    """Dispatch's URL, when only the token for it is wanting."""
    awaiting_token: bool = False
    """Whether that token comes from a `!command` which has not run yet."""
