"""The hub's tokens and NATS users, and what each user may do."""

import os
import re
import secrets

import nkeys

from envoy_channel.hub.limits import ANSWERS
from envoy_channel.net.local_hub import SESSION_SEED, TOKEN
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.util import files

HUB_SEED = "hub.nk"
PERSON_TOKEN = "person-token"


def make(folder: str) -> Json:
    """Write the secrets that a team's `folder` lacks, and return the broker's `authorization`."""
    provide_token(os.path.join(folder, TOKEN))
    provide_token(os.path.join(folder, PERSON_TOKEN))
    hub_seed = provide_seed(os.path.join(folder, HUB_SEED))
    session_seed = provide_seed(os.path.join(folder, SESSION_SEED))
    return authorization(public_key(hub_seed), public_key(session_seed))


def authorization(hub_key: str, session_key: str) -> Json:
    """Sessions may listen and answer, and no more, so all mail goes through the hub's checks."""
    permissions = {
        "subscribe": {"allow": [subjects.ROOT + ">"]},
        "publish": {"allow": [ANSWERS + ">"]},
    }
    users = [{"nkey": hub_key}, {"nkey": session_key, "permissions": permissions}]
    return {"timeout": 10, "users": users}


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
    return str(nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_USER).decode())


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
