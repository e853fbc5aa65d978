"""The routes by which outside events come in, and by which sessions ask about their sources.

`/webhook` takes no token: each request proves itself by its signature.
"""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import quote

import anyio
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from envoy_channel.hub.http.body import read_body, read_record
from envoy_channel.hub.limits import TOPICS
from envoy_channel.hub.services import Services
from envoy_channel.hub.webhooks import requests
from envoy_channel.hub.webhooks.config import SECRET_VARIABLES, Config
from envoy_channel.hub.webhooks.events import Event
from envoy_channel.hub.webhooks.polling.access import Follower
from envoy_channel.hub.webhooks.sources import Sources
from envoy_channel.protocol.sources import SourcesRequest
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.errors import EnvoyError, Refusal
from envoy_channel.util.tasks import background

Handler = Callable[[Request, bytes], Awaitable[Response]]

MAX_BYTES = {"github": 25 << 20, "slack": 1 << 20}
SIGNATURE_HEADERS = {"github": "x-hub-signature-256", "slack": "x-slack-signature"}
TOPIC_HEADER = "envoy-topic"
PATIENCE_SECONDS = 30
"""GitHub never retries, so an event is held while the bus recovers, even if GitHub has hung up."""

log = logging.getLogger(__name__)


@asynccontextmanager
async def mount(services: Services) -> AsyncIterator[list[BaseRoute]]:
    config = Config(services.site.env, local=services.site.local)
    if config.problems and not services.site.local:
        raise EnvoyError("; ".join(config.problems))
    for problem in config.problems:  # Messaging must not go down with a webhook's setting.
        log.warning("%s", problem)
    async with background() as tasks:
        sources = Sources(services, tasks, config)
        sources.start()
        webhooks = _Webhooks(services, config, sources)
        questions = _Questions(services, sources)
        yield [
            _route("github", webhooks.from_github),
            _route("slack", webhooks.from_slack),
            Route("/v1/sources", questions.health),
            Route("/v1/sources/resolve", questions.resolve, methods=["POST"]),
            Route("/v1/sources/state", questions.state, methods=["POST"]),
        ]


async def respond(service: str, handle: Handler, request: Request) -> Response:
    """Gives `handle` the body of a request that is within the limit and claims a signature."""
    try:
        if SIGNATURE_HEADERS[service] not in request.headers:
            raise Refusal(401, "the request is not signed: give the webhook its secret")
        body = await read_body(request, MAX_BYTES[service])
        return await _patiently(partial(handle, request, body))
    except Refusal as refusal:
        return PlainTextResponse(str(refusal), refusal.status)


def _route(service: str, handle: Handler) -> Route:
    return Route(f"/webhook/{service}", partial(respond, service, handle), methods=["POST"])


async def _patiently(attempt: Callable[[], Awaitable[Response]]) -> Response:
    deadline = time.monotonic() + PATIENCE_SECONDS
    backoff = Backoff(0.2, 2)
    while True:
        try:
            return await attempt()
        except Refusal as refusal:
            if refusal.status < 500 or time.monotonic() > deadline:
                raise
        await anyio.sleep(backoff.next_pause())


class _Webhooks:
    """Checks each request's signature, and passes its event on."""

    def __init__(self, services: Services, config: Config, sources: Sources) -> None:
        self._services = services
        self._config = config
        self._sources = sources
        # Hashing or parsing 25 MiB must not hold up mail, nor happen many times at once.
        self._in_thread = partial(anyio.to_thread.run_sync, limiter=anyio.CapacityLimiter(1))

    async def from_github(self, request: Request, data: bytes) -> Response:
        headers = request.headers
        signature = headers[SIGNATURE_HEADERS["github"]]
        await self._verify("github", lambda key: requests.signed_by_github(key, data, signature))
        name = requests.checked_id(headers.get("x-github-event", ""), "X-GitHub-Event")
        guid = requests.checked_id(headers.get("x-github-delivery", ""), "X-GitHub-Delivery")
        document = await self._in_thread(requests.parse_body, data)
        return _ok(await self._sources.receiver.receive_webhook(name, guid, document))

    async def from_slack(self, request: Request, data: bytes) -> Response:
        from envoy_channel.hub.webhooks.slack import receiver  # As `Sources` does: on first use.

        signature = request.headers[SIGNATURE_HEADERS["slack"]]
        sent = request.headers.get("x-slack-request-timestamp", "")
        await self._verify(
            "slack",
            lambda key: requests.signed_by_slack(key, data, signature, sent, now=time.time()),
        )
        document = await self._in_thread(requests.parse_body, data)
        if document.get("type") == "url_verification":
            return JSONResponse({"challenge": str(document.get("challenge", ""))})
        return _ok(await receiver.receive(self._services, document))

    async def _verify(self, service: str, signed_with: Callable[[bytes], bool]) -> None:
        secrets = self._config.secrets(service)
        if not secrets:
            local = self._services.site.local
            how = "run `claude-envoy webhooks`" if local else f"set {SECRET_VARIABLES[service]}"
            raise Refusal(404, f"this hub takes no {service} webhooks: {how}")
        if not await self._in_thread(lambda: any(map(signed_with, secrets))):
            raise Refusal(401, "bad signature")


class _Questions:
    """What `envoy_subscribe` and `doctor` ask."""

    def __init__(self, services: Services, sources: Sources) -> None:
        self._services = services
        self._sources = sources

    async def health(self, request: Request) -> Response:
        self._services.caller(request)
        return JSONResponse(await self._sources.health())

    async def resolve(self, request: Request) -> Response:
        return JSONResponse({"topics": await self._sources.resolve(*await self._read(request))})

    async def state(self, request: Request) -> Response:
        return JSONResponse(await self._sources.state(*await self._read(request)))

    async def _read(self, request: Request) -> tuple[Follower, list[str]]:
        principal = self._services.caller(request)
        asked = await read_record(request, SourcesRequest)
        if len(asked["topics"]) > TOPICS:
            raise Refusal(413, f"a session can follow at most {TOPICS} topics")
        row = await self._services.session(asked["session_id"])
        if not row or not principal.acts_for(row.get("member", "")):
            raise Refusal(403, f"you have no session {asked['session_id']}")
        return Follower(row, self._services.site), asked["topics"]


def _ok(event: Event | None) -> Response:
    """Its header tells whoever sets a webhook up what to follow, and why nobody woke."""
    if event is None:
        return PlainTextResponse("ok")
    told = quote(event.topics[-1][:300]) + ("" if event.wakes else " (wakes nobody)")
    return PlainTextResponse("ok", headers={TOPIC_HEADER: told})
