"""A hub in the foreground, on a NATS server or cluster that someone else runs."""

import logging
import os
import socket
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import uvloop

from envoy_channel.hub import keys
from envoy_channel.hub.app import Hub
from envoy_channel.hub.auth import Access, is_loopback
from envoy_channel.hub.http.server import serving, stop_on_signals
from envoy_channel.hub.services import Site
from envoy_channel.hub.store.bus import HubBus
from envoy_channel.settings.addresses import http_url
from envoy_channel.settings.credentials import checked
from envoy_channel.settings.location import read_small_file
from envoy_channel.util import files, locks
from envoy_channel.util.errors import EnvoyError

SHORTEST_TOKEN = 16

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ServeOptions:
    """Those of `claude-envoy hub serve`."""

    listen: str
    nats: str
    url: str | None
    token_file: str | None
    person_token_file: str | None
    nats_seed_file: str | None
    nats_ca: str | None
    tls_cert: str | None
    tls_key: str | None
    no_tls: bool
    replicas: int | None
    asks: str | None


def serve(options: ServeOptions, env: Mapping[str, str]) -> None:
    """Runs until SIGINT or SIGTERM. Every option is checked before anything listens."""
    host, port = _address(options.listen)
    access = Access(
        _secrets(options.token_file, "--token-file", env, "ENVOY_API_TOKEN"),
        _secrets(options.person_token_file, "--person-token-file", env, "ENVOY_PERSON_TOKEN"),
    )
    _check_access(access, host, options)
    tls = _tls(options)
    bus = HubBus(_nats_urls(options.nats), **_nats_credentials(options, env))
    data_dir = options.asks or ""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise EnvoyError(f"cannot listen on {options.listen}: {error.strerror}") from error
    shown = f"[{host}]" if ":" in host else host
    own_url = f"{'https' if tls else 'http'}://{shown}:{listener.getsockname()[1]}"
    url = http_url(options.url, "--url") if options.url else own_url
    site = Site(url=url, data_dir=data_dir, local=False, serves_asks=bool(options.asks), env=env)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")

    async def run() -> None:
        async with serving(Hub(site, access, bus, options.replicas), listener, **tls):
            stop = stop_on_signals()
            log.info("listening on %s", own_url)
            await stop.wait()

    with _only_user(options.asks):
        uvloop.run(run())


def _address(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        if parts.port is not None and not parts.path:
            return parts.hostname or "0.0.0.0", parts.port
    except ValueError:
        pass
    raise EnvoyError(f"--listen takes a host and a port, such as 127.0.0.1:9020, not {text!r}")


def _check_access(access: Access, host: str, options: ServeOptions) -> None:
    tokens = [*access.session_tokens, *access.person_tokens]
    if any(len(token) < SHORTEST_TOKEN for token in tokens):
        raise EnvoyError(
            f"a token needs at least {SHORTEST_TOKEN} characters; `hub keys` makes good ones"
        )
    if set(access.session_tokens) & set(access.person_tokens):
        raise EnvoyError("a person's token must differ from the sessions', which agents hold")
    if is_loopback(host):
        return
    if not access.session_tokens:
        raise EnvoyError(
            f"refusing to listen on {host}, beyond loopback, without a credential: "
            "give --token-file or ENVOY_API_TOKEN"
        )
    if not options.tls_cert and not options.no_tls:
        raise EnvoyError(
            f"on {host} tokens and messages would travel in the clear: give --tls-cert and "
            "--tls-key, or --no-tls if a proxy or a private network encrypts them"
        )


def _secrets(path: str | None, option: str, env: Mapping[str, str], name: str) -> Sequence[str]:
    """The lines of a file, else the value of a variable."""
    if not path:
        return [checked(env[name].strip(), name)] if env.get(name) else []
    try:
        lines = read_small_file(path).decode("utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise EnvoyError(f"cannot read {option} {path}: {error.strerror}") from error
    written = [line.strip() for line in lines if line.strip()] or [""]
    return [checked(line, f"{option} {path}") for line in written]


def _tls(options: ServeOptions) -> dict[str, Any]:
    if not options.tls_cert:
        if options.tls_key:
            raise EnvoyError("--tls-key needs --tls-cert")
        return {}
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(options.tls_cert, options.tls_key, password="")
    except OSError as error:
        raise EnvoyError(
            f"cannot use the certificate {options.tls_cert} with its key, which must be PEM "
            f"files with no password: {error.strerror}"
        ) from error
    return {"ssl_certfile": options.tls_cert, "ssl_keyfile": options.tls_key}


def _nats_urls(text: str) -> list[str]:
    urls = text.replace(",", " ").split()
    try:
        parts = [urlsplit(url) for url in urls]
        if parts and all(p.scheme in ("nats", "tls") and p.hostname and p.port != 0 for p in parts):
            return urls
    except ValueError:
        pass
    raise EnvoyError("--nats takes nats:// or tls:// addresses with commas between them")


def _nats_credentials(options: ServeOptions, env: Mapping[str, str]) -> dict[str, Any]:
    credentials: dict[str, Any] = {}
    if seeds := _secrets(options.nats_seed_file, "--nats-seed-file", env, "NATS_NKEY_SEED"):
        if not keys.is_seed(seeds[0]):
            raise EnvoyError("the NATS seed is not a user's nkey seed, which starts with SU")
        credentials["nkeys_seed_str"] = seeds[0]
    if options.nats_ca:
        try:
            credentials["tls"] = ssl.create_default_context(cafile=options.nats_ca)
        except OSError as error:
            raise EnvoyError(f"cannot use --nats-ca {options.nats_ca}: {error.strerror}") from error
    return credentials


@contextmanager
def _only_user(folder: str | None) -> Iterator[None]:
    """Two hubs on one database of asks would each publish its events."""
    with ExitStack() as stack:
        if folder:
            try:
                path = os.path.join(folder, "serve.lock")
                lock = stack.enter_context(open(path, "ab", opener=files.open_private))
            except OSError as error:
                raise EnvoyError(f"cannot use --asks {folder}: {error.strerror}") from error
            if not locks.try_lock(lock):
                raise EnvoyError(f"another hub keeps its asks in {folder}")
        yield
