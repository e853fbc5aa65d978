"""Server addresses: which are usable, and when two name the same server."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from envoy_channel.settings.outcomes import SettingsError
from envoy_channel.util.deferred import import_deferring

if TYPE_CHECKING:
    from urllib.parse import SplitResult

_DEFAULT_PORTS = {"http": 80, "https": 443}


def http_url(text: str, name: str) -> str:
    """`text` as a base that paths are appended to. A refusal never quotes it."""
    url = text.strip()
    try:
        parts = _split(url)
        usable = parts.scheme in _DEFAULT_PORTS and parts.port != 0
        usable = usable and bool((parts.hostname or "").encode("idna"))
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url or "\\" in url:
        raise SettingsError(f"{name} must be an http or https URL, as in https://host:9020")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise SettingsError(f"{name} must be a URL with no user, password, query or fragment")
    return url.rstrip("/")


def origin(url: str) -> str:
    """The scheme, host and port of a URL that `http_url` accepted."""
    parts = _split(url)
    host = parts.hostname or ""
    host = f"[{host}]" if ":" in host else host
    port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}"


def same_nats_servers(ones: Iterable[str], others: Iterable[str]) -> bool:
    return set(map(_nats_server, ones)) == set(map(_nats_server, others))


def _split(url: str) -> "SplitResult":
    import_deferring("urllib.parse", "ipaddress")  # Most hooks find no address to read.
    from urllib.parse import urlsplit

    return urlsplit(url)


def _nats_server(url: str) -> object:
    try:
        parts = _split(url)
        if not parts.scheme or not parts.hostname:
            return url
        return parts.scheme, parts.hostname, parts.port or 4222, parts.path.rstrip("/")
    except ValueError:
        return url
