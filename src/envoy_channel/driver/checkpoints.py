"""What each turn did, so that a rewind can say what it put back and what it could not."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from envoy_channel.driver.permissions import EDITING_TOOLS, edited_path
from envoy_channel.driver.records import Started, Step

KEPT = 50

_CHANGES_NO_FILE = frozenset(
    ("Read", "Grep", "Glob", "LS", "WebFetch", "WebSearch", "Skill", "ToolSearch", "TodoWrite")
)


@dataclass
class Checkpoint:
    """The files as they were when the message with this id opened a turn."""

    id: str
    edited: list[str] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)

    def add(self, event: Started | Step) -> None:
        if isinstance(event, Started):
            is_tracked = event.tool in EDITING_TOOLS and not event.by_subagent
            if not is_tracked and event.tool not in _CHANGES_NO_FILE:
                call = f"{event.tool} {event.argument}".strip()
                self.untracked.append(f"{call} (by a subagent)" if event.by_subagent else call)
        elif event.name in ("write", "edit", "NotebookEdit"):
            path = event.arguments.get("path") or edited_path(event.arguments)
            if not (event.is_error or event.by_subagent or path in self.edited):
                self.edited.append(path)


@dataclass(frozen=True)
class Rewound:
    restored: list[str]
    """The files that Claude Code's editing tools had changed."""
    not_undone: list[str]
    """Shell commands, other tools, and edits by subagents. Their changes stay."""


def summarise(undone: Sequence[Checkpoint]) -> Rewound:
    return Rewound(
        list(dict.fromkeys(path for turn in undone for path in turn.edited)),
        [call for turn in undone for call in turn.untracked],
    )
