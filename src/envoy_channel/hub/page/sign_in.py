"""Who may use the page.

`claude-envoy open` prints a one-time code, and a browser trades it for a key. The browser keeps
the key in `localStorage` and sends it in a header. A cookie would not do: browsers send those to
every port of a host, so any development server on localhost would be handed it.

The hub stores only the key's hash, but the browser's own files hold the key, and an agent can read
them. So the local hub takes a write only from the program that signed in.
"""

import contextlib
import os
import re
import secrets
import time
from typing import Any
from urllib.parse import urlsplit

import anyio.to_thread
import psutil
from starlette.requests import Request

from envoy_channel.hub.asks.refusal import Refusal
from envoy_channel.hub.issued import Grant, IssuedSecrets
from envoy_channel.hub.services import Site

CODE_SECONDS = 5 * 60
KEY_SECONDS = 7 * 24 * 3600
# People type a code, so it has no two characters that look alike. Twelve hold 59 bits.
_CODE_CHARACTERS = "23456789ABCDEFGHJKMNPQRSTVWXYZ"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class SignIn:
    """Owns the codes that wait to be used, and the keys of the browsers that are signed in."""

    def __init__(self, site: Site) -> None:
        self._local = site.local
        self._codes = IssuedSecrets()
        path = os.path.join(site.data_dir, "page-keys.json")
        self._keys = IssuedSecrets(path if site.data_dir else None)

    def new_code(self, person: str) -> str:
        code = "".join(secrets.choice(_CODE_CHARACTERS) for _ in range(12))
        self._codes.add(code, Grant(name=person, until=time.time() + CODE_SECONDS))
        return f"{code[:4]}-{code[4:8]}-{code[8:]}"

    async def new_key(self, request: Request, typed: str) -> str:
        code = re.sub(r"[\s-]", "", typed.rpartition("#code=")[2]).upper()
        grant = self._codes.find(code, time.time())
        if grant is None:
            raise Refusal(401, "LINK_USED", "That code is wrong, already used or expired.")
        self._codes.revoke(code)
        key = secrets.token_urlsafe(32)
        terms = {"until": time.time() + KEY_SECONDS, "program": await self._program(request)}
        self._keys.add(key, grant.model_copy(update=terms))
        return key

    def sign_out(self, request: Request) -> None:
        self._keys.revoke(_key(request))

    def reader(self, request: Request) -> str:
        """The person whose key the request carries."""
        return self._grant(request).name

    async def writer(self, request: Request) -> str:
        """As `reader`, for a request that acts as that person."""
        grant = self._grant(request)
        if grant.program != await self._program(request):
            raise Refusal(401, "UNAUTHORIZED", "Another program signed in with this key.")
        return grant.name

    def _grant(self, request: Request) -> Grant:
        grant = self._keys.find(_key(request), time.time())
        if grant is None:
            raise Refusal(401, "UNAUTHORIZED", "This browser is not signed in.")
        return grant

    async def _program(self, request: Request) -> str | None:
        if not (self._local and request.client):
            return None
        hub_port = request.scope["server"][1]
        return await anyio.to_thread.run_sync(_program_at, request.client.port, hub_port)


def _key(request: Request) -> str:
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def _program_at(port: int, hub_port: int) -> str | None:
    """The program at the other end of a loopback connection; None if it cannot be seen.

    Digits are left out of its path, which for many browsers holds their version.
    """
    for pid, connection in _connections():
        ends = connection.raddr and (connection.laddr.port, connection.raddr.port)
        if pid and ends == (port, hub_port):
            with contextlib.suppress(psutil.Error):
                return re.sub("[0-9]", "", psutil.Process(pid).exe())
    return None


def _connections() -> list[tuple[int | None, Any]]:
    with contextlib.suppress(psutil.AccessDenied):
        return [(connection.pid, connection) for connection in psutil.net_connections("tcp")]
    # macOS lists them only process by process.
    found: list[tuple[int | None, Any]] = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [(process.pid, connection) for connection in process.net_connections("tcp")]
    return found


def is_our_host(host: str, site_url: str) -> bool:
    """False for a name that another site has pointed at this address. A tunnel changes the port."""
    try:
        return urlsplit(f"//{host}").hostname in (urlsplit(site_url).hostname, *_LOOPBACK)
    except ValueError:
        return False


def is_our_origin(origin: str | None, host: str, site_url: str) -> bool:
    """Browsers leave the header out of a page's own reads, and other programs always do."""
    return origin in (None, site_url, f"http://{host}", f"https://{host}")
