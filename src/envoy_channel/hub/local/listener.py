"""The local hub's listener process. Its standard input is a socket to the keeper.

The keeper sends one thing there: the seed of the hub's NATS user, once the broker is started.
"""

import gc
import logging
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from envoy_channel.hub.local import broker, setup
from envoy_channel.net import local_hub
from envoy_channel.util.deferred import import_without, open_package
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)


def main(env: Mapping[str, str], descriptor: str, nats_url: str) -> int:
    gc.disable()  # Imports make many objects and no garbage.
    setup.open_log(env, local_hub.LOG)
    try:
        import uvloop

        uvloop.run(_listen(env, socket.socket(fileno=int(descriptor)), nats_url))
    except Exception as error:
        log.error("%s", error, exc_info=not isinstance(error, EnvoyError))
        with suppress(OSError):
            os.write(0, f"{error}\n".encode(errors="replace"))
        return 1
    finally:
        if _is_orphan():
            broker.end(local_hub.path(env))
    return 0


async def _listen(env: Mapping[str, str], http: socket.socket, nats_url: str) -> None:
    _import_libraries_lightly()
    # Imported here so that a broken installation is reported like any other failure.
    import anyio

    from envoy_channel.hub.app import Hub
    from envoy_channel.hub.auth import LocalAccess
    from envoy_channel.hub.http.server import serving, stop_on_signals
    from envoy_channel.hub.local import disk, watch
    from envoy_channel.hub.local.person_socket import PersonSocket
    from envoy_channel.hub.services import Site
    from envoy_channel.hub.store.bus import HubBus
    from envoy_channel.util import tasks

    gc.freeze()
    gc.enable()

    seed = os.read(0, 100).decode()
    if not seed:  # The keeper has died.
        return
    url = f"http://{setup.HOST}:{http.getsockname()[1]}"
    person = PersonSocket(env, seed)
    session_token = local_hub.read_secret(env, local_hub.TOKEN)
    hub = Hub(
        Site(url=url, data_dir=local_hub.path(env), local=True, serves_asks=True, env=env),
        LocalAccess(session_token, person.command_token, person.send_token, person.script_tokens),
        HubBus([nats_url], nkeys_seed_str=seed),
        disk=disk.LocalDisk(local_hub.path(env)),
    )
    async with person.listening(), serving(hub, http):
        stop = stop_on_signals()
        os.write(0, setup.READY)
        log.info("listening on %s", url)
        await tasks.first_to_end(
            stop.wait,
            partial(anyio.wait_readable, 0),  # The keeper has died.
            partial(watch.wait_unneeded, hub),
            partial(watch.end_hung_broker, hub),
        )
    log.info("stopped")


def _import_libraries_lightly() -> None:
    """Leave out what they bring along and the hub never uses: 30 ms and 3 MiB."""
    import_without("nats", "importlib.metadata")  # For its own version.
    import_without("starlette.requests", "python_multipart")  # For forms.
    open_package("uvicorn")  # Its `__init__` imports its command line.
    import uvicorn.config

    vars(uvicorn)["Config"] = uvicorn.config.Config  # All that it asks of that itself.


def _is_orphan() -> bool:
    with socket.socket(fileno=os.dup(0)) as link:
        try:
            return not link.recv(1, socket.MSG_DONTWAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
