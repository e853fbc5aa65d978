"""What Claude Code's settings need so that a session can use Envoy without stopping for you."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from envoy_channel import programs
from envoy_channel.hosts.claude_code.arguments import ClaudeArguments
from envoy_channel.hosts.claude_code.config import config_folder, read_settings
from envoy_channel.protocol.handshake import Handshake
from envoy_channel.util import files, jsontext
from envoy_channel.util.errors import EnvoyError

PREFIX = "mcp__plugin_claude-envoy_envoy__"
COMMANDS = ("ask", "message", "comment", "follow", "read", "doc-read", "answers", "open-asks")
"""The `dispatch` commands that a card or a hook tells the model to run."""
UNSANDBOXED = ("dispatch *", "claude-envoy *", "envoy-send *")

_DISPATCH_RULE = re.compile(r"Bash\(dispatch ?([a-z-]*)")


def settings_path(env: Mapping[str, str]) -> str:
    return os.path.join(config_folder(env), "settings.json")


def missing(path: str) -> list[str]:
    """The rules for the tools and commands about which the person has decided nothing."""
    permissions = _read(path).get("permissions", {})
    decided = [str(rule) for kind in ("allow", "ask", "deny") for rule in permissions.get(kind, ())]
    return _missing_tools(decided) + _missing_commands(decided)


def grant(path: str) -> None:
    settings = _read(path)
    settings.setdefault("permissions", {}).setdefault("allow", []).extend(missing(path))
    _write(path, settings)


def withdraw(path: str) -> bool:
    """Undo `grant` and `exempt`. False if there was nothing to undo."""
    settings = _read(path)
    ours = [*_missing_tools([]), *_missing_commands([])]
    allowed = _take_out(settings.get("permissions"), "allow", ours)
    exempted = _take_out(settings.get("sandbox"), "excludedCommands", UNSANDBOXED)
    if allowed or exempted:
        _write(path, settings)
    return allowed or exempted


def _take_out(section: object, key: str, ours: Sequence[str]) -> bool:
    listed = section.get(key) if isinstance(section, dict) else None
    if not isinstance(listed, list) or not any(entry in ours for entry in listed):
        return False
    listed[:] = [entry for entry in listed if entry not in ours]
    return True


def sandboxed(env: Mapping[str, str], project: str) -> list[str]:
    """The patterns that `sandbox.excludedCommands` lacks, if the sandbox is on in `project`."""
    found = read_settings(env, ClaudeArguments(), project)
    strongest_first = [found.managed, *found.project, *found.personal]
    sections = [s["sandbox"] for s in strongest_first if isinstance(s.get("sandbox"), dict)]
    if not next((section["enabled"] for section in sections if "enabled" in section), False):
        return []
    lists = [section.get("excludedCommands") for section in sections]
    excluded = {str(p).replace(":*", " *") for one in lists if isinstance(one, list) for p in one}
    return [pattern for pattern in UNSANDBOXED if pattern not in excluded]


def exempt(path: str, patterns: list[str]) -> None:
    settings = _read(path)
    sandbox = settings.setdefault("sandbox", {})
    excluded = sandbox.setdefault("excludedCommands", []) if isinstance(sandbox, dict) else None
    if not isinstance(excluded, list):
        raise EnvoyError(f"{path}: sandbox.excludedCommands is not a list")
    excluded.extend(patterns)
    _write(path, settings)


def _missing_tools(decided: list[str]) -> list[str]:
    if PREFIX.removesuffix("__") in decided or PREFIX + "*" in decided:
        return []
    catalog = Handshake(os.path.join(programs.PACKAGE, "mcp_server", "catalog.json")).catalog
    # One rule for the whole server would also let a session post to Slack unasked.
    names = [tool["name"] for tool in catalog["tools"] if tool["name"].startswith("envoy_")]
    return [PREFIX + name for name in names if PREFIX + name not in decided]


def _missing_commands(decided: list[str]) -> list[str]:
    named = {match[1] for match in map(_DISPATCH_RULE.match, decided) if match}
    if "" in named:  # A rule about every `dispatch` command.
        return []
    return [f"Bash(dispatch {command}:*)" for command in COMMANDS if command not in named]


def _read(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            settings = jsontext.parse(file.read().strip() or b"{}")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise EnvoyError(f"cannot read {path}: {error}") from error
    permissions = settings.get("permissions", {}) if isinstance(settings, dict) else None
    if not isinstance(permissions, dict) or not all(
        isinstance(permissions.get(kind, []), list) for kind in ("allow", "ask", "deny")
    ):
        raise EnvoyError(f"{path} is not an object whose `permissions` holds lists")
    return dict(settings)


def _write(path: str, settings: dict[str, Any]) -> None:
    text = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
    try:
        files.rewrite(path, text.encode(errors="backslashreplace"))
    except OSError as error:
        raise EnvoyError(f"cannot write {path}: {error.strerror}") from error
