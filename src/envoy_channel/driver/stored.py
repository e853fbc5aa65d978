"""The driver's own files: versioned JSON for this user only, each folder with one writer."""

import os
from collections.abc import Mapping
from typing import IO, Any

from envoy_channel.driver.errors import DriverError
from envoy_channel.util import files, jsontext, locks

VERSION = 1


def folder(env: Mapping[str, str], kind: str, name: str = "") -> str:
    if name in (".", ".."):
        raise DriverError(f"{name!r} cannot be an id")
    return os.path.join(files.state_home(env), "driver", kind, files.file_name(name))


def save(path: str, data: Mapping[str, Any], *, durable: bool = False) -> None:
    files.replace_file(
        path, jsontext.compact_ascii({"version": VERSION, **data}).encode(), durable=durable
    )


def load(path: str) -> dict[str, Any] | None:
    """None if there is no such file. One that cannot be used is an error, and is left as it is."""
    try:
        with open(path, "rb") as file:
            data = jsontext.parse(file.read())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise DriverError(f"{path} is damaged ({error}): move it away to go on") from error
    if not isinstance(data, dict) or data.pop("version", None) != VERSION:
        raise DriverError(f"{path} is not in format {VERSION}: update claude-envoy or move it away")
    return data


def lock(path: str, what: str) -> IO[str]:
    """Hold the folder at `path` until the returned file is closed, or the process ends."""
    file = open(os.path.join(path, "lock"), "w", opener=files.open_private)  # noqa: SIM115
    if not locks.try_lock(file):
        file.close()
        raise DriverError(f"{what} is already open elsewhere")
    return file
