"""The local hub's ports and its broker's configuration."""

import json
import os
import socket
from collections.abc import Mapping

from envoy_channel.hub import keys
from envoy_channel.net import local_hub
from envoy_channel.util import files

BROKER_CONFIG = "nats.conf"
HUB_KEY_VARIABLE = "ENVOY_HUB_PUBLIC_KEY"
HOST = "127.0.0.1"


def open_ports(env: Mapping[str, str]) -> tuple[socket.socket, int]:
    """The HTTP socket and a free port for the broker: last time's, unless they are taken."""
    path = local_hub.path(env, "ports.json")
    try:
        with open(path, "rb") as file:
            before = json.load(file)
        wanted = int(before["http"]), int(before["nats"])
    except (OSError, ValueError, LookupError, TypeError):
        wanted = 0, 0
    with _listen(wanted[1]) as reserved:
        http = _listen(wanted[0])
        ports = http.getsockname()[1], reserved.getsockname()[1]
    if ports != wanted:
        chosen = {"format": local_hub.FORMAT, "http": ports[0], "nats": ports[1]}
        files.replace_file(path, json.dumps(chosen).encode())
    return http, ports[1]


def write_broker_config(env: Mapping[str, str], port: int) -> None:
    """With the secrets that it names. Those are kept, so running sessions outlast a restart.

    The hub's own user is new at each start, so the broker takes its key from a variable.
    """
    os.chmod(files.state_home(env), 0o700)
    os.chmod(local_hub.path(env), 0o700)
    keys.provide_token(local_hub.path(env, local_hub.TOKEN))
    session_key = keys.public_key(keys.provide_seed(local_hub.path(env, local_hub.SESSION_SEED)))
    config = {
        "listen": f"{HOST}:{port}",
        # The broker runs in the hub's folder. Each stream has a limit of its own.
        "jetstream": {"store_dir": ".", "max_file_store": 2**50, "max_memory_store": 2**20},
        "authorization": keys.authorization(HUB_KEY_VARIABLE, session_key),
        "max_control_line": 16384,
        "log_file": "nats.log",
        "logfile_size_limit": 2**20,
    }
    text = json.dumps(config, indent=2)
    data = text.replace(f'"{HUB_KEY_VARIABLE}"', f"${HUB_KEY_VARIABLE}").encode()
    path = local_hub.path(env, BROKER_CONFIG)
    try:
        with open(path, "rb") as file:
            if file.read() == data:  # A full disk must not keep stored mail from being read.
                return
    except FileNotFoundError:
        pass
    files.replace_file(path, data)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port), backlog=1024)
    except (OSError, OverflowError):
        return socket.create_server((HOST, 0), backlog=1024)
