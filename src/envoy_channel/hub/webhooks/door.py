"""A fixed port for a tunnel to point at, which passes webhooks to the local hub and nothing else.

The local hub's own port changes, and serves the person's mail and page too.
"""

from collections.abc import Callable, Mapping

import anyio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from envoy_channel import local_hub
from envoy_channel.errors import EnvoyError
from envoy_channel.hub.services import Refusal
from envoy_channel.hub.webhooks.routes import MAX_BYTES, route
from envoy_channel.protocol import http
from envoy_channel.transport.pooled import Http

SECONDS = 10.0
_PASSED = ("content-type", "x-github-", "x-hub-signature-256", "x-slack-")


def application(env: Mapping[str, str], report: Callable[[str], None]) -> Starlette:
    """`report` is given a line for each request that is passed on."""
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
        event = headers.get("x-github-event", "")[:40]
        report(f"{path} {event}: {answer.status} {answer.body[:200].decode(errors='replace')}")
        return Response(answer.body, answer.status, media_type=answer.headers.get("content-type"))

    return Starlette(routes=[route(service, forward) for service in MAX_BYTES])


def _once(request: http.Request) -> http.Exchange[http.Response]:
    response: http.Response = yield request
    return response
