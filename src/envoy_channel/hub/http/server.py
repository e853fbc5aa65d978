"""Serves a hub and its extensions over HTTP until told to stop."""

import asyncio
import contextlib
import gc
import importlib
import os
import resource
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

import anyio
import anyio.to_thread
from anyio.abc import TaskStatus
from starlette.routing import BaseRoute
from starlette.types import ASGIApp
from uvicorn.config import Config
from uvicorn.server import Server

from envoy_channel.hub import approvals, webhooks
from envoy_channel.hub.app import Hub
from envoy_channel.hub.asks import FILE as ASKS_FILE
from envoy_channel.hub.http.application import Application
from envoy_channel.hub.http.protocol import JoiningProtocol
from envoy_channel.hub.http.routes import Api
from envoy_channel.util import kept_source
from envoy_channel.util.tasks import background

_LOADED_LATER = ("hub", "cards", "environment", "net", "person", "protocol", "settings", "util")
"""An update may remove or change these folders before the hub has imported all of them."""
YOUNG_OBJECTS = 20_000
"""Between two collections. At Python's 700, those of the requests under way set one off."""


class _Server(Server):
    """Without uvicorn's signal handling, and without its ten wake-ups a second."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.listening = asyncio.Event()
        self.stopping = asyncio.Event()
        self.stopped = asyncio.Event()

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        await super().serve(sockets)
        self.stopped.set()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        self.listening.set()
        await self.stopping.wait()


@contextlib.asynccontextmanager
async def serving(
    hub: Hub,
    listener: socket.socket,
    team_routes: Sequence[BaseRoute] = (),
    guard: Callable[[ASGIApp], ASGIApp] = lambda app: app,
    **tls: Any,
) -> AsyncIterator[Api]:
    """Entered once requests are answered. `tls` are uvicorn's `ssl_` options.

    A team's hub has more routes, one of them a WebSocket, and a `guard` in front of them all.
    """
    _allow_many_connections()
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(hub.running())
        api = Api(hub)
        application = await stack.enter_async_context(_application(hub, api, team_routes))
        config = Config(
            guard(application),
            http=JoiningProtocol,
            ws="websockets-sansio" if team_routes else "none",
            ws_max_size=1 << 16,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            # Longer than clients and load balancers keep a connection, so they are the ones to
            # close it and no request meets a closing socket.
            timeout_keep_alive=120,
            timeout_graceful_shutdown=1,
            **tls,
        )
        server = _Server(config)
        async with background() as tasks:
            tasks.start_soon(server.serve, [listener])
            await server.listening.wait()
            gc.freeze()  # What is loaded by now stays, and need not be walked by each collection.
            gc.set_threshold(YOUNG_OBJECTS)
            try:
                yield api
            finally:
                server.stopping.set()
                await server.stopped.wait()


@contextlib.asynccontextmanager
async def _application(
    hub: Hub, api: Api, team_routes: Sequence[BaseRoute]
) -> AsyncIterator[Application]:
    """A local hub loads asks and the page on first use: they would add a fifth to its memory."""
    async with (
        webhooks.mount(hub) as webhook_routes,
        approvals.running(hub) as prompts,
        background() as tasks,
    ):

        async def load_asks_and_page() -> list[BaseRoute]:
            # In a thread, so that mail goes on meanwhile.
            await anyio.to_thread.run_sync(importlib.import_module, "envoy_channel.hub.page.routes")
            routes: list[BaseRoute] = await tasks.start(_run_asks_and_page, hub, prompts)
            return routes

        routes = [*api.routes(), *webhook_routes, *approvals.api_routes(hub, prompts), *team_routes]
        application = Application(routes, load_asks_and_page)
        if not hub.site.local:
            await application.complete()
        elif os.path.exists(os.path.join(hub.site.data_dir, ASKS_FILE)):
            tasks.start_soon(application.complete)  # Answers may be waiting to go out.
        kept_source.keep(_LOADED_LATER)
        yield application


async def _run_asks_and_page(
    hub: Hub, prompts: approvals.Approvals, *, task_status: TaskStatus[list[BaseRoute]]
) -> None:
    from envoy_channel.hub.asks import web as asks
    from envoy_channel.hub.page import routes as page

    async with asks.open_database(hub) as database:
        routes = asks.api_routes(hub, database) + page.routes(hub, hub.history, database, prompts)
        task_status.started(routes)
        await anyio.sleep_forever()


def _allow_many_connections() -> None:
    """Each session keeps one open, and a process starts with room for 1,024, or 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard == resource.RLIM_INFINITY:  # What macOS says, though it refuses more than this.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_240), hard))
    else:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
