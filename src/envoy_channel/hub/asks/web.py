"""Asks on the hub: the database with its background work, and `/api/v1` over HTTP."""

import contextlib
import re
from collections.abc import AsyncIterator, Collection
from functools import partial

import anyio
from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from envoy_channel.hub.asks import outbox, requests
from envoy_channel.hub.asks.api import ENDPOINTS, asks, unserved
from envoy_channel.hub.asks.call import Endpoint
from envoy_channel.hub.asks.database import AsksDatabase
from envoy_channel.hub.asks.inputs import Query
from envoy_channel.hub.asks.requests import ApiReply, ApiRequest
from envoy_channel.hub.desktop import for_site
from envoy_channel.hub.http.body import is_json, read_body
from envoy_channel.hub.limits import BODY_BYTES
from envoy_channel.hub.services import Identify, Principal, Services
from envoy_channel.hub.tasks import persist
from envoy_channel.protocol.asks import NOT_SERVED
from envoy_channel.util import jsontext
from envoy_channel.util.errors import Refusal
from envoy_channel.util.tasks import background

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


class _Wait(Query):
    wait: int = Field(0, ge=0, le=30)


@contextlib.asynccontextmanager
async def open_database(hub: Services) -> AsyncIterator[AsksDatabase | None]:
    """The database with its background work running; None on a hub that does not keep asks."""
    if not hub.site.serves_asks:
        yield None
        return
    desktop = for_site(hub.site, "new question")
    database = AsksDatabase(hub, desktop)
    try:
        async with background() as tasks:
            tasks.start_soon(persist, "publishing events", partial(outbox.drain, database, hub))
            if desktop:
                tasks.start_soon(persist, "desktop notifications", desktop.show_next)
            yield database
    finally:
        with anyio.CancelScope(shield=True):
            await database.close()


def api_routes(hub: Services, database: AsksDatabase | None) -> list[BaseRoute]:
    async def by_bearer_token(request: Request) -> Principal:
        try:
            return hub.caller(request)
        except Refusal as refusal:
            if "authorization" not in request.headers:
                refusal.details["code"] = "NO_IDENTITY"
            raise

    return routes("/api/v1", database, by_bearer_token)


def routes(
    prefix: str,
    database: AsksDatabase | None,
    identify: Identify,
    methods: Collection[str] = _METHODS,
) -> list[BaseRoute]:
    """The API under `prefix`. `identify` says who calls, or raises a `Refusal`."""

    async def respond(endpoint: Endpoint | None, request: Request) -> Response:
        keys = request.headers.getlist("idempotency-key")
        try:
            principal = await identify(request)
            if endpoint is None:
                require(database)
                raise unserved.refusal(request.method, "/" + request.path_params["rest"])
            query = request.query_params.multi_items()
            body = await json_body(request)
            asked = ApiRequest(principal, endpoint, request.path_params, query, body, keys)
            reply = await _serve(require(database), asked)
        except Refusal as refusal:
            reply = requests.refused(refusal)
        response = as_response(reply)
        if len(keys) == 1 and re.fullmatch(requests.KEY, keys[0]):
            response.headers["Idempotency-Key"] = keys[0]
        if reply.replayed:
            response.headers["Idempotency-Replayed"] = "?1"
        return response

    served = [
        Route(prefix + endpoint.path, partial(respond, endpoint), methods=[endpoint.method])
        for endpoint in ENDPOINTS
        if endpoint.method in methods
    ]
    return [*served, Route(prefix + "/{rest:path}", partial(respond, None), methods=list(methods))]


def as_response(reply: ApiReply) -> Response:
    return Response(reply.body, reply.status, media_type="application/json")


def require(database: AsksDatabase | None) -> AsksDatabase:
    if database is None:
        raise not_here()
    return database


def not_here() -> Refusal:
    text = "this hub does not keep asks; use the address of the team's hub that does"
    return Refusal(400, text, code=NOT_SERVED)


async def json_body(request: Request) -> bytes:
    data = await read_body(request, BODY_BYTES)
    if data and not is_json(request):
        raise Refusal(415, "send Content-Type: application/json", code="JSON_CONTENT_TYPE")
    return data


async def _serve(database: AsksDatabase, request: ApiRequest) -> ApiReply:
    """`GET /asks/<id>?wait=<seconds>` holds its reply while the ask is open."""
    if request.endpoint.handler is not asks.read:
        return await database.serve(request)
    seconds = _Wait.read({key: value for key, value in request.query if value}).wait
    deadline = anyio.current_time() + seconds
    while True:
        written = database.next_write()
        reply = await database.serve(request)
        left = deadline - anyio.current_time()
        if reply.status != 200 or left <= 0 or jsontext.parse(reply.body)["ask"]["state"] != "open":
            return reply
        with anyio.move_on_after(left):
            await written.wait()
