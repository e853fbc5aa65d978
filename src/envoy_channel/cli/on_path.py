"""Putting `claude-envoy` on the person's PATH. Claude Code does that for its own shell only."""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from envoy_channel import programs
from envoy_channel.hosts import installer
from envoy_channel.util import files

NAME = "claude-envoy"

_HEADING = "#!/bin/sh\n# Written by `claude-envoy setup`."
_INSTALLED_RELEASE = """\
{heading} It runs the installed release of the plugin.
{choice}
[ ! -x "$program" ] || exec "$program" "$@"
echo "claude-envoy: the plugin has been removed; install it again, or delete $0" >&2
exit 1
"""


def plugin_root() -> Path:
    return Path(programs.PACKAGE).parents[1]


def spelling(root: Path) -> str:
    """How to run this copy from a shell whose PATH may lack it, as Claude Code's has it."""
    shim = root / "bin" / NAME
    return shlex.quote(str(shim)) if shim.is_file() else NAME


def free_place(env: Mapping[str, str], root: Path) -> Path | None:
    """Where to put the command. None if it is on the PATH, or is there, or pip installed it."""
    place = _place(env)
    if shutil.which(NAME, path=env.get("PATH")) or place.exists():
        return None
    return place if (root / "bin" / NAME).is_file() else None


def install(place: Path, root: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)  # A link to a copy that has gone.
    if installer.is_cached_plugin(str(root)):  # A link would die with this release.
        choice = installer.choose_release(str(root))
        place.write_text(_INSTALLED_RELEASE.format(heading=_HEADING, choice=choice))
        place.chmod(0o755)
    else:
        place.symlink_to(root / "bin" / NAME)


def remove(env: Mapping[str, str], root: Path) -> Path | None:
    """Undo `install`, and say where. What pip or uv has put there stays."""
    place = _place(env)
    is_our_link = place.is_symlink() and place.readlink() == root / "bin" / NAME
    if not (is_our_link or installer.read_text(str(place)).startswith(_HEADING)):
        return None
    place.unlink()
    return place


def _place(env: Mapping[str, str]) -> Path:
    return Path(files.home(env), ".local", "bin", NAME)


def is_searched(env: Mapping[str, str], place: Path) -> bool:
    return place.parent in map(Path, env.get("PATH", "").split(os.pathsep))
