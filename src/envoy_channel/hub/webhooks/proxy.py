"""A fixed port for a tunnel to point at, which passes webhooks to the local hub and nothing else.

The local hub's own port changes, and serves the person's mail and page too.
"""

from collections.abc import Callable, Mapping

import anyio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from envoy_channel.hub.webhooks.routes import MAX_BYTES, TOPIC_HEADER, respond
from envoy_channel.net import local_hub
from envoy_channel.net.pooled import Http
from envoy_channel.protocol import http
from envoy_channel.util.errors import EnvoyError, Refusal

SECONDS = 10.0
_SERVICES = {f"/webhook/{service}": service for service in MAX_BYTES}
_PASSED = ("content-type", "x-github-", "x-hub-signature-256", "x-slack-")


def application(env: Mapping[str, str], report: Callable[[str], None]) -> Starlette:
    """`report` is given a line for each request, since a mistake shows nowhere else."""
    client = Http()

    async def forward(request: Request, body: bytes) -> Response:
        path = request.scope["path"]
        headers = {
            name: value
            for name, value in request.headers.items()
            if name.startswith(_PASSED) and value.isascii()
        }
        try:
            hub = await anyio.to_thread.run_sync(local_hub.ensure, env)
            outgoing = http.Request("POST", hub.url + path, headers, body, SECONDS)
            answer = await client.run(_once(outgoing))
        except EnvoyError as error:
            report(f"{path}: {error}")
            raise Refusal(503, "the hub did not answer") from error
        kept = {k: v for k, v in answer.headers.items() if k in ("content-type", TOPIC_HEADER)}
        return Response(answer.body, answer.status, kept)

    async def endpoint(request: Request) -> Response:
        path = request.scope["path"]
        if request.method == "POST" and path in _SERVICES:
            response = await respond(_SERVICES[path], forward, request)
        else:
            response = PlainTextResponse(f"POST to {' or '.join(_SERVICES)}", 404)
        event = request.headers.get("x-github-event", "")
        said = response.headers.get(TOPIC_HEADER) or bytes(response.body).decode(errors="replace")
        report(f"{path[:60]} {event[:40]} -> {response.status_code} {said[:320]}")
        return response

    return Starlette(routes=[Route("/{path:path}", endpoint, methods=["GET", "POST"])])


def _once(request: http.Request) -> http.Exchange[http.Response]:
    response: http.Response = yield request
    return response
