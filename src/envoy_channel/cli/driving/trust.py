"""The question that Claude Code asks before it works in a new folder, and skips when headless.

A project's hooks and MCP servers are programs, which start with no approval.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from envoy_channel import files
from envoy_channel.driver.errors import DriverError


def require(env: Mapping[str, str], folder: str) -> None:
    """Refuse a project that brings settings of its own, unless the person has accepted it."""
    home, here = Path(files.home(env)), Path(folder)
    upward = [here, *here.parents]
    root = next((n for n, one in enumerate(upward) if (one / ".git").exists()), 0)
    project = (one for one in upward[: root + 1] if one != home)
    brought = (one / name for one in project for name in (".claude", ".mcp.json"))
    settings = next(filter(Path.exists, brought), None)
    if settings and _accepted(Path(env.get("CLAUDE_CONFIG_DIR") or home)).isdisjoint(upward):
        raise DriverError(
            f"{settings} can start programs without asking, and Claude Code has not been told to "
            "trust this folder: run `claude` here once and accept, or add --trust"
        )


def _accepted(config: Path) -> set[Path]:
    try:
        projects = json.loads((config / ".claude.json").read_bytes())["projects"].items()
        return {Path(path) for path, about in projects if about.get("hasTrustDialogAccepted")}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return set()
