"""What a rewind needs: what each turn did, and copies of the files that it will overwrite.

Claude Code puts back every file that it has edited in the session, in whichever turn. That takes
with it whatever the person, or a shell command, has done to those files since.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from envoy_channel.driver.permissions import EDITING_TOOLS, edited_path
from envoy_channel.driver.records import Started, Step
from envoy_channel.util import files

KEPT = 50

_CHANGES_NO_FILE = frozenset(
    ("Read", "Grep", "Glob", "LS", "WebFetch", "WebSearch", "Skill", "ToolSearch", "TodoWrite")
)


@dataclass
class Checkpoint:
    """The files as they were when the message with this id opened a turn."""

    id: str
    untracked: list[str] = field(default_factory=list)

    def add(self, event: Started) -> None:
        is_tracked = event.tool in EDITING_TOOLS and not event.by_subagent
        if not is_tracked and event.tool not in _CHANGES_NO_FILE:
            call = f"{event.tool} {event.argument}".strip()
            self.untracked.append(f"{call} (by a subagent)" if event.by_subagent else call)


@dataclass(frozen=True)
class Rewound:
    restored: list[str]
    """The files that the rewind changed or removed."""
    not_undone: list[str]
    """Shell commands, other tools, and edits by subagents. Their changes to other files stay."""
    backup: str
    """A folder with the restored files as they were just before, each under its whole path."""


def edited_by(step: Step) -> str | None:
    """The file that an editing tool was used on. Claude Code tracks it even if the edit failed."""
    if step.name not in ("write", "edit", "NotebookEdit"):
        return None
    return str(step.arguments.get("path") or edited_path(step.arguments))


def back_up(paths: Iterable[str], folder: str) -> None:
    for path in paths:
        data = _content(Path(path))
        if data is not None:
            files.replace_file(str(_copy(path, folder)), data)


def keep_changed(paths: Iterable[str], folder: str) -> list[str]:
    """Those of `paths` that have changed since `back_up`. The copies of the others are deleted."""
    changed = []
    for path in paths:
        copy = _copy(path, folder)
        if _content(Path(path)) != _content(copy):
            changed.append(path)
        else:
            copy.unlink(missing_ok=True)
    return changed


def _copy(path: str, folder: str) -> Path:
    return Path(folder, path.lstrip("/"))


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
