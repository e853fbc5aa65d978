"""Runs a team's hub in the foreground: on a broker of its own, or on a cluster that you run."""

import contextlib
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import uvloop
from starlette.routing import WebSocketRoute

from envoy_channel.environment import broker_program
from envoy_channel.hub import keys
from envoy_channel.hub.app import Hub
from envoy_channel.hub.auth import is_loopback
from envoy_channel.hub.http.server import serving, stop_on_signals
from envoy_channel.hub.local import watch
from envoy_channel.hub.local.disk import LocalDisk
from envoy_channel.hub.services import Site
from envoy_channel.hub.store.bus import HubBus
from envoy_channel.hub.team import certificate, joining
from envoy_channel.hub.team.admin import Admin
from envoy_channel.hub.team.gate import Gate
from envoy_channel.hub.team.guard import TeamAccess
from envoy_channel.hub.team.own_broker import OwnBroker
from envoy_channel.protocol import team
from envoy_channel.settings import credentials
from envoy_channel.settings.addresses import http_url
from envoy_channel.settings.outcomes import GATE_PATH
from envoy_channel.util import files, locks
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import background

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class WebOptions:
    """Where the hub listens, and how members reach it."""

    listen: str | None
    url: str | None
    tls_cert: str | None
    tls_key: str | None
    no_tls: bool


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """The NATS servers of `hub serve`, and where it keeps asks."""

    nats: str
    nats_seed_file: str | None
    nats_ca: str | None
    replicas: int | None
    asks: str | None


class _Port(NamedTuple):
    listener: socket.socket
    url: str
    """As members write it."""
    tls: dict[str, Any]
    """For uvicorn."""
    pin: str


def start(web: WebOptions, env: Mapping[str, str], on_ready: Callable[[str], None]) -> None:
    """`team start`. It runs until SIGINT or SIGTERM, and keeps everything in one folder."""
    url = http_url(web.url or "", "--url")
    address = urlsplit(url)
    if address.scheme == "http" and not web.no_tls:
        raise EnvoyError("--url must start with https://, unless you give --no-tls")
    if web.no_tls and address.scheme == "https" and not web.listen:
        raise EnvoyError("with --no-tls, give --listen: the address that your proxy forwards to")
    folder = team.server_folder(env)
    cert = web.tls_cert
    with _only_user(folder):
        if not (cert or web.no_tls):
            cert = os.path.join(folder, certificate.FILE)
            certificate.provide(cert)
        port_number = address.port or (443 if address.scheme == "https" else 80)
        here = "127.0.0.1" if is_loopback(address.hostname or "") else "0.0.0.0"
        port = _open_port(web.listen or f"{here}:{port_number}", url, cert, web)
        broker = OwnBroker(env, folder, broker_program.ensure(env, log.info))
        site = Site(url=url, data_dir=folder, local=False, serves_asks=True, env=env)
        access = TeamAccess(site, behind_proxy=web.no_tls)

        async def run() -> None:
            bus = HubBus([broker.url], nkeys_seed_str=broker.hub_seed)
            hub = Hub(site, access, bus, disk=LocalDisk(folder))
            stop = stop_on_signals()
            async with (
                broker.running(),
                _serving(hub, access, port, broker.hub_seed, None),
                background() as tasks,
            ):
                tasks.start_soon(watch.end_hung_broker, hub)
                on_ready(url)
                await stop.wait()

        uvloop.run(run())


def serve(web: WebOptions, cluster: ClusterOptions, env: Mapping[str, str]) -> None:
    """`hub serve`. It runs until SIGINT or SIGTERM."""
    urls = _nats_urls(cluster.nats)
    seed = _hub_seed(cluster.nats_seed_file, env)
    authority = _nats_authority(cluster.nats_ca)
    url = web.url and http_url(web.url, "--url")
    port = _open_port(web.listen or "", url, web.tls_cert, web)
    folder = cluster.asks or ""
    site = Site(url=port.url, data_dir=folder, local=False, serves_asks=bool(folder), env=env)
    private = not url and is_loopback(port.listener.getsockname()[0])
    access = TeamAccess(site, behind_proxy=web.no_tls, open_until_invited=private)

    async def run() -> None:
        bus = HubBus(urls, nkeys_seed_str=seed, tls=authority)
        hub = Hub(site, access, bus, cluster.replicas)
        async with _serving(hub, access, port, seed, authority):
            stop = stop_on_signals()
            log.info("listening on %s", port.url)
            await stop.wait()

    with _only_user(folder) if folder else contextlib.nullcontext():
        uvloop.run(run())


@contextlib.asynccontextmanager
async def _serving(
    hub: Hub, access: TeamAccess, port: _Port, hub_seed: str | None, nats_tls: ssl.SSLContext | None
) -> AsyncIterator[None]:
    # Connections that are still open at a stop are usual, and uvicorn would call that an error.
    logging.getLogger("uvicorn.error").addFilter(
        lambda said: "graceful shutdown" not in str(said.msg)
    )
    access.follow(hub.store.state)
    gate = Gate(hub, access.members, hub_seed, nats_tls)
    routes = [*joining.routes(access), WebSocketRoute(GATE_PATH, gate.serve)]
    admin = Admin(hub, access.members, port.pin)
    admin_socket = f"hub-{port.listener.getsockname()[1]}.sock"
    async with (
        serving(hub, port.listener, routes, access.wrap, **port.tls),
        admin.listening(os.path.join(team.server_folder(hub.site.env), admin_socket)),
    ):
        if hub.site.serves_asks:
            await access.members.announce_asks(hub.site.url)
        yield


def _open_port(listen: str, url: str | None, cert: str | None, web: WebOptions) -> _Port:
    host, port = _address(listen)
    if web.tls_key and not web.tls_cert:
        raise EnvoyError("--tls-key needs --tls-cert")
    if not (cert or web.no_tls or is_loopback(host)):
        raise EnvoyError(
            f"on {host} tokens and messages would travel in the clear: give --tls-cert and "
            "--tls-key, or --no-tls if a proxy or a private network encrypts them"
        )
    tls = {"ssl_certfile": cert, "ssl_keyfile": web.tls_key} if cert else {}
    pin = certificate.check(cert, web.tls_key) if cert else ""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        advice = "--listen sets the address, and only root may have a port below 1024"
        raise EnvoyError(f"cannot listen on {listen}: {error.strerror}; {advice}") from error
    shown = f"[{host}]" if ":" in host else host
    own_url = f"{'https' if tls else 'http'}://{shown}:{listener.getsockname()[1]}"
    return _Port(listener, url or own_url, tls, pin)


def _address(text: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.port is not None and not parts.path:
            return parts.hostname or "0.0.0.0", parts.port
    raise EnvoyError(f"--listen takes a host and a port, such as 127.0.0.1:9020, not {text!r}")


def _nats_urls(text: str) -> list[str]:
    urls = text.replace(",", " ").split()
    with contextlib.suppress(ValueError):
        parts = [urlsplit(url) for url in urls]
        if parts and all(p.scheme in ("nats", "tls") and p.hostname and p.port != 0 for p in parts):
            return urls
    raise EnvoyError("--nats takes nats:// or tls:// addresses with commas between them")


def _hub_seed(path: str | None, env: Mapping[str, str]) -> str | None:
    given = {
        "NATS_NKEY_SEED_FILE": path or "",
        "NATS_NKEY_SEED": env.get("NATS_NKEY_SEED", "").strip(),
    }
    seed = credentials.from_variables(given, "NATS_NKEY_SEED")
    if seed and not keys.is_seed(seed):
        raise EnvoyError("the NATS seed is not a user's nkey seed, which starts with SU")
    return seed


def _nats_authority(path: str | None) -> ssl.SSLContext | None:
    try:
        return ssl.create_default_context(cafile=path) if path else None
    except OSError as error:
        raise EnvoyError(f"cannot use --nats-ca {path}: {error.strerror}") from error


@contextlib.contextmanager
def _only_user(folder: str) -> Iterator[None]:
    """Two hubs on one database of asks would each publish its events."""
    with contextlib.ExitStack() as stack:
        try:
            path = os.path.join(folder, "serve.lock")
            lock = stack.enter_context(open(path, "ab", opener=files.open_private))
        except OSError as error:
            raise EnvoyError(f"cannot use {folder}: {error.strerror}") from error
        if not locks.try_lock(lock):
            raise EnvoyError(f"another hub is running in {folder}")
        yield
