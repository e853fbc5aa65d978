"""The local hub's secrets, its ports and its broker's configuration."""

import json
import os
import re
import secrets
import socket
from collections.abc import Mapping

import nkeys

from envoy_channel import files, local_hub
from envoy_channel.errors import EnvoyError

HUB_SEED = "hub.nk"
BROKER_CONFIG = "nats.conf"
HOST = "127.0.0.1"


def make_secrets(env: Mapping[str, str]) -> None:
    """Keep those that are whole, so that running sessions outlast a restart of the hub."""
    os.chmod(files.state_home(env), 0o700)
    os.chmod(local_hub.path(env), 0o700)
    for name in (local_hub.TOKEN, local_hub.PERSON_TOKEN, local_hub.SESSION_SEED, HUB_SEED):
        is_seed = name.endswith(".nk")
        try:
            kept = local_hub.read_secret(env, name)
        except EnvoyError:
            kept = ""
        if not re.fullmatch(r"SU[A-Z2-7]{56}" if is_seed else r"[0-9a-f]{64}", kept):
            fresh = secrets.token_hex(32).encode()
            if is_seed:
                fresh = nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_USER)
            files.replace_file(local_hub.path(env, name), fresh + b"\n", durable=True)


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
    """Sessions may listen and answer, and no more: all mail goes through the hub's checks."""
    hub, session = (
        nkeys.from_seed(local_hub.read_secret(env, name).encode()).public_key.decode()
        for name in (HUB_SEED, local_hub.SESSION_SEED)
    )
    permissions = {
        "subscribe": {"allow": ["notifications.>"]},
        "publish": {"allow": ["_ENVOY.answer.>"]},
    }
    config = {
        "listen": f"{HOST}:{port}",
        # The broker runs in the hub's folder. Each stream has a limit of its own.
        "jetstream": {"store_dir": ".", "max_file_store": 2**50, "max_memory_store": 2**20},
        "authorization": {
            "timeout": 10,
            "users": [{"nkey": hub}, {"nkey": session, "permissions": permissions}],
        },
        "max_control_line": 16384,
        "log_file": "nats.log",
        "logfile_size_limit": 2**20,
    }
    data = json.dumps(config, indent=2).encode()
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
