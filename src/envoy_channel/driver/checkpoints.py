"""What each turn did, so that a rewind can say what it put back and what it could not. No I/O."""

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
            if event.tool not in _CHANGES_NO_FILE and event.tool not in EDITING_TOOLS:
                self.untracked.append(f"{event.tool} {event.argument}".strip())
        elif event.name in ("write", "edit", "NotebookEdit") and not event.is_error:
            path = event.arguments.get("path") or edited_path(event.arguments)
            if path not in self.edited:
                self.edited.append(path)


@dataclass(frozen=True)
class Rewound:
    restored: list[str]
    """The files that Claude Code's editing tools had changed."""
    not_undone: list[str]
    """The shell commands, subagents and other tools that ran. What they changed stays changed."""


def summarise(undone: Sequence[Checkpoint]) -> Rewound:
    return Rewound(
        list(dict.fromkeys(path for turn in undone for path in turn.edited)),
        [call for turn in undone for call in turn.untracked],
    )
