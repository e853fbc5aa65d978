"""Wiring asks into the hub."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from envoy_channel.hub.asks import outbox, requests, web
from envoy_channel.hub.asks.database import AsksDatabase
from envoy_channel.hub.asks.desktop import Desktop
from envoy_channel.hub.asks.refusal import Refusal
from envoy_channel.hub.services import Services
from envoy_channel.hub.tasks import persist
from envoy_channel.protocol.asks import NOT_SERVED

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
SOMEONE = "person"
ELSEWHERE = "this hub does not keep asks; use the address of the team's hub that does"


@contextlib.asynccontextmanager
async def open_database(hub: Services) -> AsyncIterator[AsksDatabase | None]:
    """The desk with its background work running; None on a hub that does not keep asks."""
    if not hub.site.serves_asks:
        yield None
        return
    database = AsksDatabase(hub)
    jobs = {"publishing events": lambda: outbox.drain(database, hub)}
    if hub.site.local and hub.site.env.get("ENVOY_DESKTOP_NOTIFICATIONS") != "0":
        desktop = Desktop(hub.site.env)
        database.on_event = desktop.on_event
        jobs["desktop notifications"] = desktop.show_next
    tasks = [asyncio.create_task(persist(what, job)) for what, job in jobs.items()]
    try:
        yield database
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await database.close()


def api_route(hub: Services, database: AsksDatabase | None) -> Route:
    async def endpoint(request: Request) -> Response:
        if (caller := hub.caller(request)) is None:
            code = "UNAUTHORIZED" if "authorization" in request.headers else "NO_IDENTITY"
            refusal = Refusal(401, code, "the bearer token is missing or is not this hub's")
        elif database is None:
            refusal = Refusal(400, NOT_SERVED, ELSEWHERE)
        else:
            return await web.respond(database, request, SOMEONE if caller == "person" else None)
        return web.as_response(requests.refused(refusal))

    return Route("/api/v1/{path:path}", endpoint, methods=METHODS)
