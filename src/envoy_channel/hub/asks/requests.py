"""Carrying out one request: its credential, its idempotency key and its transaction."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from envoy_channel.hub.asks.call import ApiCall, Endpoint, Roster
from envoy_channel.hub.asks.inputs import parse_body
from envoy_channel.hub.asks.records import Event, stamp
from envoy_channel.hub.asks.tables import Tables
from envoy_channel.hub.services import Principal
from envoy_channel.util import jsontext
from envoy_channel.util.errors import Refusal

KEY = r"[A-Za-z0-9._:-]{1,128}"
_KEY_LIFE = timedelta(hours=24)


class ApiRequest(NamedTuple):
    principal: Principal
    endpoint: Endpoint
    arguments: Mapping[str, str]
    """The parameters of the endpoint's path."""
    query: Sequence[tuple[str, str]] = ()
    body: bytes = b""
    keys: Sequence[str] = ()
    """Each `Idempotency-Key` header."""


class ApiReply(NamedTuple):
    status: int
    body: bytes
    events: Sequence[Event] = ()
    replayed: bool = False


def refused(refusal: Refusal) -> ApiReply:
    """Dispatch's clients expect a code, which the rest of the hub does not give."""
    codes = {400: "INVALID_JSON", 401: "UNAUTHORIZED", 413: "CAP_EXCEEDED", 429: "RATE_LIMITED"}
    code = codes.get(refusal.status, "INTERNAL")
    body = {"error": str(refusal), "code": code, **refusal.details}
    return ApiReply(refusal.status, jsontext.encode(body))


def carry_out(tables: Tables, request: ApiRequest, moment: datetime, roster: Roster) -> ApiReply:
    """The write, its events and the stored reply commit together.

    So a repeat finds all of them or none, and there is no such state as "still running" or
    "written, but the reply is lost".
    """
    method = request.endpoint.method
    with tables.transaction():
        if not request.keys or method not in ("POST", "PATCH"):
            return _handle(tables, request, moment, roster)
        key = _stored_key(request)
        line = repr((method, request.endpoint.path.format_map(request.arguments), request.query))
        fingerprint = hashlib.sha256(line.encode() + request.body).digest()
        tables.run("DELETE FROM requests WHERE at < ?", stamp(moment - _KEY_LIFE))
        known = tables.run("SELECT fingerprint, status, body FROM requests WHERE key = ?", key)
        for first, status, body in known.fetchall():
            if first != fingerprint:
                text = "that Idempotency-Key was used for another request"
                raise Refusal(422, text, code="KEY_REUSED")
            return ApiReply(status, body, replayed=True)
        reply = _handle(tables, request, moment, roster)
        tables.run(
            "INSERT INTO requests VALUES (?, ?, ?, ?, ?)",
            *(key, fingerprint, reply.status, reply.body, stamp(moment)),
        )
        return reply


def _stored_key(request: ApiRequest) -> str:
    """Nobody can read or use up the key of another member's request, nor a session a person's."""
    if len(request.keys) > 1 or not re.fullmatch(KEY, request.keys[0]):
        raise Refusal(400, f"send one Idempotency-Key that matches {KEY}", code="KEY_INVALID")
    kind = "person" if request.principal.kind == "person" else "session"
    return " ".join(filter(None, (kind, request.principal.member, request.keys[0])))


def _handle(tables: Tables, request: ApiRequest, moment: datetime, roster: Roster) -> ApiReply:
    try:
        if request.endpoint.person_only and request.principal.kind != "person":
            text = "only a person can do this; a session's token cannot"
            raise Refusal(403, text, code="HUMAN_ONLY")
        body = parse_body(request.body)
        call = ApiCall(tables, request.principal, moment, roster, request.query, body)
        with tables.transaction():
            result = request.endpoint.handler(call, **request.arguments)
            call.refuse_unread_body()
    except Refusal as refusal:
        return refused(refusal)
    return ApiReply(call.status, jsontext.encode(result), call.events)
