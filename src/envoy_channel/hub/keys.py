"""The hub's tokens and NATS users, and what each user may do."""

import hmac
import os
import re
import secrets

import nkeys

from envoy_channel.hub.limits import ANSWERS
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.util import files

HUB_SEED = "hub.nk"


def local_users(hub_key: str, session_key: str) -> Json:
    """The broker's `authorization` on a local hub, whose sessions connect by themselves."""
    return {"timeout": 10, "users": [{"nkey": hub_key}, _listening_user(session_key)]}


def team_users(hub_seed: str) -> Json:
    """The broker's `authorization` on a team, where only hubs connect.

    The gate's two users limit a session a second time, should its filter let something through.
    """
    gate = _listening_user(public_key(derived_seed(hub_seed, "gate")))
    watch = _listening_user(public_key(derived_seed(hub_seed, "watch")))
    watch["permissions"]["subscribe"]["deny"] = list(subjects.NOT_TOPICS)
    return {"timeout": 10, "users": [{"nkey": public_key(hub_seed)}, gate, watch]}


def _listening_user(key: str) -> Json:
    """Sessions may listen and answer, and no more, so all mail goes through the hub's checks."""
    permissions = {
        "subscribe": {"allow": [subjects.ROOT + ">"]},
        "publish": {"allow": [ANSWERS + ">"]},
    }
    return {"nkey": key, "permissions": permissions}


def provide_token(path: str) -> None:
    """Write a token at `path`, unless a usable one is there."""
    if not re.fullmatch(r"[\s!-~]{16,}", _read(path)):
        files.replace_file(path, secrets.token_hex(32).encode() + b"\n", durable=True)


def provide_seed(path: str) -> str:
    """The seed at `path`, written now unless a usable one is there."""
    seed = _read(path)
    if not is_seed(seed):
        seed = new_seed()
        files.replace_file(path, f"{seed}\n".encode(), durable=True)
    return seed


def new_seed() -> str:
    return _as_seed(os.urandom(32))


def derived_seed(hub_seed: str, purpose: str) -> str:
    """Every hub works it out from its own seed, so there is no second file to hand round."""
    return _as_seed(hmac.digest(hub_seed.encode(), purpose.encode(), "sha256"))


def sign(seed: str, data: bytes) -> bytes:
    return bytes(nkeys.from_seed(seed.encode()).sign(data))


def _as_seed(secret: bytes) -> str:
    return str(nkeys.encode_seed(secret, nkeys.PREFIX_BYTE_USER).decode())


def is_seed(text: str) -> bool:
    return re.fullmatch(r"SU[A-Z2-7]{56}", text) is not None


def public_key(seed: str) -> str:
    return str(nkeys.from_seed(seed.encode()).public_key.decode())


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().strip()
    except FileNotFoundError:
        return ""
