"""Copies of the files that a rewind is about to overwrite.

Claude Code puts back every file that it has edited in the session, in whichever turn. That takes
with it whatever the person, or a shell command, has done to those files since.
"""

from collections.abc import Iterable
from pathlib import Path

from envoy_channel.util import files


def save(paths: Iterable[str], folder: str) -> None:
    for path in paths:
        if (data := _content(Path(path))) is not None:
            files.replace_file(str(_copy(path, folder)), data)


def keep_changed(paths: Iterable[str], folder: str) -> list[str]:
    """Those of `paths` that have changed since `save`. The copies of the others are deleted."""
    changed = []
    for path in paths:
        if _content(Path(path)) != _content(copy := _copy(path, folder)):
            changed.append(path)
        else:
            copy.unlink(missing_ok=True)
    return changed


def _copy(path: str, folder: str) -> Path:
    return Path(folder, path.lstrip("/"))


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
