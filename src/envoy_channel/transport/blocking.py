"""Runs exchanges on the standard library, for programs that start afresh on every call."""

import http.client
import time
from urllib.parse import urlsplit

from envoy_channel.protocol.http import Exchange, NoAnswer, Pause, Request, Response, T


def run(exchange: Exchange[T]) -> T:
    try:
        step = next(exchange)
        while True:
            if isinstance(step, Pause):
                time.sleep(step.seconds)
                step = next(exchange)
                continue
            try:
                response = _attempt(step)
            except NoAnswer as error:
                step = exchange.throw(error)
            else:
                step = exchange.send(response)
    except StopIteration as finished:
        result: T = finished.value
        return result


def _attempt(request: Request) -> Response:
    url = urlsplit(request.url)
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    connection = kind(url.hostname or "", url.port, timeout=request.timeout)
    connected = False
    try:
        connection.connect()
        connected = True
        target = f"{url.path}?{url.query}" if url.query else url.path
        connection.request(request.method, target, request.body, dict(request.headers))
        answer = connection.getresponse()
        headers = {name.lower(): value for name, value in answer.getheaders()}
        return Response(answer.status, headers, answer.read())
    except (OSError, http.client.HTTPException) as error:
        raise NoAnswer(str(error) or type(error).__name__, may_have_arrived=connected) from error
    finally:
        connection.close()
