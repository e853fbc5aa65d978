"""The live page, where a person sees sessions and their mail, and answers asks."""

import contextlib
from collections.abc import AsyncIterator

from starlette.routing import BaseRoute

from envoy_channel.hub.asks.database import AsksDatabase
from envoy_channel.hub.page.routes import Page
from envoy_channel.hub.services import Services


@contextlib.asynccontextmanager
async def mount(
    services: Services, database: AsksDatabase | None
) -> AsyncIterator[list[BaseRoute]]:
    yield Page(services, database).routes()
