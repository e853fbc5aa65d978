"""`/api/v1` over HTTP."""

import asyncio
import contextlib
import json
import re

from starlette.requests import Request
from starlette.responses import Response

from envoy_channel.hub.asks import requests
from envoy_channel.hub.asks.database import AsksDatabase
from envoy_channel.hub.asks.fields import Query
from envoy_channel.hub.asks.refusal import Refusal
from envoy_channel.hub.http.body import read_body
from envoy_channel.util import errors

MAX_BODY_BYTES = 1 << 20
MAX_WAIT_SECONDS = 30


async def respond(database: AsksDatabase, request: Request, person: str | None) -> Response:
    """Serve the route in the `path` parameter, for a caller whose credential was accepted."""
    keys = request.headers.getlist("idempotency-key")
    method, path = request.method, "/" + request.path_params["path"]
    try:
        try:
            body = await json_body(request)
        finally:  # For an upload, this says more than a complaint about its size or type.
            requests.check_served(method, path)
        query = request.query_params.multi_items()
        reply = await _serve(database, requests.ApiRequest(person, method, path, query, body, keys))
    except Refusal as refusal:
        reply = requests.refused(refusal)
    except errors.Refusal as refusal:
        reply = requests.refused(Refusal(refusal.status, "INTERNAL", str(refusal)))
    response = as_response(reply)
    if len(keys) == 1 and re.fullmatch(requests.KEY, keys[0]):
        response.headers["Idempotency-Key"] = keys[0]
    if reply.replayed:
        response.headers["Idempotency-Replayed"] = "?1"
    return response


def as_response(reply: requests.ApiReply) -> Response:
    return Response(reply.body, reply.status, media_type="application/json")


async def json_body(request: Request) -> bytes:
    try:
        data = await read_body(request, MAX_BODY_BYTES)
    except errors.Refusal as refusal:
        code = "CAP_EXCEEDED" if refusal.status == 413 else "INVALID_JSON"
        raise Refusal(refusal.status, code, str(refusal)) from None
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if data and kind != "application/json":
        raise Refusal(415, "JSON_CONTENT_TYPE", "send Content-Type: application/json")
    return data


async def _serve(database: AsksDatabase, request: requests.ApiRequest) -> requests.ApiReply:
    """`GET /asks/<id>?wait=<seconds>` holds its reply while the ask is open."""
    if request.method != "GET" or not re.fullmatch("/asks/(?!open$)[^/]+", request.path):
        return await database.serve(request)
    clock = asyncio.get_running_loop().time
    deadline = clock() + Query(request.query).number("wait", 0, MAX_WAIT_SECONDS, 0)
    while True:
        written = database.next_write()
        reply = await database.serve(request)
        left = deadline - clock()
        if reply.status != 200 or left <= 0 or json.loads(reply.body)["ask"]["state"] != "open":
            return reply
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(written.wait(), left)
