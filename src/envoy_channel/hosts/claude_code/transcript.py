"""Follows a session's transcript, whose format is not documented, and names the rows we know."""

import enum
import glob
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from envoy_channel.hosts.claude_code.config import config_folder
from envoy_channel.hosts.growing_file import GrowingFile
from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext

_SEARCH_SECONDS = 0.5
_OUR_HOOK = "envoy-hook"
_HOOK_FAILURES = ("hook_cancelled", "hook_non_blocking_error", "hook_error_during_execution")


class RowKind(enum.Enum):
    ANSWER = enum.auto()
    """The model wrote this."""
    PROMPT = enum.auto()
    """Text in the user's role that is no tool result."""
    CUT_SHORT = enum.auto()
    """A request ended with no answer. What it carried stays in the conversation."""
    API_ERROR = enum.auto()
    """Cut short, and not by the person."""
    QUEUED = enum.auto()
    UNQUEUED = enum.auto()
    """The person took back what they had typed ahead, and with it what hooks had attached."""
    COMPACTED = enum.auto()
    """A summary replaces every row before this one, but for those in `Row.preserved`."""
    BLOCKED = enum.auto()
    """A hook refused a prompt."""
    HOOK_FAILED = enum.auto()
    """One of our hooks timed out, was cancelled or crashed."""
    BOOKKEEPING = enum.auto()
    """Nothing of it is sent to the model."""
    CONTENT = enum.auto()
    """Any other part of the conversation, kinds that we have never seen included."""


class Row(NamedTuple):
    kind: RowKind
    raw: bytes = b""
    uuid: str | None = None
    parent: str | None = None
    time: float = 0.0
    prompt_id: str | None = None
    preserved: Sequence[object] = ()


def read_row(line: bytes) -> Row:
    fields = jsontext.parse_object(line) or {}
    text = {key: value for key, value in fields.items() if isinstance(value, str)}
    try:
        time = datetime.fromisoformat(text.get("timestamp", "")).timestamp()
    except (ValueError, OverflowError):
        time = 0.0
    parent = text.get("parentUuid") or text.get("logicalParentUuid")  # The second, at a compaction.
    row = Row(_kind(fields), line, text.get("uuid"), parent, time, text.get("promptId"))
    match fields:
        case {"compactMetadata": {"preservedMessages": {"uuids": list(preserved)}}}:
            return row._replace(preserved=preserved)
    return row


def _kind(row: Json) -> RowKind:
    match row:
        case {"isSidechain": True} | {"isCompactSummary": True}:  # A summary may quote a token.
            return RowKind.BOOKKEEPING
        case {"type": "assistant", "isApiErrorMessage": True}:
            return RowKind.API_ERROR
        case {"type": "assistant"}:
            made_up = _member(row, "message").get("model") == "<synthetic>"
            return RowKind.CUT_SHORT if made_up else RowKind.ANSWER
        case {"type": "user"}:
            return _user_kind(_member(row, "message").get("content"))
        case {"type": "queue-operation", "operation": "enqueue"}:
            return RowKind.QUEUED
        case {"type": "queue-operation", "operation": "popAll" | "popOne"}:
            return RowKind.UNQUEUED
        case {"type": "system", "subtype": "compact_boundary"}:
            return RowKind.COMPACTED
        case {"type": "system"}:
            return RowKind.BLOCKED if row.get("preventContinuation") else RowKind.BOOKKEEPING
        case {"type": "attachment"}:
            return _attachment_kind(_member(row, "attachment"))
    return RowKind.CONTENT if "uuid" in row else RowKind.BOOKKEEPING


def _user_kind(content: Any) -> RowKind:
    match content:
        case [{"type": "tool_result"}, *_]:
            return RowKind.CONTENT
        case [{"text": str(text)}] if text.startswith("[Request interrupted by user"):
            return RowKind.CUT_SHORT
    return RowKind.PROMPT


def _attachment_kind(attachment: Json) -> RowKind:
    kind = str(attachment.get("type"))
    if kind in _HOOK_FAILURES and _OUR_HOOK in str(attachment.get("command")):
        return RowKind.HOOK_FAILED
    # The other rows about hooks quote their output, whether or not it was used.
    about_hook = kind.startswith("hook_") and kind != "hook_additional_context"
    return RowKind.BOOKKEEPING if about_hook else RowKind.CONTENT


def _member(row: Json, name: str) -> Json:
    value = row.get(name)
    return value if isinstance(value, dict) else {}


def find(env: Mapping[str, str], session_id: str) -> str | None:
    """The transcript's path, for when no hook has named it or it has moved since."""
    projects = glob.escape(os.path.join(config_folder(env), "projects"))
    return next(glob.iglob(os.path.join(projects, "*", f"{glob.escape(session_id)}.jsonl")), None)


class TranscriptReader:
    """Reads what is added to one conversation's transcript from now on, wherever that is.

    Claude Code moves the file when the session enters or leaves a worktree, and sometimes cuts a
    row out of it.
    """

    def __init__(self, env: Mapping[str, str], conversation_id: str, path: str | None) -> None:
        self._env = env
        self.id = conversation_id
        if not (path and os.path.exists(path)):
            path = find(env, conversation_id)
        self._file = GrowingFile(path, rereads=True) if path else None
        self._searched_at = 0.0
        self.left_at: float | None = None
        """When the session went on to another conversation."""
        self.stopped_at = 0.0
        """When its latest turn ended."""

    @property
    def recorded(self) -> bool:
        return self._file is not None and os.path.exists(self._file.path)

    def rows(self, named_path: str | None, now: float) -> list[Row]:
        if not self.recorded:
            path = named_path if named_path and os.path.exists(named_path) else None
            if not path and now - self._searched_at >= _SEARCH_SECONDS:
                self._searched_at = now
                path = find(self._env, self.id)
            if path:
                self._file = GrowingFile(path, from_start=True, rereads=True)
        return [read_row(line) for line in self._file.new_lines()] if self._file else []
