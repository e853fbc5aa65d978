"""Runs exchanges on the standard library, for programs that start afresh on every call."""

from __future__ import annotations

import os
import threading
import time

from envoy_channel.protocol.http import Exchange, NoAnswer, Pause, Request, Response, T
from envoy_channel.util import sandbox
from envoy_channel.util.deferred import import_deferring

import_deferring(
    "http.client",
    *("ssl", "array", "calendar", "datetime", "ipaddress", "random", "selectors", "struct"),
    *("email.base64mime", "email.header", "email.quoprimime", "quopri", "binascii"),
    *("email.encoders:encode_7or8bit", "email._encoded_words:decode_b"),
)

import http.client  # noqa: E402
import socket  # noqa: E402
from urllib.parse import SplitResult, urlsplit  # noqa: E402

# A server may close an idle connection just as a write goes out, leaving its outcome unknown.
_REUSE_SECONDS = 0.5
# Loading the system's certificates is slow, so threads that start together take turns at it.
_loading_trust = threading.Lock()


def run(exchange: Exchange[T]) -> T:
    with Connections() as connections:
        return connections.run(exchange)


class Connections:
    """Lets requests that follow each other share a connection. Several threads may use it."""

    def __init__(self) -> None:
        self._idle: dict[tuple[str, str], tuple[http.client.HTTPConnection, float]] = {}

    def run(self, exchange: Exchange[T]) -> T:
        try:
            step = next(exchange)
            while True:
                if isinstance(step, Pause):
                    time.sleep(step.seconds)
                    step = next(exchange)
                    continue
                try:
                    response = self._attempt(step)
                except NoAnswer as error:
                    step = exchange.throw(error)
                else:
                    step = exchange.send(response)
        except StopIteration as finished:
            result: T = finished.value
            return result

    def __enter__(self) -> Connections:
        return self

    def __exit__(self, *_: object) -> None:
        while self._idle:
            self._idle.popitem()[1][0].close()

    def _attempt(self, request: Request) -> Response:
        try:
            url = urlsplit(request.url)
            connection = self._connection(url)
        except (ValueError, http.client.InvalidURL) as error:
            raise NoAnswer(f"not a usable URL: {error}", may_have_arrived=False) from error
        response = _Attempt(connection, url, request).finish()
        if self._idle.setdefault(url[:2], (connection, time.monotonic()))[0] is not connection:
            connection.close()
        return response

    def _connection(self, url: SplitResult) -> http.client.HTTPConnection:
        idle, since = self._idle.pop(url[:2], (None, 0.0))
        if idle:
            if time.monotonic() - since < _REUSE_SECONDS:
                return idle
            idle.close()
        # The port is always given, or the end of an IPv6 address would be taken for one.
        if url.scheme == "https":
            return _secure_connection(url.hostname or "", url.port or 443)
        return http.client.HTTPConnection(url.hostname or "", url.port or 80)


class _Attempt:
    """One request, on a thread of its own.

    A socket's timeout starts again with every byte and does not cover looking up the name. Waiting
    for a thread puts one limit on all of it.
    """

    def __init__(
        self, connection: http.client.HTTPConnection, url: SplitResult, request: Request
    ) -> None:
        self._connection = connection
        self._target = f"{url.path}?{url.query}" if url.query else url.path
        self._request = request
        self._outcome: Response | Exception | None = None
        self._socket: socket.socket | None = None
        # Whoever takes this first decides whether the request is sent or given up unsent.
        self._decision = threading.Lock()

    def finish(self) -> Response:
        worker = threading.Thread(target=self._work, daemon=True)
        worker.start()
        worker.join(self._request.timeout)
        outcome = self._outcome
        if isinstance(outcome, Response):
            return outcome
        sent = not self._decision.acquire(blocking=False)
        if outcome is None:
            self._interrupt()
        if outcome is None or isinstance(outcome, TimeoutError):
            raise NoAnswer(f"timed out after {self._request.timeout:.3g} s", may_have_arrived=sent)
        # The text of a ValueError about a header quotes it, and it may hold a token.
        reason = "" if type(outcome) is ValueError else str(outcome)
        if not sent and isinstance(outcome, OSError) and (why := sandbox.cut_off(os.environ)):
            reason = f"{reason}: {why}"
        raise NoAnswer(reason or type(outcome).__name__, may_have_arrived=sent) from outcome

    def _work(self) -> None:
        connection, request = self._connection, self._request
        try:
            if connection.sock is None:
                connection.timeout = request.timeout
                connection.connect()
            self._socket = connection.sock
            connection.sock.settimeout(request.timeout)
            if not self._decision.acquire(blocking=False):
                raise TimeoutError
            connection.request(request.method, self._target, request.body, request.headers)
            with connection.getresponse() as answer:
                headers = {name.lower(): value for name, value in answer.getheaders()}
                self._outcome = Response(answer.status, headers, answer.read())
        except Exception as error:
            self._outcome = error
            connection.close()

    def _interrupt(self) -> None:
        try:
            if self._socket:
                self._socket.shutdown(socket.SHUT_RDWR)
        except OSError:
            pass


def _secure_connection(host: str, port: int) -> http.client.HTTPSConnection:
    from envoy_channel.net import pins

    with _loading_trust:
        context = pins.trust(host, port)
    if not (os.environ.get("https_proxy") or os.environ.get("HTTPS_PROXY")):
        return http.client.HTTPSConnection(host, port, context=context)
    from envoy_channel.net.tunnel import connection

    return connection(host, port, context)
