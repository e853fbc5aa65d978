"""The listener's HTTP routes."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from envoy_channel import __version__
from envoy_channel.hub.app import Hub
from envoy_channel.hub.directory.sessions import ADDITIONS
from envoy_channel.hub.http import fields
from envoy_channel.hub.http.body import read_body
from envoy_channel.hub.limits import BODY_BYTES, RECEIPT_WAIT_SECONDS
from envoy_channel.hub.mail.replay import Replay
from envoy_channel.hub.metrics import Metrics
from envoy_channel.hub.services import Principal
from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError, Refusal

Endpoint = Callable[[Request, Json, Principal], Awaitable[Any]]


class Api:
    def __init__(self, hub: Hub) -> None:
        self.metrics = Metrics(hub)
        self._hub = hub

    def application(self, more: Sequence[BaseRoute]) -> Starlette:
        table: list[tuple[str, str, Endpoint]] = [
            ("POST", "/v1/messages/send", self.send),
            ("POST", "/v1/messages/publish", self.publish),
            ("POST", "/v1/interests/subscribe", self.register),
            ("POST", "/v1/interests/unsubscribe", self.unfollow),
            ("GET", "/v1/interests/{session_id:path}", self.interests),
            ("DELETE", "/v1/interests/{session_id:path}", self.drop_interests),
            ("GET", "/v1/sessions", self.sessions),
            ("POST", "/v1/sessions/{session_id:path}/report", self.report),
            ("DELETE", "/v1/sessions/{session_id:path}", self.deregister),
            ("GET", "/v1/registry/{session_id:path}", self.session),
            ("POST", "/v1/roles/set", self.claim_role),
            ("GET", "/v1/roles/{role}", self.role),
            ("POST", "/v1/replay", self.replay),
            ("GET", "/v1/receipts/{event_id:path}", self.receipt),
        ]
        routes = [Route(path, self._guard(run), methods=[method]) for method, path, run in table]
        routes += [Route("/healthz", self.health), Route("/metrics", self.metrics.serve)]
        handlers = dict.fromkeys((Refusal, HTTPException, Exception), _explain)
        return Starlette(routes=[*routes, *more], exception_handlers=handlers)

    async def send(self, request: Request, body: Json, caller: Principal) -> Json:
        return await self._hub.post.send(body, caller)

    async def publish(self, request: Request, body: Json, caller: Principal) -> Response:
        answer = await self._hub.post.publish(body, caller)
        return _json(answer, 202 if "kept" in answer else 200)

    async def register(self, request: Request, body: Json, caller: Principal) -> Json:
        answer = await self._hub.directory.register(body)
        await self._hub.forwards.hand_over_kept(answer["session_id"])
        return answer

    async def unfollow(self, request: Request, body: Json, caller: Principal) -> Json:
        return await self._hub.directory.unfollow(body)

    async def interests(self, request: Request, body: Json, caller: Principal) -> Json | list[Json]:
        if not body["session_id"]:
            return await self._hub.directory.interests()
        return await self._hub.directory.interests_of(fields.session_id(body))

    async def drop_interests(self, request: Request, body: Json, caller: Principal) -> Response:
        await self._hub.directory.drop_interests(fields.session_id(body))
        return Response(status_code=204)

    async def sessions(self, request: Request, body: Json, caller: Principal) -> list[Json]:
        query = request.query_params
        return await self._hub.directory.rows(
            stopped="stopped" in query.get("include", "").split(","),
            directory=query.get("dir", ""),
            title=query.get("title", ""),
        )

    async def session(self, request: Request, body: Json, caller: Principal) -> Json:
        return await self._hub.directory.row(fields.session_id(body))

    async def report(self, request: Request, body: Json, caller: Principal) -> Json:
        await self._hub.expiry.report(fields.session_id(body), body)
        return {}

    async def deregister(self, request: Request, body: Json, caller: Principal) -> Json | Response:
        instance = request.query_params.get("client_instance_id", "")
        deleted = await self._hub.directory.deregister(fields.session_id(body), instance)
        if not instance:
            return Response()
        if deleted:
            return {"deleted": True}
        return {"deleted": False, "reason": "another process has registered this session"}

    async def claim_role(self, request: Request, body: Json, caller: Principal) -> Json:
        holder = await self._hub.roles.claim(body)
        await self._hub.forwards.hand_over_kept(holder.id)
        return self._hub.directory.interest(holder)

    async def role(self, request: Request, body: Json, caller: Principal) -> Json:
        role = fields.role(body)
        holder = await self._hub.roles.holder(role)
        shown = ("last_seen", "title", "dir", "machine_id", "host", "capabilities")
        return {"role": role, "holder": holder.id, **{key: getattr(holder, key) for key in shown}}

    async def replay(self, request: Request, body: Json, caller: Principal) -> Json:
        return await Replay(self._hub.store, self._hub.registry, body).answer()

    async def receipt(self, request: Request, body: Json, caller: Principal) -> Json:
        try:
            wait = float(request.query_params.get("wait") or 0)
        except ValueError:
            wait = -1
        if not wait >= 0:
            raise fields.bad("wait", f"must be a number of seconds up to {RECEIPT_WAIT_SECONDS}")
        return await self._hub.receipts.find(body["event_id"], min(wait, RECEIPT_WAIT_SECONDS))

    async def health(self, request: Request) -> Response:
        about = {"hub": ADDITIONS, "release": __version__, "idempotency_keys": True}
        try:
            async with asyncio.timeout(2):
                crowded = await self._hub.sweeper.is_crowded()
        except (EnvoyError, TimeoutError) as error:
            cause = str(error) or "envoy: the message bus did not answer"
            return JSONResponse({"status": "unhealthy", "error": cause, **about}, 503)
        try:
            self._hub.store.mail.check_room(0)
        except Refusal:
            crowded = True
        stuck = [stream.name for stream in self._hub.store.streams if stream.stuck]
        if crowded or stuck:
            cause = f"{stuck[0]} takes no writes" if stuck else "room is running out"
            return JSONResponse({"status": "degraded", "error": cause, **about})
        return JSONResponse({"status": "healthy", **about})

    def _guard(self, run: Endpoint) -> Callable[[Request], Awaitable[Response]]:
        async def guarded(request: Request) -> Response:
            started = time.perf_counter()
            try:
                caller = self._hub.access.require(request)
                body = await _read_json(request) if request.method == "POST" else {}
                answer = await run(request, body | request.path_params, caller)
                response = answer if isinstance(answer, Response) else _json(answer)
            except EnvoyError as error:
                response = await _explain(request, error)
            self.metrics.observe(run.__name__, response.status_code, time.perf_counter() - started)
            return response

        return guarded


async def _read_json(request: Request) -> Json:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json":
        raise Refusal(415, "Content-Type must be application/json")
    body = jsontext.parse_object(jsontext.well_formed(await read_body(request, BODY_BYTES)))
    if body is None:
        raise Refusal(400, "invalid json")
    return body


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        response = _json({"error": str(error), **error.details}, error.status)
    elif isinstance(error, HTTPException):
        response = _json({"error": error.detail.lower()}, error.status_code)
    elif isinstance(error, EnvoyError):
        response = _json({"error": str(error)}, 503)
    else:
        response = _json({"error": "the hub failed; its log has the cause"}, 500)
    if response.status_code in (429, 503):
        response.headers["Retry-After"] = "1"
    return response


def _json(value: Any, status: int = 200) -> Response:
    data = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    return Response(data, status, media_type="application/json")
