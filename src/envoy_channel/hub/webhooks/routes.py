"""The `/webhook` routes. They take no token: each request proves itself by its signature."""

import asyncio
import json
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from envoy_channel.errors import EnvoyError
from envoy_channel.hub.services import Refusal, Services
from envoy_channel.hub.webhooks import github, signatures, slack
from envoy_channel.hub.webhooks.config import SECRET_VARIABLES, Config
from envoy_channel.hub.webhooks.events import Event, envelopes
from envoy_channel.hub.webhooks.fields import Fields

if TYPE_CHECKING:
    from envoy_channel.hub.webhooks.settler import Settler

MAX_BYTES = {"github": 25 << 20, "slack": 1 << 20}
SIGNATURE_HEADERS = {"github": "x-hub-signature-256", "slack": "x-slack-signature"}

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
        yield [route("github", receiver.github), route("slack", receiver.slack)]
    finally:
        await receiver.aclose()


def route(service: str, handle: Callable[[Request, bytes], Awaitable[Response]]) -> Route:
    """Gives `handle` the body of each request that is within the limit and claims a signature."""

    async def endpoint(request: Request) -> Response:
        try:
            if SIGNATURE_HEADERS[service] not in request.headers:
                raise Refusal(401, "the request is not signed: give the webhook its secret")
            return await handle(request, await _body(request, MAX_BYTES[service]))
        except Refusal as refusal:
            return PlainTextResponse(str(refusal), refusal.status)
        except ClientDisconnect:
            return PlainTextResponse("the request was cut short", 400)

    return Route(f"/webhook/{service}", endpoint, methods=["POST"])


async def _body(request: Request, limit: int) -> bytes:
    too_large = Refusal(413, f"the body can have at most {limit >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


class _Receiver:
    def __init__(self, services: Services, config: Config) -> None:
        self._services = services
        self._config = config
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

    async def github(self, request: Request, body: bytes) -> Response:
        signature = request.headers[SIGNATURE_HEADERS["github"]]
        await self._verify("github", lambda key: signatures.from_github(key, body, signature))
        name = _identifier(request.headers.get("x-github-event", ""), "X-GitHub-Event")
        guid = _identifier(request.headers.get("x-github-delivery", ""), "X-GitHub-Delivery")
        if body.startswith(b"payload="):  # A form is the default when a webhook is added by hand.
            body = unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))
        delivery = github.Delivery(name, _parsed(body), self._config.policy)
        if name in ("check_run", "check_suite"):
            await self.settler().observe(delivery)
        elif event := github.translate(delivery):
            if name == "pull_request":
                await self.settler().note_head(delivery)
            await self._publish("github", guid, event)
        return PlainTextResponse("ok")

    async def slack(self, request: Request, body: bytes) -> Response:
        signature = request.headers[SIGNATURE_HEADERS["slack"]]
        sent = request.headers.get("x-slack-request-timestamp", "")
        await self._verify(
            "slack", lambda key: signatures.from_slack(key, body, signature, sent, now=time.time())
        )
        callback = _parsed(body)
        if callback.text("type") == "url_verification":
            return JSONResponse({"challenge": callback.text("challenge")})
        if event := slack.translate(callback):
            await self._publish("slack", _identifier(callback.text("event_id"), "event_id"), event)
        return PlainTextResponse("ok")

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


def _parsed(body: bytes) -> Fields:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise Refusal(400, "the body is not a JSON object")
    return Fields(document)
