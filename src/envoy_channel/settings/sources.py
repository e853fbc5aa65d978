"""The settings files as read from disk, and whether they leave room for the local hub."""

import os
from collections.abc import Mapping
from typing import Any

from envoy_channel.settings import location, schema
from envoy_channel.settings.outcomes import Local, Off, SettingsError

_SERVER_VARIABLES = ("ENVOY_URL", "ENVOY_NATS_URL", "DISPATCH_URL")


class File:
    """One `envoy.json`. A missing one is empty; an unusable one raises `SettingsError`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.missing = False
        self._document: dict[str, Any] = {}
        try:
            self._document = schema.parse(location.read_small_file(path))
        except (FileNotFoundError, NotADirectoryError):
            self.missing = True
        except OSError as error:
            raise SettingsError(f"{path}: cannot be read ({error.strerror})") from None
        except SettingsError as error:
            raise SettingsError(f"{path}: {error}") from None

    def __contains__(self, key: str) -> bool:
        return key in self._document

    def unread_keys(self) -> list[str]:
        return schema.unread_keys(self._document)

    def section(self, name: str) -> dict[str, Any]:
        try:
            return schema.section(self._document, name)
        except SettingsError as error:
            raise SettingsError(f"{self.path}: {error}") from None

    @property
    def dangling(self) -> bool:
        return self.missing and os.path.islink(self.path)

    def absence(self) -> str:
        """For a missing file: where it was looked for."""
        target = f" (a link to {os.readlink(self.path)})" if self.dangling else ""
        return f"no envoy.json at {self.path}{target}"


def checkout_file(project: str, chosen: File) -> File | None:
    """The project's own file, unless it is the chosen one."""
    path = location.checkout_path(project)
    try:
        if os.path.samefile(path, chosen.path):
            return None
    except OSError:
        pass
    return File(path)


def unconfigured(env: Mapping[str, str], chosen: File, how: str) -> Local | Off:
    """What becomes of a section that names no server. `how` says what would name one.

    Someone who has chosen anything, even for the other section, expects a deployment. Their
    messages must not go to a private hub where nobody else would see them.
    """
    choice = _first_choice(env, chosen)
    if choice is None:
        return Local()
    where = chosen.absence() if chosen.missing else f"{chosen.path} names no server for it"
    return Off(f"{where}; set {how} (the local hub is not used, as {choice})", error=False)


def _first_choice(env: Mapping[str, str], chosen: File) -> str | None:
    for variable in _SERVER_VARIABLES:
        if env.get(variable):
            return f"{variable} is set"
    for name in ("dispatch", "envoy"):
        try:
            values = chosen.section(name)
        except SettingsError:
            return f"the {name} section is invalid"
        for key in ("url", "serverUrl", "natsUrls", "enabled"):
            if values.get(key, ()) != ():
                return f"{name}.{key} is set"
    return None
