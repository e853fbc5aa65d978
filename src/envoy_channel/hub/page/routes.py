"""The page's HTTP routes: its files, signing in, the live state, and the person's writes."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from envoy_channel.hub.asks import requests, web
from envoy_channel.hub.asks.database import AsksDatabase
from envoy_channel.hub.asks.inputs import not_found
from envoy_channel.hub.page import records, sign_in, view
from envoy_channel.hub.services import Principal, Services
from envoy_channel.util import jsontext
from envoy_channel.util.errors import Refusal

Handler = Callable[[Request], Awaitable[Response]]

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # Trusted Types with no policy: the browser itself refuses to turn any string into markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_HOLD_SECONDS = 20
_LOOK_AGAIN_SECONDS = 3  # A session that was killed announces nothing.


class Page:
    def __init__(self, hub: Services, database: AsksDatabase | None) -> None:
        self._hub = hub
        self._database = database
        self._browsers = sign_in.SignIn(hub)
        self._rest_until = 0.0

    def routes(self) -> list[BaseRoute]:
        table: list[tuple[str, str, Handler]] = [
            ("GET", "/", self._file),
            # The links that `dispatch` prints.
            ("GET", "/issues/{rest:path}", self._file),
            ("GET", "/projects/{rest:path}", self._file),
            ("GET", "/agents/{rest:path}", self._file),
            ("GET", "/page/static/{name}", self._file),
            ("POST", "/page/key", self._browsers.new_key),
            ("DELETE", "/page/key", self._browsers.sign_out),
            ("GET", "/page/state", self._state),
            ("POST", "/page/link", self._browsers.new_code),
        ]
        own = [Route(path, self._guarded(run), methods=[method]) for method, path, run in table]
        return [*own, *web.routes("/page/api", self._database, self._browsers.writer, ["POST"])]

    def _guarded(self, handler: Handler) -> Handler:
        async def endpoint(request: Request) -> Response:
            try:
                self._browsers.check_site(request)
                response = await handler(request)
            except Refusal as refusal:
                response = web.as_response(requests.refused(refusal))
            response.headers.update(_HEADERS)
            return response

        return endpoint

    async def _file(self, request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        for file in _STATIC.iterdir():
            if file.name == name and file.suffix in _TYPES:
                return Response(file.read_bytes(), media_type=_TYPES[file.suffix])
        raise not_found("that file")

    async def _state(self, request: Request) -> Response:
        """All that the page shows, unless it is the version `seen`. With `hold`, wait for news."""
        query = request.query_params
        deadline = time.monotonic() + (_HOLD_SECONDS if query.get("hold") else 0)
        while True:
            if query.get("hold"):
                await asyncio.sleep(self._rest_until - time.monotonic())
            change = await self._hub.wait_for_change(0)
            state = await self._snapshot(self._browsers.reader(request), query.get("issue"))
            version = hashlib.sha256(state).hexdigest()[:32]
            if version != query.get("seen"):
                body = b'{"version":"%b","state":%b}' % (version.encode(), state)
                return Response(body, media_type="application/json")
            if time.monotonic() >= deadline or await request.is_disconnected():
                return Response(status_code=204)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hub.wait_for_change(change), _LOOK_AGAIN_SECONDS)

    async def _snapshot(self, person: Principal, issue: str | None) -> bytes:
        began = time.monotonic()
        stored = await web.require(self._database).read(
            person, lambda call: records.read(call, issue)
        )
        sessions = await self._hub.sessions(stopped=True)
        mail = await self._hub.recent_mail(person, records.RECENT)
        state = jsontext.encode(view.state(person.name, stored, sessions, mail))
        # On a busy hub there is always news. Resting keeps a page to a tenth of the hub's time.
        ended = time.monotonic()
        self._rest_until = ended + min(max(9 * (ended - began), 0.05), 1.0)
        return state
