"""Allowing the plugin's tools in the person's Claude Code settings."""

import json
import os
from collections.abc import Mapping
from typing import Any

from envoy_channel import files, programs
from envoy_channel.claude.config import config_folder
from envoy_channel.errors import EnvoyError
from envoy_channel.protocol.handshake import Greeter

PREFIX = "mcp__plugin_claude-envoy_envoy__"
ASKING = "Bash(dispatch ask:*)"
"""A question that can wait is of no use if filing it stops the session for approval."""


def settings_path(env: Mapping[str, str]) -> str:
    return os.path.join(config_folder(env), "settings.json")


def missing(path: str) -> list[str]:
    """The rules for the tools about which the person has decided nothing."""
    permissions = _read(path).get("permissions", {})
    decided = [rule for kind in ("allow", "ask", "deny") for rule in permissions.get(kind, ())]
    asking = [] if any(str(rule).startswith("Bash(dispatch") for rule in decided) else [ASKING]
    if PREFIX.removesuffix("__") in decided or PREFIX + "*" in decided:
        return asking
    catalog = Greeter(os.path.join(programs.PACKAGE, "channel", "catalog.json")).catalog
    # One rule for the whole server would also let a session post to Slack unasked.
    rules = [
        PREFIX + tool["name"] for tool in catalog["tools"] if tool["name"].startswith("envoy_")
    ]
    return [rule for rule in rules if rule not in decided] + asking


def grant(path: str) -> None:
    settings = _read(path)
    settings.setdefault("permissions", {}).setdefault("allow", []).extend(missing(path))
    real = os.path.realpath(path)  # It may be a link into a repository of dotfiles.
    text = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
    mode = os.stat(real).st_mode if os.path.exists(real) else 0o600
    files.replace_file(real, text.encode(errors="backslashreplace"), durable=True)
    os.chmod(real, mode)


def _read(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            settings = json.loads(file.read().strip() or b"{}")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise EnvoyError(f"cannot read {path}: {error}") from error
    permissions = settings.get("permissions", {}) if isinstance(settings, dict) else None
    if not isinstance(permissions, dict) or not all(
        isinstance(permissions.get(kind, []), list) for kind in ("allow", "ask", "deny")
    ):
        raise EnvoyError(f"{path} is not an object whose `permissions` holds lists")
    return dict(settings)
