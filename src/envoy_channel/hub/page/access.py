"""Who may use the page. No I/O and no clock.

A browser trades a one-time code for a key, keeps the key in `localStorage` and sends it in a
header. A cookie would not do: browsers send those to every port of a host, so any development
server on localhost, an agent's included, would be handed the person's credential.

Keys live in this process only. Whatever takes over the port later can read the browser's storage,
but by then the key opens nothing.
"""

import hashlib
import secrets
from urllib.parse import urlsplit

CODE_SECONDS = 5 * 60
KEY_SECONDS = 7 * 24 * 3600
_MOST = 1000
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Secrets:
    """Random texts that each stand for a person, for a time."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # By digest, so that the time a look-up takes says nothing about a secret.
        self._held: dict[bytes, tuple[str, float]] = {}

    def issue(self, person: str, now: float) -> str:
        if len(self._held) >= _MOST:
            del self._held[next(iter(self._held))]
        secret = secrets.token_urlsafe(32)
        self._held[_digest(secret)] = (person, now + self._seconds)
        return secret

    def person(self, secret: str, now: float) -> str | None:
        person, until = self._held.get(_digest(secret), (None, now))
        return person if now < until else None

    def revoke(self, secret: str) -> None:
        self._held.pop(_digest(secret), None)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def is_our_host(host: str, site_url: str) -> bool:
    """False for a name that another site has pointed at this address. A tunnel changes the port."""
    try:
        return urlsplit(f"//{host}").hostname in (urlsplit(site_url).hostname, *_LOOPBACK)
    except ValueError:
        return False


def is_our_origin(origin: str | None, host: str, site_url: str) -> bool:
    """Browsers leave the header out of a page's own reads, and other programs always do."""
    return origin in (None, site_url, f"http://{host}", f"https://{host}")
