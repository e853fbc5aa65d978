"""Reads Claude Code's own settings."""

import contextlib
import glob
import hashlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

from envoy_channel.hosts.claude_code.arguments import ClaudeArguments
from envoy_channel.protocol.http import Json
from envoy_channel.settings.location import read_small_file
from envoy_channel.util import files, jsontext

MANAGED_FOLDER = (
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
_ABOUT_SOURCES = {"managedSourcesBehavior", "wslInheritsWindowsSettings"}
_INBOUND = "crossSessionInbound"
_ABOUT_MAIL = (_INBOUND, "channelsEnabled", "allowedChannelPlugins")
_CLOSED = re.compile(rb"crossSessionInbound\W{1,20}(refuse|hold)")


class Settings(NamedTuple):
    managed: Json
    """The organisation's."""
    personal: list[Json]
    """The person's own, the strongest first."""
    project: list[Json]


def config_folder(env: Mapping[str, str]) -> str:
    return env.get("CLAUDE_CONFIG_DIR") or os.path.join(files.home(env), ".claude")


def _version(path: str) -> tuple[int, ...]:
    """Differs whenever the file does, or the reason why it cannot be found."""
    try:
        about = os.stat(path)
    except OSError as error:
        return (error.errno or 0,)
    return (about.st_ino, about.st_ctime_ns, about.st_size)


def read_object(path: str) -> Json:
    try:
        return jsontext.parse_object(read_small_file(path)) or {}
    except (OSError, ValueError):
        return {}


class LastReadable:
    """Remembers what each settings file last said about inbound mail, so a typo lifts no refusal.

    It is kept on disk, in `inbound/v1.<hash of the path>.json`, for sessions that start later.
    """

    def __init__(self, data_dir: str) -> None:
        self._folder = os.path.join(data_dir, "inbound")
        self._known: dict[str, tuple[tuple[int, ...], Json]] = {}
        """Sound files, as last read. A wake-up waits for this, so they cost only a `stat`."""

    def read(self, path: str) -> Json:
        version = _version(path)
        if path in self._known and self._known[path][0] == version:
            return self._known[path][1]
        name = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]
        memo = os.path.join(self._folder, f"v1.{name}.json")
        last = read_object(memo)
        try:
            text = read_small_file(path)
        except (FileNotFoundError, NotADirectoryError):
            text = b"{}"
        except (OSError, ValueError):
            return last
        settings = jsontext.parse_object(text)
        if settings is None:
            # The edit that broke the file may be the one that added the refusal.
            closed = _CLOSED.search(text)
            return last | ({_INBOUND: closed[1].decode()} if closed else {})
        choices = {key: settings[key] for key in _ABOUT_MAIL if key in settings}
        with contextlib.suppress(OSError):  # The next read tries again.
            if choices != last:
                files.replace_file(memo, jsontext.encode(choices))
            self._known[path] = (version, settings)
        return settings


def read_settings(
    env: Mapping[str, str],
    arguments: ClaudeArguments,
    project: str,
    managed_folder: str = MANAGED_FOLDER,
    read: Callable[[str], Json] = read_object,
) -> Settings:
    def given(option: str) -> list[Json]:
        return [
            jsontext.parse_object(value) or read(os.path.join(project, value))
            for value in reversed(arguments.values(option))
        ]

    config = config_folder(env)
    drop_ins = glob.glob(os.path.join(glob.escape(managed_folder), "managed-settings.d/*.json"))
    local = [os.path.join(managed_folder, "managed-settings.json"), *sorted(drop_ins)]
    managed = combine_managed(
        read(os.path.join(config, "remote-settings.json")),
        [*given("--managed-settings"), *map(read, local)],
    )
    return Settings(
        managed,
        personal=[*given("--settings"), read(os.path.join(config, "settings.json"))],
        project=[
            read(os.path.join(project, ".claude", name))
            for name in ("settings.local.json", "settings.json")
        ],
    )


def combine_managed(remote: Json, local: list[Json]) -> Json:
    """Local files add up. Settings from the organisation's server replace them, or fill them in."""
    combined: Json = {}
    for part in local:
        for key, value in part.items():
            earlier = combined.get(key)
            both_lists = isinstance(earlier, list) and isinstance(value, list)
            combined[key] = earlier + value if both_lists else value
    if remote.keys() <= _ABOUT_SOURCES:
        return combined
    behaviours = (part.get("managedSourcesBehavior") for part in (remote, *local))
    return combined | remote if next(filter(None, behaviours), None) == "merge" else remote
