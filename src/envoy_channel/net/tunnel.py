"""HTTPS through the proxy that `HTTPS_PROXY` names, which may be the only way out.

Plain HTTP never goes to a proxy, as it would see the token. In a tunnel it sees only the host.
"""

import base64
import contextlib
import re
import ssl
import urllib.request
from http.client import HTTPSConnection
from urllib.parse import SplitResult, unquote, urlsplit

_LOOPBACK = r"localhost|127(\.\d+){3}|::1"


def proxy_for(host: str, port: int) -> SplitResult | None:
    """Raises ValueError, without quoting the proxy's address, which may hold a password."""
    named = urllib.request.getproxies_environment().get("https")
    if not named or re.fullmatch(_LOOPBACK, host) or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    with contextlib.suppress(ValueError):
        proxy = urlsplit(named if "://" in named else f"http://{named}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    raise ValueError("HTTPS_PROXY must be of the form http://host:port")


def connection(host: str, port: int, context: ssl.SSLContext) -> HTTPSConnection:
    if not (proxy := proxy_for(host, port)):
        return HTTPSConnection(host, port, context=context)
    tunnel = HTTPSConnection(proxy.hostname or "", proxy.port or 80, context=context)
    headers = {}
    if proxy.username:
        login = unquote(f"{proxy.username}:{proxy.password or ''}")
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    tunnel.set_tunnel(host, port, headers)
    return tunnel
