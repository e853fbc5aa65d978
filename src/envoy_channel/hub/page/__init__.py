"""The live page, where a person sees sessions and their mail, and answers asks."""

import contextlib
from collections.abc import AsyncIterator

from starlette.routing import BaseRoute

from envoy_channel.hub.asks.service import api_route, open_database
from envoy_channel.hub.page.routes import Page
from envoy_channel.hub.services import Services


@contextlib.asynccontextmanager
async def mount(services: Services) -> AsyncIterator[list[BaseRoute]]:
    """Dispatch's API and the page, which share one store."""
    async with open_database(services) as database:
        yield [api_route(services, database), *Page(services, database).routes()]
