"""The hub as an ASGI application: Starlette's router, and one format for every failure."""

from collections.abc import Awaitable, Callable, Sequence

import anyio
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import BaseRoute, Router
from starlette.types import Receive, Scope, Send

from envoy_channel.hub.http.body import json_response
from envoy_channel.util.errors import EnvoyError, Refusal


class Application:
    """Owns the routes. Some are loaded only when a request matches none of the others.

    It stands in for the class `Starlette`, whose two layers of error handling are a twentieth of
    what a message costs. No route here streams, so a failure never follows part of an answer.
    """

    def __init__(
        self, routes: Sequence[BaseRoute], load_more: Callable[[], Awaitable[Sequence[BaseRoute]]]
    ) -> None:
        self._router = Router(routes, default=self._unmatched)
        self._load_more = load_more
        self._loading = anyio.Lock()
        self._is_complete = False

    @property
    def routes(self) -> list[BaseRoute]:
        return self._router.routes

    async def complete(self) -> None:
        """Load the rest of the routes now."""
        async with self._loading:
            if not self._is_complete:
                self.routes.extend(await self._load_more())
                self._router.default = self._router.not_found
                self._is_complete = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # With one, the router raises its 404 and 405 and does not answer them.
        try:
            await self._router.app(scope, receive, send)
        except Exception as error:
            await explain(error)(scope, receive, send)
            if not isinstance(error, Refusal | HTTPException):
                raise  # For uvicorn to log.

    async def _unmatched(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.complete()
        await self._router.app(scope, receive, send)


def explain(error: Exception) -> Response:
    """The answer to a request that failed so."""
    if isinstance(error, Refusal):
        response = json_response({"error": str(error), **error.details}, error.status)
    elif isinstance(error, HTTPException):
        response = json_response({"error": error.detail.lower()}, error.status_code)
    elif isinstance(error, EnvoyError):
        response = json_response({"error": str(error)}, 503)
    else:
        response = json_response({"error": "the hub failed; its log has the cause"}, 500)
    if response.status_code in (429, 503):
        response.headers["Retry-After"] = "1"
    return response
