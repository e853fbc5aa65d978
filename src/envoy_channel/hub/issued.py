"""Secrets that the hub has given to people. It keeps only their hashes, which open nothing."""

import logging
from typing import Literal, NamedTuple, NotRequired, TypedDict

from pydantic_core import ValidationError

from envoy_channel.hub import validators
from envoy_channel.protocol.team import digest
from envoy_channel.util import files, jsontext

_MOST = 1000

log = logging.getLogger(__name__)


class Grant(NamedTuple):
    """Whom a secret stands for."""

    name: str
    member: str = ""
    machine: str = ""
    until: float | None = None
    """In Unix seconds. None for a secret that lasts until it is revoked."""
    program: str | None = None
    """On the local hub, the program that a page's key was given to."""


class _File(TypedDict):
    format: NotRequired[Literal[1]]
    grants: dict[str, Grant]


class IssuedSecrets:
    """One kind of secret. With a `path` they outlive the process."""

    def __init__(self, path: str | None = None) -> None:
        self._path = path
        self._grants = _load(path) if path else {}

    def add(self, secret: str, grant: Grant) -> None:
        """If there are too many, the oldest of the same member goes."""
        grants = {**self._grants, digest(secret): grant}
        own = [key for key, each in grants.items() if each.member == grant.member]
        for key in own[:-_MOST]:
            del grants[key]
        self._replace(grants)

    def find(self, secret: str, now: float) -> Grant | None:
        grant = self._grants.get(digest(secret))
        if grant and grant.until is not None and grant.until <= now:
            return None
        return grant

    def revoke(self, secret: str) -> None:
        grants = dict(self._grants)
        if grants.pop(digest(secret), None):
            self._replace(grants)

    def revoke_all(self) -> int:
        """Returns how many there were."""
        count = len(self._grants)
        self._replace({})
        return count

    def _replace(self, grants: dict[str, Grant]) -> None:
        if self._path:
            written = {key: grant._asdict() for key, grant in grants.items()}
            data = jsontext.encode({"format": 1, "grants": written})
            files.replace_file(self._path, data, durable=True)
        self._grants = grants


def _load(path: str) -> dict[str, Grant]:
    try:
        with open(path, "rb") as file:
            stored: _File = validators.of_stored(_File).validate_json(file.read())
        return stored["grants"]
    except FileNotFoundError:
        return {}
    except (OSError, ValidationError):
        log.warning("%s cannot be read, so the secrets that it lists no longer work", path)
        return {}
