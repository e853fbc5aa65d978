"""Skills in other programs' folders, offered to Claude Code as a plugin of links."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from envoy_channel import __version__
from envoy_channel.util import files, jsontext, locks

FOLDERS = (".agents", ".claude", ".codex", ".cursor", ".gemini", ".opencode", ".goose")

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---", re.DOTALL)
# The name becomes a file's, so it holds no separator. Much front matter is not valid YAML (a colon
# in the description is enough), and Claude Code loads it all the same.
_NAME = re.compile(r"""^name:[ \t]*(["']?)(\w[\w .-]{0,99}?)\1[ \t]*(?:#.*)?$""", re.MULTILINE)
_DESCRIPTION = re.compile(r"^description:(?:[ \t]*\S|\s*\n[ \t]+\S)", re.MULTILINE)


def discover(env: Mapping[str, str], project: str, host: str) -> dict[str, Path]:
    """The first holder of each name, unless Claude Code loads that one itself."""
    winners: dict[str, Path | None] = {}
    for parent, loads_itself in _skill_folders(env, Path(project), host):
        for skill in sorted(parent.glob("*/SKILL.md")):
            if name := _name(skill):
                winners.setdefault(name, None if loads_itself else skill.parent)
    return {name: folder for name, folder in winners.items() if folder}


def _skill_folders(env: Mapping[str, str], project: Path, host: str) -> Iterator[tuple[Path, bool]]:
    home = Path(files.home(env))
    config = Path(env.get("CLAUDE_CONFIG_DIR") or home / ".claude")
    for root, claude in ((project, project / ".claude"), (home, config)):
        for name in (f".{host}", *FOLDERS):
            yield (claude if name == ".claude" else root / name) / "skills", name == ".claude"
        for plugin in _enabled_plugins(claude, config):
            yield plugin / "skills", True
        yield root / ".codex" / "skills" / ".system", False


def _enabled_plugins(settings: Path, config: Path) -> Iterator[Path]:
    enabled = _section(settings / "settings.json", "enabledPlugins")
    enabled |= _section(settings / "settings.local.json", "enabledPlugins")
    installed = _section(config / "plugins" / "installed_plugins.json", "plugins")
    for name, copies in installed.items():
        for copy in copies if enabled.get(name) and isinstance(copies, list) else ():
            if isinstance(copy, dict) and isinstance(path := copy.get("installPath"), str):
                yield Path(path)


def _section(path: Path, key: str) -> dict[str, Any]:
    try:
        return dict(jsontext.parse(path.read_bytes())[key])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _name(skill: Path) -> str | None:
    if not skill.is_file():
        return None
    try:
        with skill.open(encoding="utf-8-sig", errors="replace") as file:
            front = _FRONT_MATTER.match(file.read(2**16))
    except OSError:
        return None
    name = front and _DESCRIPTION.search(front[1]) and _NAME.search(front[1])
    return name[2] if name else None


def build_plugin(env: Mapping[str, str], project: str, host: str) -> str | None:
    """The plugin's folder. With no skills, or on any error, None: the session starts without."""
    key = hashlib.sha256(os.fsencode(f"{host}\0{project}")).hexdigest()[:12]
    plugin = Path(files.cache_home(env), "skills", key)
    manifest = {"name": host, "version": __version__, "description": "Skills from other programs"}
    try:
        if not (found := discover(env, project, host)):
            return None
        with open(plugin / "lock", "w", opener=files.open_private) as lock:
            locks.lock(lock)
            path = str(plugin / ".claude-plugin" / "plugin.json")
            files.replace_file(path, json.dumps(manifest).encode())
            _link(Path(files.private_dir(str(plugin / "skills"))), found)
    except OSError:
        return None
    return str(plugin)


def _link(parent: Path, wanted: Mapping[str, Path]) -> None:
    """Links that are right are left alone, as another session may be reading through them."""
    for link in parent.iterdir():
        if link.readlink() != wanted.get(link.name):
            link.unlink()
    for name, folder in wanted.items():
        if not (parent / name).is_symlink():
            (parent / name).symlink_to(folder)
