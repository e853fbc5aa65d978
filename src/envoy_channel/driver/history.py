"""What a turn sends, given the host's history and how much of it the session holds. No I/O."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from envoy_channel.cards import framing
from envoy_channel.driver.records import OWN, History, Message

_PICTURE = re.compile(r"data:(image/[\w.+-]+);base64,")
_LABELS = {"user": "User", "note": "Note", "assistant": "Assistant", "tool": "Tool result"}
_MISSED = "This conversation went on without you. For context, here is what you missed:"
_NOW = "That was the past. Answer what follows."
_NOTE = "A note from {host}, the program you run in. These are not the person's words:"


@dataclass(frozen=True)
class HistoryPosition:
    """How far into the spoken messages a session has come."""

    seen: int = 0
    answered: bool = False
    """It has given an answer since, which the host may or may not have kept."""


@dataclass(frozen=True)
class TurnInput:
    """What one turn writes to Claude Code. For `verbatim`, see `RunningClaude.send`."""

    text: str
    pictures: Sequence[str]
    verbatim: bool

    @property
    def is_command(self) -> bool:
        """Whether Claude Code reads it as a skill or a command of its own."""
        return not self.verbatim and self.text.startswith("/")


def spoken(history: History) -> list[Message]:
    """The history without Claude Code's own calls, which its session holds already."""
    return [
        entry for entry in history if isinstance(entry, Message) and not entry.id.startswith(OWN)
    ]


def unseen(messages: Sequence[Message], position: HistoryPosition) -> Sequence[Message]:
    rest = messages[position.seen :]
    return rest[1:] if position.answered and rest and rest[0].role == "assistant" else rest


def compose(messages: Sequence[Message], host: str) -> TurnInput | None:
    """The prompt for messages that the session has not seen. None if they ask for nothing."""
    start = next((n for n in range(len(messages), 0, -1) if messages[n - 1].role == "assistant"), 0)
    new = [m for m in messages[start:] if _asks(m) and (m.text.strip() or m.pictures)]
    if not new:
        return None
    parts = [m.text if m.role == "user" else note(m.text, host) for m in new]
    if missed := transcript([*messages[:start], *(m for m in messages[start:] if not _asks(m))]):
        parts = [_MISSED, missed, _NOW, *parts]
    pictures = next((m.pictures for m in reversed(new) if m.role == "user"), ())
    verbatim = bool(missed) or any(m.role == "note" for m in new)
    return TurnInput("\n\n".join(parts), pictures, verbatim)


def _asks(message: Message) -> bool:
    return message.role in ("user", "note")


def note(text: str, host: str) -> str:
    return f"{_NOTE.format(host=host)}\n{quoted(text)}"


def transcript(messages: Sequence[Message]) -> str:
    return "\n\n".join(
        f"{_LABELS[message.role]}:\n{quoted(message.text)}"
        for message in messages
        if message.role in _LABELS and message.text.strip()
    )


def quoted(text: str) -> str:
    """No line of it can pass for a label of ours, and no tag for Claude Code's own."""
    return "\n".join(f"> {line}" for line in framing.defuse(text).splitlines())


def user_frame(
    message_id: str, text: str, pictures: Sequence[str] = (), *, verbatim: bool
) -> dict[str, Any]:
    content: list[dict[str, Any]] = [
        {
            "type": "image",
            "source": {"type": "base64", "media_type": found[1], "data": url[found.end() :]},
        }
        for url in pictures
        if (found := _PICTURE.match(url))
    ]
    if text.strip() or not content:
        content.append({"type": "text", "text": text})
    frame = {"type": "user", "uuid": message_id, "message": {"role": "user", "content": content}}
    return frame | {"client_composed": True} if verbatim else frame
