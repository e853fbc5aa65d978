"""A hub's four secrets, and what the two NATS users may do."""

import os
import re
import secrets

import nkeys

from envoy_channel import files
from envoy_channel.hub.limits import ANSWERS
from envoy_channel.local_hub import PERSON_TOKEN, SESSION_SEED, TOKEN
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json

HUB_SEED = "hub.nk"


def make(folder: str) -> Json:
    """Write the secrets that `folder` lacks, and return the broker's `authorization` for them.

    Sessions may listen and answer, and no more, so all mail goes through the hub's checks.
    """
    for name in (TOKEN, PERSON_TOKEN):
        path = os.path.join(folder, name)
        if not re.fullmatch(rb"[\s!-~]{16,}", _read(path).strip()):
            files.replace_file(path, secrets.token_hex(32).encode() + b"\n", durable=True)
    permissions = {
        "subscribe": {"allow": [subjects.ROOT + ">"]},
        "publish": {"allow": [ANSWERS + ">"]},
    }
    users = [
        {"nkey": _public_key(os.path.join(folder, HUB_SEED))},
        {"nkey": _public_key(os.path.join(folder, SESSION_SEED)), "permissions": permissions},
    ]
    return {"timeout": 10, "users": users}


def is_seed(text: str) -> bool:
    return re.fullmatch(r"SU[A-Z2-7]{56}", text) is not None


def _public_key(path: str) -> str:
    seed = _read(path).strip()
    if not is_seed(seed.decode(errors="replace")):
        seed = nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_USER)
        files.replace_file(path, seed + b"\n", durable=True)
    public: bytes = nkeys.from_seed(seed).public_key
    return public.decode()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""
