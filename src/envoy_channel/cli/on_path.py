"""Putting `claude-envoy` on the person's PATH. Claude Code does that for its own shell only."""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from envoy_channel import programs
from envoy_channel.util import files

NAME = "claude-envoy"

# An update unpacks the plugin into a new folder and later removes the old one, so a link would die.
_NEWEST_VERSION = """\
#!/bin/sh
# Written by `claude-envoy setup`. It runs the newest installed version of the plugin.
exec "$(printf '%s\\n' {versions}/*/bin/claude-envoy | sort -V | tail -n 1)" "$@"
"""


def plugin_root() -> Path:
    return Path(programs.PACKAGE).parents[1]


def free_place(env: Mapping[str, str], root: Path) -> Path | None:
    """Where to put the command. None if it is on the PATH, or is there, or pip installed it."""
    place = Path(files.home(env), ".local", "bin", NAME)
    if shutil.which(NAME, path=env.get("PATH")) or place.exists():
        return None
    return place if (root / "bin" / NAME).is_file() else None


def install(place: Path, root: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)  # A link to a copy that has gone.
    if root.parts[-5:-3] == ("plugins", "cache"):
        place.write_text(_NEWEST_VERSION.format(versions=shlex.quote(str(root.parent))))
        place.chmod(0o755)
    else:
        place.symlink_to(root / "bin" / NAME)


def is_searched(env: Mapping[str, str], place: Path) -> bool:
    return place.parent in map(Path, env.get("PATH", "").split(os.pathsep))
