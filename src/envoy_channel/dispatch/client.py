"""Dispatch's HTTP API as exchanges. Legion's Dispatch and our hub both serve it.

A write carries one idempotency key and the same bytes on every attempt, and is repeated only to
a server known to honour such keys. So it is never made twice.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote, urlencode

from envoy_channel.dispatch import retries
from envoy_channel.dispatch.failures import DispatchError, parsed, refusal
from envoy_channel.protocol.http import Exchange, Json, NoAnswer, Pause, Request, Response
from envoy_channel.util import jsontext

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

CALL_SECONDS = 60.0
MAX_JSON_BYTES = 1 << 20

_PROBE_SECONDS = 5.0
_ROLLOUT_PAUSES = (1.0, 2.0, 4.0)
_UNKNOWN = "The outcome is unknown: the write may have been made. Read it back before repeating it."
_MADE = "Dispatch made the write, but its answer was lost. Read it back; do not repeat it."


class Dispatch:
    """A client for one job: `seconds` limits all its requests together, counted from now.

    A path is a sequence of segments below `/api/v1`. A `patient` client waits some seconds for a
    route that the server lacks, as a release may be rolling out.
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        seconds: float = CALL_SECONDS,
        patient: bool = True,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.url = url
        self._token = token
        self._patient = patient
        self._clock = clock
        self._seconds = seconds
        self._deadline = clock() + seconds
        self._honours_keys = False

    def get(self, *path: str, patient: bool = True, **query: object) -> Exchange[Any]:
        """The JSON at `path`. A query value of None is left out, and a list repeats its key."""
        request = self._request("GET", path, query)
        return self._json(request, (yield from self._send(request, patient)))

    def download(self, *path: str) -> Exchange[Response]:
        return self._send(self._request("GET", path, {}, {"Accept": "*/*"}), True)

    def write(
        self, method: str, path: Sequence[str], body: Json | None, **query: object
    ) -> Exchange[Any]:
        """The JSON that answers a write; None when there is no body."""
        return (yield from self.write_with_status(method, path, body, query))[1]

    def write_with_status(
        self,
        method: str,
        path: Sequence[str],
        body: Json | None,
        query: Mapping[str, object] | None = None,
        *,
        patient: bool = True,
    ) -> Exchange[tuple[int, Any]]:
        data = None if body is None else encoded(body)
        headers = {} if body is None else {"Content-Type": "application/json"}
        request = self._request(method, path, query or {}, headers, data)
        response = yield from self._send(request, patient)
        return response.status, self._json(request, response)

    def upload(self, path: Sequence[str], content_type: str, data: bytes) -> Exchange[Any]:
        request = self._request("POST", path, {}, {"Content-Type": content_type}, data)
        return self._json(request, (yield from self._send(request, True)))

    def open_asks(self, session_id: str) -> Exchange[records.OpenAsks]:
        """What the session asked that is still open."""
        listing: records.OpenAsks = yield from self.get("asks", "open", author_session=session_id)
        _require_list(listing, "asks")
        return listing

    def answers(
        self, session_id: str, *, max_chars: int | None = None
    ) -> Exchange[records.AnswersListing]:
        """What people wrote to the session lately: `items`, newest first, and their `total`."""
        path = "agents", session_id, "answers"
        listing: records.AnswersListing = yield from self.get(*path, max_chars=max_chars)
        _require_list(listing, "items", counted_in="total")
        return listing

    def _request(
        self,
        method: str,
        path: Sequence[str],
        query: Mapping[str, object],
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
    ) -> Request:
        segments = (quote(segment, safe="", errors="replace") for segment in path)
        url = "/".join((self.url, "api/v1", *segments))
        if given := {name: value for name, value in query.items() if value is not None}:
            url += "?" + urlencode(given, doseq=True, errors="replace")
        sent = {"Accept": "application/json", "Authorization": f"Bearer {self._token}"}
        if method in ("POST", "PATCH"):
            sent["Idempotency-Key"] = _new_key()
        return Request(method, url, {**sent, **(headers or {})}, data, self._seconds)

    def _json(self, request: Request, response: Response) -> Any:
        if not response.body and request.method in ("PUT", "DELETE"):
            return None
        body = parsed(response)
        if body is response:
            failure = refusal(request, response, self._token)
            raise failure if request.method == "GET" else _uncertain(failure, _UNKNOWN)
        if isinstance(body, dict) and body.get("code") == "ANSWER_NOT_KEPT":
            raise _uncertain(DispatchError("ANSWER_NOT_KEPT", status=response.status), _MADE)
        return body

    def _send(self, request: Request, patient: bool) -> Exchange[Response]:
        pauses = list(_ROLLOUT_PAUSES) if patient and self._patient else []
        while True:
            try:
                return (yield from self._deliver(request))
            except DispatchError as failure:
                if failure.uncertain or not (failure.no_route and pauses):
                    raise
                pause = pauses.pop(0) * (0.75 + os.urandom(1)[0] / 510)
                if pause >= self._time_left():
                    raise
            yield Pause(pause)

    def _deliver(self, request: Request) -> Exchange[Response]:
        """A 2xx answer to `request`, which is repeated if it has a key and that is safe."""
        key = request.headers.get("Idempotency-Key")
        cut = key is not None and len(request.body or b"") < retries.LARGE_BODY
        limit = retries.ATTEMPT_SECONDS if cut else self._seconds
        started = self._clock()
        attempts = 0
        polling = False  # An earlier attempt may still be running on the server.
        unsettled = False  # An earlier attempt may have made the write.
        while True:
            attempts += 1
            began = self._clock()
            headers: Mapping[str, str] = {}
            try:
                response: Response = yield from self._attempt(request, limit)
            except NoAnswer as error:
                failure = DispatchError(f"Dispatch at {self.url} did not answer: {error}")
                unsettled = unsettled or error.may_have_arrived
                polling = polling or (cut and self._clock() - began >= limit)
            else:
                headers = response.headers
                echoed = key is not None and headers.get("idempotency-key") == key
                if 200 <= response.status < 300:
                    self._honours_keys = self._honours_keys or echoed
                    return response
                failure = refusal(request, response, self._token)
                if key and (echoed or failure.code):
                    self._honours_keys = echoed
                unsettled = _unsettled(failure, before=unsettled, echoed=echoed)
                polling = polling or (cut and failure.code == "KEY_IN_FLIGHT")
            if failure.code == "KEY_COMMITTED":
                raise _uncertain(failure, _MADE)
            pause = None
            if key and retries.worth_repeating(failure) and (yield from self._keys_honoured()):
                wanted = retries.retry_after(headers.get("retry-after", "0"), time.time())
                elapsed = self._clock() - started
                pause = retries.next_pause(attempts, elapsed, wanted, polling=polling)
            if pause is None or pause >= self._time_left():
                unknown = unsettled and request.method != "GET"
                raise _uncertain(failure, _UNKNOWN) if unknown else failure
            yield Pause(pause)

    def _attempt(self, request: Request, limit: float) -> Exchange[Response]:
        if (left := self._time_left()) <= 0:
            reason = f"the {self._seconds:g} s for this call ran out"
            raise NoAnswer(reason, may_have_arrived=False)
        response: Response = yield request._replace(timeout=min(limit, left))
        return response

    def _keys_honoured(self) -> Exchange[bool]:
        if not self._honours_keys:
            probe = Request("GET", f"{self.url}/healthz", {}, None, _PROBE_SECONDS)
            try:
                health = parsed((yield from self._attempt(probe, _PROBE_SECONDS)))
            except NoAnswer:
                return False
            self._honours_keys = isinstance(health, dict) and health.get("idempotency_keys") is True
        return self._honours_keys

    def _time_left(self) -> float:
        return self._deadline - self._clock()


def actor(session_id: str, **origin: str | None) -> records.Actor:
    """Who a write is from. `origin` takes host, machine, cwd, tmux, pane and session_title."""
    session: records.Actor = {"kind": "session", "id": session_id}
    known = {name: value for name, value in origin.items() if value}
    if known:
        session["origin"] = cast("records.Origin", known)
    return session


def encoded(body: Json) -> bytes:
    data = jsontext.encode(body)
    if len(data) > MAX_JSON_BYTES:
        raise DispatchError(
            f"the request is {len(data)} bytes of JSON, and Dispatch takes {MAX_JSON_BYTES} at most"
        )
    return data


def _unsettled(failure: DispatchError, *, before: bool, echoed: bool) -> bool:
    """Whether, after this answer, the write may or may not have been made."""
    if failure.status >= 500 or failure.code == "KEY_IN_FLIGHT":
        return True
    # A verdict under our key would have been the stored answer, had an earlier attempt landed.
    return before and not (echoed and failure.status not in (401, 408, 429))


def _uncertain(failure: DispatchError, sentence: str) -> DispatchError:
    failure.uncertain = True
    return failure.adding(sentence)


def _require_list(body: object, rows: str, *, counted_in: str | None = None) -> None:
    if (
        isinstance(body, dict)
        and isinstance(body.get(rows), list)
        and (counted_in is None or isinstance(body.get(counted_in), int))
    ):
        return
    raise DispatchError(f"the answer is not a list of {rows}", status=200)


def _new_key() -> str:
    """A random UUID. The `uuid` module would add a tenth to a call's time."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"
