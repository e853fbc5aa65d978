"""The page's HTTP routes: its files, signing in, the live state, and the person's writes."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from envoy_channel.hub.asks import requests, service, web
from envoy_channel.hub.asks.database import AsksDatabase
from envoy_channel.hub.asks.fields import Fields, parse_body
from envoy_channel.hub.asks.refusal import Refusal, not_found
from envoy_channel.hub.asks.store import encode
from envoy_channel.hub.page import records, sign_in, view
from envoy_channel.hub.services import Services
from envoy_channel.protocol.asks import NOT_SERVED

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
        self._browsers = sign_in.SignIn(hub.site)
        self._rest_until = 0.0

    def routes(self) -> list[Route]:
        table: list[tuple[str, str, Handler]] = [
            ("GET", "/", self._file),
            # The links that `dispatch` prints.
            ("GET", "/issues/{rest:path}", self._file),
            ("GET", "/projects/{rest:path}", self._file),
            ("GET", "/agents/{rest:path}", self._file),
            ("GET", "/page/static/{name}", self._file),
            ("POST", "/page/key", self._sign_in),
            ("DELETE", "/page/key", self._sign_out),
            ("GET", "/page/state", self._state),
            ("POST", "/page/api/{path:path}", self._write),
            ("POST", "/page/link", self._link),
        ]
        return [Route(path, self._guarded(run), methods=[method]) for method, path, run in table]

    def _guarded(self, handler: Handler) -> Handler:
        async def endpoint(request: Request) -> Response:
            host, url = request.headers.get("host", ""), self._hub.site.url
            try:
                if not sign_in.is_our_host(host, url):
                    raise Refusal(421, "WRONG_HOST", f"this hub's address (its --url) is {url}")
                if not sign_in.is_our_origin(request.headers.get("origin"), host, url):
                    raise Refusal(403, "WRONG_ORIGIN", "other sites cannot use this page")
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

    async def _link(self, request: Request) -> Response:
        if (caller := self._hub.caller(request)) != "person":
            status, code = (403, "HUMAN_ONLY") if caller else (401, "UNAUTHORIZED")
            raise Refusal(status, code, "only a person can open the page")
        self._require_database()
        person = (await _fields(request)).optional_text("person", 320) or service.SOMEONE
        code = self._browsers.new_code(person)
        return JSONResponse({"code": code, "seconds": sign_in.CODE_SECONDS})

    async def _sign_in(self, request: Request) -> Response:
        code = (await _fields(request)).text("code", 400)
        return JSONResponse({"key": await self._browsers.new_key(request, code)})

    async def _sign_out(self, request: Request) -> Response:
        self._browsers.sign_out(request)
        return JSONResponse({})

    def _require_database(self) -> AsksDatabase:
        if self._database is None:
            raise Refusal(400, NOT_SERVED, service.ELSEWHERE)
        return self._database

    async def _write(self, request: Request) -> Response:
        person = await self._browsers.writer(request)
        return await web.respond(self._require_database(), request, person)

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

    async def _snapshot(self, person: str, issue: str | None) -> bytes:
        began = time.monotonic()
        stored = await self._require_database().work(lambda store: records.read(store, issue))
        sessions = await self._hub.sessions(stopped=True)
        mail = await self._hub.recent_mail(records.RECENT)
        state = encode(view.state(person, stored, sessions, mail)).encode(errors="replace")
        # On a busy hub there is always news. Resting keeps a page to a tenth of the hub's time.
        ended = time.monotonic()
        self._rest_until = ended + min(max(9 * (ended - began), 0.05), 1.0)
        return state


async def _fields(request: Request) -> Fields:
    return Fields(parse_body(await web.json_body(request)), "INVALID_JSON")
