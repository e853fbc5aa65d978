"""The `/webhook` routes. They take no token: each request proves itself by its signature."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from envoy_channel.errors import EnvoyError
from envoy_channel.hub.body import read_body
from envoy_channel.hub.services import Refusal, Services
from envoy_channel.hub.webhooks import bodies, github, signatures, slack
from envoy_channel.hub.webhooks.config import SECRET_VARIABLES, Config
from envoy_channel.hub.webhooks.events import Event, envelopes

if TYPE_CHECKING:
    from envoy_channel.hub.webhooks.settler import Settler

Handler = Callable[[Request, bytes], Awaitable[Response]]

MAX_BYTES = {"github": 25 << 20, "slack": 1 << 20}
SIGNATURE_HEADERS = {"github": "x-hub-signature-256", "slack": "x-slack-signature"}
TOPIC_HEADER = "envoy-topic"
PATIENCE_SECONDS = 30
"""GitHub never retries, so an event is held while the bus recovers, even if GitHub has hung up."""
_PUSHER_VERSION = b"1"

log = logging.getLogger(__name__)


@asynccontextmanager
async def mount(services: Services) -> AsyncIterator[list[BaseRoute]]:
    config = Config(services.site.env, local=services.site.local)
    if config.problems and not services.site.local:
        raise EnvoyError("; ".join(config.problems))
    for problem in config.problems:  # Messaging must not go down with a webhook's setting.
        log.warning("%s", problem)
    receiver = _Receiver(services, config)
    if config.secrets("github"):
        receiver.settler()  # Checks may have been left unannounced.
    try:
        yield [route("github", receiver.from_github), route("slack", receiver.from_slack)]
    finally:
        await receiver.aclose()


def route(service: str, handle: Handler) -> Route:
    return Route(f"/webhook/{service}", partial(respond, service, handle), methods=["POST"])


async def respond(service: str, handle: Handler, request: Request) -> Response:
    """Gives `handle` the body of a request that is within the limit and claims a signature."""
    try:
        if SIGNATURE_HEADERS[service] not in request.headers:
            raise Refusal(401, "the request is not signed: give the webhook its secret")
        body = await read_body(request, MAX_BYTES[service])
        return await _patiently(partial(handle, request, body))
    except Refusal as refusal:
        return PlainTextResponse(str(refusal), refusal.status)


def _ok(event: Event | None) -> Response:
    """Its header tells whoever sets a webhook up what to follow, and why nobody woke."""
    if event is None:
        return PlainTextResponse("ok")
    told = quote(event.topics[-1][:300]) + ("" if event.wakes else " (wakes nobody)")
    return PlainTextResponse("ok", headers={TOPIC_HEADER: told})


async def _patiently(attempt: Callable[[], Awaitable[Response]]) -> Response:
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.1
    while True:
        try:
            return await attempt()
        except Refusal as refusal:
            if refusal.status < 500 or time.monotonic() > deadline:
                raise
        await asyncio.sleep(pause := min(2 * pause, 2))


class _Receiver:
    def __init__(self, services: Services, config: Config) -> None:
        self._services = services
        self._config = config
        self._pushers = services.bucket("pushers")
        self._settler: Settler | None = None

    def settler(self) -> "Settler":
        """Started on first use: its models would add a quarter to the start of every hub."""
        if self._settler is None:
            from envoy_channel.hub.webhooks.settler import Settler

            self._settler = Settler(self._services, partial(self._publish, "github"))
        return self._settler

    async def aclose(self) -> None:
        if self._settler:
            await self._settler.aclose()

    async def from_github(self, request: Request, body: bytes) -> Response:
        signature = request.headers[SIGNATURE_HEADERS["github"]]
        await self._verify("github", lambda key: signatures.from_github(key, body, signature))
        name = _identifier(request.headers.get("x-github-event", ""), "X-GitHub-Event")
        guid = _identifier(request.headers.get("x-github-delivery", ""), "X-GitHub-Delivery")
        delivery = github.Delivery(name, await bodies.parse(body), self._config.policy)
        delivery = replace(delivery, pushers=await self._known_pushers(delivery))
        if event := github.translate(delivery):
            await self._publish("github", guid, event)
        if delivery.checked_commit:
            await self.settler().observe(delivery)
        if delivery.pusher:
            await self._pushers.put(f"{delivery.repo}/{delivery.pusher}", _PUSHER_VERSION)
        return _ok(event)

    async def _known_pushers(self, delivery: github.Delivery) -> frozenset[str]:
        keys = {login: f"{delivery.repo}/{login}" for login in delivery.outsiders()}
        return frozenset([login for login, key in keys.items() if await self._pushers.get(key)])

    async def from_slack(self, request: Request, body: bytes) -> Response:
        signature = request.headers[SIGNATURE_HEADERS["slack"]]
        sent = request.headers.get("x-slack-request-timestamp", "")
        await self._verify(
            "slack", lambda key: signatures.from_slack(key, body, signature, sent, now=time.time())
        )
        callback = await bodies.parse(body)
        if callback.text("type") == "url_verification":
            return JSONResponse({"challenge": callback.text("challenge")})
        if callback.text("type") == "app_rate_limited":
            log.warning("Slack is dropping events: the app is over its hourly limit")
        if event := slack.translate(callback):
            await self._publish("slack", _identifier(slack.identity(callback), "event_id"), event)
        return _ok(event)

    async def _verify(self, service: str, signed_with: Callable[[bytes], bool]) -> None:
        secrets = self._config.secrets(service)
        if not secrets:
            local = self._services.site.local
            how = "run `claude-envoy webhooks`" if local else f"set {SECRET_VARIABLES[service]}"
            raise Refusal(404, f"this hub takes no {service} webhooks: {how}")
        # Anyone can send 25 MiB, and hashing it must not hold up mail.
        if not await asyncio.to_thread(lambda: any(map(signed_with, secrets))):
            raise Refusal(401, "bad signature")

    async def _publish(self, source: str, delivery: str, event: Event) -> None:
        for envelope in envelopes(source, delivery, event, now_ms=time.time_ns() // 1_000_000):
            await self._services.publish(envelope)


def _identifier(text: str, name: str) -> str:
    """It goes into a NATS header, and a delivery without one could not be told from a repeat."""
    if not re.fullmatch(r"[A-Za-z0-9_.:-]{1,128}", text):
        raise Refusal(400, f"{name} is missing or malformed")
    return text
