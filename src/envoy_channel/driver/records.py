"""What a host gives the driver, and what it gets back."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

OWN = "claude_code_"
"""Starts the id of every call that Claude Code made itself."""
DEFAULT_WINDOW = 200_000


@dataclass(frozen=True)
class Message:
    """One entry of the host's history. A `note` is the host's own text, never the person's."""

    role: Literal["user", "note", "assistant", "tool", "system", "developer"]
    text: str
    pictures: Sequence[str] = ()
    """`data:image/…;base64,` URLs. Any other URL is left out."""
    id: str = ""
    """On the record of a host tool's call or result, its `ToolCall.id`."""


@dataclass(frozen=True)
class Said:
    """Text that is not the turn's answer, such as what comes before a tool call."""

    text: str


@dataclass(frozen=True)
class Started:
    """A tool call has begun."""

    id: str
    tool: str
    argument: str
    """Its command, path, pattern or address, cut to one short line."""
    by_subagent: bool = False


@dataclass(frozen=True)
class Progress:
    """A sign of life, for hosts that cut a silent stream."""

    text: str


@dataclass(frozen=True)
class Step:
    """A call that Claude Code has run. The host records it and never runs it."""

    id: str
    name: str
    arguments: Mapping[str, Any]
    output: str
    took_ms: int
    is_error: bool = False
    by_subagent: bool = False


Event: TypeAlias = Said | Started | Progress | Step
OnEvent: TypeAlias = Callable[[Event], None]
History: TypeAlias = Sequence[Message | Step]
Ending: TypeAlias = Literal["answered", "stopped", "over_budget", "refused", "failed", "crashed"]


@dataclass(frozen=True)
class Answer:
    """How a turn ended. Unless it was `answered`, `text` says why."""

    text: str
    ending: Ending = "answered"
    session_id: str | None = None
    turns: int = 0
    cost_usd: float = 0.0
    """The session's running total at list price: take the last, never add them up."""
    billed: bool = False
    """Whether an API key pays for it. On a subscription the cost is only an equivalent."""
    context_tokens: int = 0
    """How full the context is: the input of the turn's last model call."""
    context_window: int = DEFAULT_WINDOW
    output_tokens: int = 0


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]
    wait_read: Callable[[], Awaitable[bool]] | None = field(default=None, compare=False, repr=False)
    """Await it once the tool has returned: whether the model was given the result."""


@dataclass(frozen=True)
class HostTool:
    """A tool that runs in the host. What `run` raises reaches the model as an error result."""

    name: str
    description: str
    run: Callable[[ToolCall], Awaitable[str]]
    schema: Mapping[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})


@dataclass(frozen=True)
class Question:
    """Claude Code asks whether it may use a tool."""

    tool: str
    input: Mapping[str, Any]
    folder: str


Approver: TypeAlias = Callable[[Question], Awaitable[bool]]
