"""What a local hub sets up in its folder: its ports, its broker's configuration and its logs."""

import json
import logging
import os
import socket
from collections.abc import Callable, Mapping
from logging.handlers import RotatingFileHandler
from typing import NamedTuple

from envoy_channel.net import local_hub
from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError

BROKER_CONFIG = "nats.conf"
_HUB_KEY_VARIABLE = "ENVOY_HUB_PUBLIC_KEY"
HOST = "127.0.0.1"
READY = b"ready\n"
"""What the listener tells the keeper once it answers requests."""


log = logging.getLogger(__name__)


class BrokerSetup(NamedTuple):
    program: str
    env: dict[str, str]
    hub_seed: str


def open_ports(env: Mapping[str, str]) -> tuple[socket.socket, int]:
    """The HTTP socket and a free port for the broker: last time's, unless they are taken."""
    path = local_hub.path(env, "ports.json")
    try:
        with open(path, "rb") as file:
            before = json.load(file)
        last_http = int(before["http"])
        last_nats = int(before["nats"])
    except (OSError, ValueError, LookupError, TypeError):
        last_http = 0
        last_nats = 0
    with _listen(last_nats) as reserved:
        http = _listen(last_http)
        nats_port = reserved.getsockname()[1]
    http_port = http.getsockname()[1]
    if (http_port, nats_port) != (last_http, last_nats):
        chosen = {"format": local_hub.FORMAT, "http": http_port, "nats": nats_port}
        files.replace_file(path, json.dumps(chosen).encode())
    return http, nats_port


def prepare_broker(env: Mapping[str, str], port: int) -> BrokerSetup:
    """Find its program, and write its configuration and the sessions' secrets.

    The sessions' secrets are kept, so they outlast a restart. The hub's own user is new at each
    start, so the broker takes its key from a variable. Whoever has that seed can store a message
    from a person, so it is never on disk.
    """

    def prepare() -> str:
        from envoy_channel.environment import broker_program
        from envoy_channel.hub import keys

        program = broker_program.ensure(env, log.info)
        os.chmod(files.state_home(env), 0o700)
        os.chmod(local_hub.path(env), 0o700)
        keys.provide_token(local_hub.path(env, local_hub.TOKEN))
        session_seed = keys.provide_seed(local_hub.path(env, local_hub.SESSION_SEED))
        users = keys.local_users(_HUB_KEY_VARIABLE, keys.public_key(session_seed))
        write_broker_config(local_hub.path(env), port, users)
        seed = keys.new_seed()
        return json.dumps([program, seed, keys.public_key(seed)])

    # What it imports would otherwise stay, as a third of the keeper's memory.
    program, hub_seed, hub_key = json.loads(_in_child_process(prepare))
    return BrokerSetup(program, {**env, _HUB_KEY_VARIABLE: hub_key}, hub_seed)


def write_broker_config(folder: str, port: int, users: Mapping[str, object]) -> None:
    config = {
        "listen": f"{HOST}:{port}",
        # The broker runs in the hub's folder. Each stream has a limit of its own.
        "jetstream": {"store_dir": ".", "max_file_store": 2**50, "max_memory_store": 2**20},
        "authorization": users,
        "max_control_line": 16384,
        "log_file": "nats.log",
        "logfile_size_limit": 2**20,
    }
    text = json.dumps(config, indent=2)
    data = text.replace(f'"{_HUB_KEY_VARIABLE}"', f"${_HUB_KEY_VARIABLE}").encode()
    path = os.path.join(folder, BROKER_CONFIG)
    try:
        with open(path, "rb") as file:
            if file.read() == data:  # A full disk must not keep stored mail from being read.
                return
    except FileNotFoundError:
        pass
    files.replace_file(path, data)


def open_log(env: Mapping[str, str], name: str) -> None:
    """Send this process's log to `name`: two files of a megabyte at most."""
    handler = RotatingFileHandler(
        local_hub.path(env, name), maxBytes=2**20, backupCount=1, encoding="utf-8", delay=True
    )
    logging.raiseExceptions = False  # A full disk is no reason to stop.
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler]
    )


def _in_child_process(job: Callable[[], str]) -> str:
    """The result of `job`. Whatever it raises becomes an `EnvoyError`."""
    ours, theirs = socket.socketpair()
    child = os.fork()
    if not child:
        status = 1
        try:
            theirs.sendall(job().encode())
            status = 0
        except Exception as error:
            theirs.sendall(str(error).encode(errors="replace"))
        finally:
            os._exit(status)
    theirs.close()
    with ours, ours.makefile(encoding="utf-8") as from_child:
        said = from_child.read()
    if os.waitpid(child, 0)[1]:
        raise EnvoyError(said)
    return said


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port), backlog=1024)
    except (OSError, OverflowError):
        return socket.create_server((HOST, 0), backlog=1024)
