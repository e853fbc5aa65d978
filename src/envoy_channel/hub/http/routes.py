"""The hub's HTTP routes. Each checks its request, calls one part of the hub, and returns JSON."""

import math
import time
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from envoy_channel.hub.app import Hub
from envoy_channel.hub.directory.sessions import seen_by
from envoy_channel.hub.http.application import explain
from envoy_channel.hub.http.body import checked, json_response, read_record
from envoy_channel.hub.limits import WAIT_SECONDS
from envoy_channel.hub.mail.replay import Replay
from envoy_channel.hub.metrics import Metrics
from envoy_channel.hub.refusals import bad_field
from envoy_channel.hub.services import Principal
from envoy_channel.protocol import records
from envoy_channel.protocol.history import Entry, HistoryPage, HistoryRequest
from envoy_channel.util.errors import EnvoyError

Endpoint = Callable[[Request, Principal], Awaitable[object]]


class Api:
    """The routes under `/v1`, behind one check of the caller. It owns only their metrics."""

    def __init__(self, hub: Hub) -> None:
        self.metrics = Metrics(hub)
        self._hub = hub

    def routes(self) -> list[BaseRoute]:
        table: list[tuple[str, str, Endpoint]] = [
            ("POST", "/v1/messages/send", self.send),
            ("POST", "/v1/messages/publish", self.publish),
            ("POST", "/v1/sessions/{session_id:path}/report", self.report),
            ("POST", "/v1/interests/subscribe", self.register),
            ("POST", "/v1/interests/unsubscribe", self.unfollow),
            ("GET", "/v1/interests/{session_id:path}", self.interests),
            ("DELETE", "/v1/interests/{session_id:path}", self.drop_interests),
            ("GET", "/v1/sessions", self.sessions),
            ("DELETE", "/v1/sessions/{session_id:path}", self.deregister),
            ("GET", "/v1/registry/{session_id:path}", self.session),
            ("POST", "/v1/addresses/resolve", self.resolve),
            ("POST", "/v1/roles/set", self.claim_role),
            ("GET", "/v1/roles/{role}", self.role),
            ("POST", "/v1/replay", self.replay),
            ("GET", "/v1/pending", self.pending),
            ("GET", "/v1/receipts/{event_id:path}", self.receipt),
            ("GET", "/v1/messages/{event_id:path}/replies", self.replies),
            ("POST", "/v1/messages/{event_id:path}/cancel", self.cancel),
            ("POST", "/v1/person/read", self.mark_read),
            ("POST", "/v1/history", self.history),
            ("GET", "/v1/history/{event_id:path}", self.history_entry),
        ]
        guarded = [
            Route(path, _Guarded(run, self._hub, self.metrics), methods=[method])
            for method, path, run in table
        ]
        return [*guarded, Route("/healthz", self.health), Route("/metrics", self.metrics.serve)]

    # Mail.

    async def send(
        self, request: Request, principal: Principal
    ) -> records.Sent | records.SentToSeveral:
        message = await read_record(request, records.SendRequest)
        sent = await self._hub.send(principal, message)
        return {"sent": sent} if "to" in message or len(sent) > 1 else sent[0]

    async def publish(self, request: Request, principal: Principal) -> Response:
        message = await read_record(request, records.PublishRequest)
        published = await self._hub.submit.publish(principal, message)
        return json_response(published, 202 if "kept" in published else 200)

    async def receipt(self, request: Request, principal: Principal) -> records.Receipt:
        event_id = request.path_params["event_id"]
        return await self._hub.receipts.wait(principal, event_id, _wait(request))

    async def pending(self, request: Request, principal: Principal) -> list[records.PendingMail]:
        after = int(_number(request, "after", "a sequence"))
        return await self._hub.receipts.pending(principal, after)

    async def replies(self, request: Request, principal: Principal) -> records.Replies:
        event_id = request.path_params["event_id"]
        after = int(_number(request, "after", "a sequence, as in next_after"))
        return await self._hub.replies.wait(principal, event_id, after, _wait(request))

    async def cancel(self, request: Request, principal: Principal) -> records.Cancelled:
        origin = await read_record(request, records.Origin)
        return await self._hub.cancel(principal, request.path_params["event_id"], origin)

    async def report(self, request: Request, principal: Principal) -> records.ReportAnswer:
        report = await read_record(request, records.ReportRequest)
        return await self._hub.reports.from_session(principal, _session_id(request), report)

    async def mark_read(self, request: Request, principal: Principal) -> object:
        read = await read_record(request, records.ReadRequest)
        await self._hub.mark_read(principal, read["event_ids"])
        return {}

    async def replay(self, request: Request, principal: Principal) -> records.Replayed:
        asked = await read_record(request, records.ReplayRequest)
        return await Replay(self._hub.store, self._hub.registry, asked).answer(principal)

    async def history(self, request: Request, principal: Principal) -> HistoryPage:
        return await self._hub.history.page(principal, await read_record(request, HistoryRequest))

    async def history_entry(self, request: Request, principal: Principal) -> Entry:
        return await self._hub.history.entry(principal, request.path_params["event_id"])

    # The directory.

    async def register(self, request: Request, principal: Principal) -> records.Registered:
        registration = await read_record(request, records.RegisterRequest)
        answer = await self._hub.directory.register(principal, registration)
        await self._hub.forwards.hand_over_kept(answer["session_id"])
        return answer

    async def unfollow(self, request: Request, principal: Principal) -> object:
        asked = await read_record(request, records.UnsubscribeRequest)
        topics = asked.get("topics", [])
        if topics:
            await self._hub.directory.unfollow(principal, asked["session_id"], topics)
        else:
            await self._hub.directory.drop_interests(principal, asked["session_id"])
        return {"removed": topics}

    async def interests(
        self, request: Request, principal: Principal
    ) -> records.Interests | list[records.Interests]:
        if not request.path_params["session_id"]:
            return await self._hub.directory.all_interests(principal)
        return await self._hub.directory.interests_of(principal, _session_id(request))

    async def drop_interests(self, request: Request, principal: Principal) -> Response:
        await self._hub.directory.drop_interests(principal, _session_id(request))
        return Response(status_code=204)

    async def deregister(self, request: Request, principal: Principal) -> object:
        instance = request.query_params.get("client_instance_id", "")
        deleted = await self._hub.directory.deregister(principal, _session_id(request), instance)
        if not instance:
            return Response()
        if deleted:
            return {"deleted": True}
        return {"deleted": False, "reason": "another process has registered this session"}

    async def sessions(self, request: Request, principal: Principal) -> list[records.SessionRow]:
        query = request.query_params
        rows = await self._hub.directory.rows(
            stopped="stopped" in query.get("include", "").split(","),
            directory=query.get("dir", ""),
            title=query.get("title", ""),
        )
        return [seen_by(principal, row) for row in rows]

    async def session(self, request: Request, principal: Principal) -> records.SessionRow:
        return seen_by(principal, await self._hub.directory.running_row(_session_id(request)))

    async def resolve(self, request: Request, principal: Principal) -> records.Resolved:
        asked = await read_record(request, records.ResolveRequest)
        return await self._hub.resolve(principal, asked["address"], asked)

    async def claim_role(self, request: Request, principal: Principal) -> records.Interests:
        claim = await read_record(request, records.RoleRequest)
        holder = await self._hub.roles.claim(principal, claim)
        await self._hub.forwards.hand_over_kept(holder.id)
        return self._hub.directory.interests(holder)

    async def role(self, request: Request, principal: Principal) -> records.RoleHolder:
        role = checked(request.path_params, records.RolePath)["role"]
        holder = await self._hub.roles.holder(role)
        answer: records.RoleHolder = {
            "role": role,
            "holder": holder.id,
            "last_seen": holder.last_seen,
            "title": holder.title,
            "dir": holder.dir,
            "machine_id": holder.machine_id,
            "host": holder.host,
            "capabilities": holder.capabilities,
        }
        if holder.member:
            answer["member"] = holder.member
        return answer

    async def health(self, request: Request) -> Response:
        health = await self._hub.health()
        return json_response(health, 503 if health["status"] == "unhealthy" else 200)


class _Guarded:
    """An endpoint as an ASGI application, behind the check of its caller, and timed."""

    def __init__(self, run: Endpoint, hub: Hub, metrics: Metrics) -> None:
        self._run = run
        self._hub = hub
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        request = Request(scope, receive)
        try:
            answer = await self._run(request, self._hub.caller(request))
            response = answer if isinstance(answer, Response) else json_response(answer)
        except EnvoyError as error:
            response = explain(error)
        seconds = time.perf_counter() - started
        self._metrics.observe(self._run.__name__, response.status_code, seconds)
        await response(scope, receive, send)


def _session_id(request: Request) -> str:
    return checked(request.path_params, records.SessionPath)["session_id"]


def _wait(request: Request) -> float:
    return min(_number(request, "wait", f"a number of seconds up to {WAIT_SECONDS}"), WAIT_SECONDS)


def _number(request: Request, name: str, meaning: str) -> float:
    try:
        number = float(request.query_params.get(name) or 0)
    except ValueError:
        number = math.nan
    if not number >= 0:
        raise bad_field(name, f"must be {meaning}")
    return min(number, 2**53)
