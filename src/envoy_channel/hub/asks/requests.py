"""Carrying out one request: its credential, its idempotency key and its transaction."""

import hashlib
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from envoy_channel.hub.asks.api import ENDPOINTS, unserved
from envoy_channel.hub.asks.call import ApiCall, Roster
from envoy_channel.hub.asks.fields import Fields, Query, parse_body, stamp
from envoy_channel.hub.asks.refusal import Refusal
from envoy_channel.hub.asks.store import Tables, encode
from envoy_channel.protocol.http import Json

KEY = r"[A-Za-z0-9._:-]{1,128}"
_KEY_LIFE = timedelta(hours=24)


class ApiRequest(NamedTuple):
    person: str | None
    """None for the token that sessions hold."""
    method: str
    path: str
    query: Sequence[tuple[str, str]] = ()
    body: bytes = b""
    keys: Sequence[str] = ()
    """Each `Idempotency-Key` header."""


class ApiReply(NamedTuple):
    status: int
    body: bytes
    events: Sequence[Json] = ()
    replayed: bool = False


def refused(refusal: Refusal) -> ApiReply:
    return ApiReply(refusal.status, encode(refusal.body).encode(errors="replace"))


def check_served(method: str, path: str) -> None:
    if not ENDPOINTS.match(method, path):
        raise unserved.refusal(method, path)


def carry_out(store: Tables, request: ApiRequest, moment: datetime, roster: Roster) -> ApiReply:
    """The write, its events and the stored reply commit together.

    So a repeat finds all of them or none, and there is no such state as "still running" or
    "written, but the reply is lost".
    """
    with store.transaction():
        if not request.keys or request.method not in ("POST", "PATCH"):
            return _handle(store, request, moment, roster)
        if len(request.keys) > 1 or not re.fullmatch(KEY, request.keys[0]):
            raise Refusal(400, "KEY_INVALID", f"send one Idempotency-Key that matches {KEY}")
        # A session must not be able to read, or use up, the key of a person's request.
        key = ("person " if request.person else "session ") + request.keys[0]
        line = repr((request.method, request.path, request.query)).encode()
        fingerprint = hashlib.sha256(line + request.body).digest()
        store.run("DELETE FROM requests WHERE at < ?", stamp(moment - _KEY_LIFE))
        known = store.run("SELECT fingerprint, status, body FROM requests WHERE key = ?", key)
        for first, status, body in known.fetchall():
            if first != fingerprint:
                raise Refusal(
                    422, "KEY_REUSED", "that Idempotency-Key was used for another request"
                )
            return ApiReply(status, body, replayed=True)
        reply = _handle(store, request, moment, roster)
        store.run(
            "INSERT INTO requests VALUES (?, ?, ?, ?, ?)",
            *(key, fingerprint, reply.status, reply.body, stamp(moment)),
        )
        return reply


def _handle(store: Tables, request: ApiRequest, moment: datetime, roster: Roster) -> ApiReply:
    try:
        if not (match := ENDPOINTS.match(request.method, request.path)):
            raise unserved.refusal(request.method, request.path)
        endpoint, arguments = match
        if endpoint.person_only and not request.person:
            raise Refusal(403, "HUMAN_ONLY", "only a person can do this; a session's token cannot")
        body = Fields(parse_body(request.body), endpoint.invalid)
        body.get("actor", dict)  # Any write may carry one, whether or not it is recorded.
        call = ApiCall(store, request.person, Query(request.query), body, moment, roster)
        with store.transaction():
            result = endpoint.handler(call, *arguments)
            body.refuse_unread()
    except Refusal as refusal:
        return refused(refusal)
    return ApiReply(call.status, encode(result).encode(errors="replace"), call.events)
