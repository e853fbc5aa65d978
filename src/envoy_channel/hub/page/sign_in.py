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
from typing import Annotated, Any
from urllib.parse import urlsplit

import anyio.to_thread
import psutil
from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from envoy_channel.hub.asks import web
from envoy_channel.hub.asks.inputs import Fields, OptionalText, limit, parse_body
from envoy_channel.hub.auth import bearer_token
from envoy_channel.hub.issued import Grant, IssuedSecrets
from envoy_channel.hub.services import Principal, Services
from envoy_channel.util.errors import Refusal

CODE_SECONDS = 5 * 60
KEY_SECONDS = 7 * 24 * 3600
# People type a code, so it has no two characters that look alike. Twelve hold 59 bits.
_CODE_CHARACTERS = "23456789ABCDEFGHJKMNPQRSTVWXYZ"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class _LinkRequest(Fields):
    person: Annotated[OptionalText, limit(320)] = None


class _KeyRequest(Fields):
    typed: Annotated[str, limit(400)] = Field(alias="code")


class SignIn:
    """Owns the codes that wait to be used, and the keys of the browsers that are signed in."""

    def __init__(self, hub: Services) -> None:
        self._hub = hub
        self._codes = IssuedSecrets()
        path = os.path.join(hub.site.data_dir, "page-keys.json")
        self._keys = IssuedSecrets(path if hub.site.data_dir else None)

    def check_site(self, request: Request) -> None:
        """Refuse a request that another website has made a browser send."""
        host = request.headers.get("host", "")
        url = self._hub.site.url
        if not is_our_host(host, url):
            raise Refusal(421, f"this hub's address (its --url) is {url}", code="WRONG_HOST")
        if not is_our_origin(request.headers.get("origin"), host, url):
            raise Refusal(403, "other sites cannot use this page", code="WRONG_ORIGIN")

    async def new_code(self, request: Request) -> Response:
        """`POST /page/link`."""
        caller = self._hub.caller(request)
        if caller.kind != "person":
            raise Refusal(403, "only a person can open the page", code="HUMAN_ONLY")
        if not self._hub.site.serves_asks:
            raise web.not_here()
        named = _LinkRequest.read(parse_body(await web.json_body(request))).person
        grant = Grant(
            name=caller.member or named or "person",
            member=caller.member,
            machine=caller.machine,
            until=time.time() + CODE_SECONDS,
        )
        code = "".join(secrets.choice(_CODE_CHARACTERS) for _ in range(12))
        self._codes.add(code, grant)
        return JSONResponse({"code": f"{code[:4]}-{code[4:8]}-{code[8:]}", "seconds": CODE_SECONDS})

    async def new_key(self, request: Request) -> Response:
        """`POST /page/key`, with a code as typed or a whole link."""
        typed = _KeyRequest.read(parse_body(await web.json_body(request))).typed
        code = re.sub(r"[\s-]", "", typed.rpartition("#code=")[2]).upper()
        grant = self._codes.find(code, time.time())
        if grant is None:
            raise Refusal(401, "That code is wrong, already used or expired.", code="LINK_USED")
        self._codes.revoke(code)
        key = secrets.token_urlsafe(32)
        until = time.time() + KEY_SECONDS
        self._keys.add(key, grant._replace(until=until, program=await self._program(request)))
        return JSONResponse({"key": key})

    async def sign_out(self, request: Request) -> Response:
        """`DELETE /page/key`."""
        self._keys.revoke(bearer_token(request))
        return JSONResponse({})

    def reader(self, request: Request) -> Principal:
        """The person whose key the request carries."""
        grant = self._grant(request)
        person = Principal("person", grant.member, grant.machine, grant.name)
        if self._hub.is_revoked(person):
            raise Refusal(401, "The machine that signed this browser in was revoked.")
        return person

    async def writer(self, request: Request) -> Principal:
        """As `reader`, for a request that acts as that person."""
        self.check_site(request)
        if self._grant(request).program != await self._program(request):
            raise Refusal(401, "Another program signed in with this key.", code="UNAUTHORIZED")
        return self.reader(request)

    def _grant(self, request: Request) -> Grant:
        grant = self._keys.find(bearer_token(request), time.time())
        if grant is None:
            raise Refusal(401, "This browser is not signed in.", code="UNAUTHORIZED")
        return grant

    async def _program(self, request: Request) -> str | None:
        if not (self._hub.site.local and request.client):
            return None
        hub_port = request.scope["server"][1]
        return await anyio.to_thread.run_sync(_program_at, request.client.port, hub_port)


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
