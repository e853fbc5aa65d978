"""Reads Claude Code's own settings. Whatever cannot be read counts as absent."""

import glob
import json
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from envoy_channel import files
from envoy_channel.claude.arguments import Arguments
from envoy_channel.settings.location import read_small_file

Json = dict[str, Any]

MANAGED_FOLDER = (
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
_ABOUT_SOURCES = {"managedSourcesBehavior", "wslInheritsWindowsSettings"}


class Settings(NamedTuple):
    managed: Json
    """The organisation's."""
    personal: list[Json]
    """The person's own, the strongest first."""
    project: list[Json]


def config_folder(env: Mapping[str, str]) -> str:
    return env.get("CLAUDE_CONFIG_DIR") or os.path.join(files.home(env), ".claude")


def parse_object(text: str | bytes) -> Json:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def read_object(path: str) -> Json:
    try:
        return parse_object(read_small_file(path))
    except (OSError, ValueError):
        return {}


def read_settings(
    env: Mapping[str, str], arguments: Arguments, project: str, managed_folder: str = MANAGED_FOLDER
) -> Settings:
    def given(option: str) -> list[Json]:
        return [
            parse_object(value) or read_object(os.path.join(project, value))
            for value in reversed(arguments.values(option))
        ]

    config = config_folder(env)
    drop_ins = glob.glob(os.path.join(glob.escape(managed_folder), "managed-settings.d/*.json"))
    local = [os.path.join(managed_folder, "managed-settings.json"), *sorted(drop_ins)]
    managed = combine_managed(
        read_object(os.path.join(config, "remote-settings.json")),
        [*given("--managed-settings"), *map(read_object, local)],
    )
    return Settings(
        managed,
        personal=[*given("--settings"), read_object(os.path.join(config, "settings.json"))],
        project=[
            read_object(os.path.join(project, ".claude", name))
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
