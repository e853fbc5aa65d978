"""The page's HTTP routes: its files, signing in, what it reads, and the person's writes."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from envoy_channel.hub.approvals import Approvals, person_routes
from envoy_channel.hub.asks import requests, web
from envoy_channel.hub.asks.database import AsksDatabase
from envoy_channel.hub.asks.inputs import not_found
from envoy_channel.hub.history.service import History
from envoy_channel.hub.http.body import json_response
from envoy_channel.hub.page.lists import Lists
from envoy_channel.hub.page.sign_in import SignIn
from envoy_channel.hub.page.writes import Writes
from envoy_channel.hub.services import Principal, Services
from envoy_channel.util.errors import Refusal

Handler = Callable[[Request], Awaitable[Response]]
Operation = Callable[[Request, Principal], Awaitable[object]]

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
_LINKED = ("issues", "projects", "agents", "asks", "mail")
"""Where links lead, those that `dispatch` prints among them. Each is the one page."""


def routes(
    hub: Services, history: History, database: AsksDatabase | None, approvals: Approvals
) -> list[BaseRoute]:
    browsers = SignIn(hub)
    lists = Lists(hub, history, database, approvals)
    writes = Writes(hub)

    def reading(operation: Operation) -> Handler:
        async def handler(request: Request) -> Response:
            answer = await operation(request, browsers.reader(request))
            browsers.reader(request)  # It may have signed out while the request was held.
            return json_response(answer)

        return handler

    def writing(operation: Operation) -> Handler:
        async def handler(request: Request) -> Response:
            return json_response(await operation(request, await browsers.writer(request)))

        return handler

    table: list[tuple[str, str, Handler]] = [
        ("GET", "/", _file),
        *(("GET", f"/{family}/{{rest:path}}", _file) for family in _LINKED),
        ("GET", "/page/static/{name}", _file),
        ("POST", "/page/link", browsers.new_code),
        ("POST", "/page/key", browsers.new_key),
        ("DELETE", "/page/key", browsers.sign_out),
        ("POST", "/page/read/news", reading(lists.news)),
        ("POST", "/page/read/sessions", reading(lists.sessions)),
        ("POST", "/page/read/mail", reading(lists.mail)),
        ("POST", "/page/read/message", reading(lists.message)),
        ("POST", "/page/read/asks", reading(lists.asks)),
        ("POST", "/page/send", writing(writes.send)),
        ("POST", "/page/cancel", writing(writes.cancel)),
        ("POST", "/page/seen", writing(writes.seen)),
    ]
    own: list[BaseRoute] = [
        Route(path, _guarded(browsers, run), methods=[method]) for method, path, run in table
    ]

    async def reader(request: Request) -> Principal:
        return browsers.reader(request)

    own += person_routes("/page/api", approvals, reader, browsers.writer)
    return [*own, *web.routes("/page/api", database, browsers.writer, ["POST"])]


def _guarded(browsers: SignIn, handler: Handler) -> Handler:
    async def endpoint(request: Request) -> Response:
        try:
            browsers.check_site(request)
            response = await handler(request)
        except Refusal as refusal:
            response = web.as_response(requests.refused(refusal))
        except asyncio.CancelledError:  # How uvicorn ends a held request. It would answer 500.
            response = web.as_response(requests.refused(Refusal(503, "the hub is stopping")))
        response.headers.update(_HEADERS)
        return response

    return endpoint


async def _file(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    for file in _STATIC.iterdir():
        if file.name == name and file.suffix in _TYPES:
            return Response(file.read_bytes(), media_type=_TYPES[file.suffix])
    raise not_found("that file")
