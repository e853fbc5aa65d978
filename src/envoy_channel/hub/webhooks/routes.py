"""The `/webhook` routes. They take no token: each request proves itself by its signature."""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote

import anyio
from anyio.abc import TaskGroup
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from envoy_channel.hub.http.body import read_body
from envoy_channel.hub.services import Services
from envoy_channel.hub.webhooks import requests
from envoy_channel.hub.webhooks.config import SECRET_VARIABLES, Config
from envoy_channel.hub.webhooks.events import Event
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.errors import EnvoyError, Refusal

if TYPE_CHECKING:
    from envoy_channel.hub.webhooks.github.receiver import GitHubReceiver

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
    async with anyio.create_task_group() as tasks:
        webhooks = _Webhooks(services, tasks, config)
        if config.secrets("github"):
            webhooks.github()  # Checks may have been left unannounced.
        yield [_route("github", webhooks.from_github), _route("slack", webhooks.from_slack)]
        tasks.cancel_scope.cancel()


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

    def __init__(self, services: Services, tasks: TaskGroup, config: Config) -> None:
        self._services = services
        self._tasks = tasks
        self._config = config
        self._github: GitHubReceiver | None = None
        # Hashing or parsing 25 MiB must not hold up mail, nor happen many times at once.
        self._in_thread = partial(anyio.to_thread.run_sync, limiter=anyio.CapacityLimiter(1))

    def github(self) -> "GitHubReceiver":
        """Loaded on first use, as Slack's is: their models would slow the start of every hub."""
        if self._github is None:
            from envoy_channel.hub.webhooks.github.receiver import GitHubReceiver

            self._github = GitHubReceiver(self._services, self._tasks, self._config.policy)
        return self._github

    async def from_github(self, request: Request, data: bytes) -> Response:
        headers = request.headers
        signature = headers[SIGNATURE_HEADERS["github"]]
        await self._verify("github", lambda key: requests.signed_by_github(key, data, signature))
        name = requests.checked_id(headers.get("x-github-event", ""), "X-GitHub-Event")
        guid = requests.checked_id(headers.get("x-github-delivery", ""), "X-GitHub-Delivery")
        document = await self._in_thread(requests.parse_body, data)
        return _ok(await self.github().receive(name, guid, document))

    async def from_slack(self, request: Request, data: bytes) -> Response:
        from envoy_channel.hub.webhooks.slack import receiver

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


def _ok(event: Event | None) -> Response:
    """Its header tells whoever sets a webhook up what to follow, and why nobody woke."""
    if event is None:
        return PlainTextResponse("ok")
    told = quote(event.topics[-1][:300]) + ("" if event.wakes else " (wakes nobody)")
    return PlainTextResponse("ok", headers={TOPIC_HEADER: told})
