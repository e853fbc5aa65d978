"""The Dispatch servers that the person has accepted, each for the checkout that names it.

Whoever runs such a server reads the agents' questions, and its answers reach them as a person's.
"""

import os
from collections.abc import Mapping

from envoy_channel.util import files, jsontext

_FORMAT = 1


def is_accepted(env: Mapping[str, str], project: str, url: str) -> bool:
    return _read(env).get(os.path.realpath(project)) == url


def accept(env: Mapping[str, str], project: str, url: str | None) -> None:
    """None takes the acceptance back."""
    checkouts = {**_read(env), os.path.realpath(project): url}
    kept = {folder: server for folder, server in checkouts.items() if server}
    data = jsontext.compact_ascii({"format": _FORMAT, "checkouts": kept})
    files.replace_file(_path(env), data.encode(), durable=True)


def _read(env: Mapping[str, str]) -> dict[str, object]:
    """A file that cannot be read accepts nothing."""
    try:
        with open(_path(env), "rb") as file:
            stored = jsontext.parse_object(file.read()) or {}
    except OSError:
        return {}
    checkouts = stored.get("checkouts")
    return checkouts if stored.get("format") == _FORMAT and isinstance(checkouts, dict) else {}


def _path(env: Mapping[str, str]) -> str:
    return os.path.join(files.state_home(env), "accepted-servers.json")
