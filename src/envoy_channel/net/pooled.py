"""Runs exchanges on httpx, for processes that live long enough to reuse connections."""

# ruff: noqa: E402
import functools
import ssl

from envoy_channel.util.deferred import import_without

import_without("httpx", "httpx._main")  # Its command line, with Click and Rich: 30 ms and 5 MB.

import anyio
import httpx

from envoy_channel.net import pins, tunnel
from envoy_channel.protocol.http import Exchange, NoAnswer, Pause, Request, Response, T

_parsed = functools.lru_cache(maxsize=16)(httpx.URL)  # A few routes take nearly all requests.


class Http:
    """httpx is not left to read the proxy variables, as it would show a proxy a loopback token."""

    def __init__(self) -> None:
        self._transports: dict[
            tuple[ssl.SSLContext | None, str | None], httpx.AsyncHTTPTransport
        ] = {}

    async def run(self, exchange: Exchange[T]) -> T:
        try:
            step = next(exchange)
            while True:
                if isinstance(step, Pause):
                    await anyio.sleep(step.seconds)
                    step = next(exchange)
                    continue
                try:
                    response = await self._attempt(step)
                except NoAnswer as error:
                    step = exchange.throw(error)
                else:
                    step = exchange.send(response)
        except StopIteration as finished:
            result: T = finished.value
            return result

    async def aclose(self) -> None:
        while self._transports:
            await self._transports.popitem()[1].aclose()

    async def _attempt(self, request: Request) -> Response:
        try:
            outgoing = httpx.Request(
                request.method, _parsed(request.url), headers=request.headers, content=request.body
            )
            with anyio.fail_after(request.timeout):
                transport = self._transport(outgoing.url)
                answer = await transport.handle_async_request(outgoing)
                return Response(answer.status_code, answer.headers, await answer.aread())
        except TimeoutError as error:
            reason = f"timed out after {request.timeout:g} s"
            raise NoAnswer(reason, may_have_arrived=True) from error
        except (httpx.ConnectError, httpx.InvalidURL, httpx.ProxyError) as error:
            raise NoAnswer(str(error) or "could not connect", may_have_arrived=False) from error
        except (httpx.RequestError, OSError) as error:
            raise NoAnswer(str(error) or type(error).__name__, may_have_arrived=True) from error

    def _transport(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        secure = url.scheme == "https"
        trust = pins.trust(url.host, url.port or 443) if secure else None
        proxy = _proxy(url) if secure else None
        if (trust, proxy) not in self._transports:
            # Loading the system's certificates costs 25 ms and some megabytes, so plain HTTP
            # gets a context that trusts nobody.
            verify = trust or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._transports[trust, proxy] = httpx.AsyncHTTPTransport(verify=verify, proxy=proxy)
        return self._transports[trust, proxy]


def _proxy(url: httpx.URL) -> str | None:
    try:
        proxy = tunnel.proxy_for(url.host, url.port or 443)
    except ValueError as error:
        raise NoAnswer(str(error), may_have_arrived=False) from None
    return proxy.geturl() if proxy else None
