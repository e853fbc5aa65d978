"""What Claude Code tells a hook on stdin, and what a hook prints for the model."""

from __future__ import annotations

import json
import os
import sys

from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError


class HookEvent:
    """A hook's input."""

    def __init__(self, payload: dict[str, object]) -> None:
        self._payload = payload

    @classmethod
    def read(cls) -> HookEvent:
        payload = jsontext.parse_object(sys.stdin.buffer.read())
        if payload is None:
            raise EnvoyError("a hook takes a JSON object on stdin")
        return cls(payload)

    def get(self, field: str) -> str | None:
        """A field that names something, unless it is absent or blank."""
        value = self._payload.get(field)
        if not isinstance(value, str) or not value.strip():
            return None
        if not _can_be_a_name(value):
            raise EnvoyError(f"the hook's {field} holds a character that no path or id can")
        return value

    def require(self, field: str) -> str:
        if value := self.get(field):
            return value
        raise EnvoyError(f"the hook's input has no {field}")

    @property
    def project(self) -> str:
        given = os.environ.get("CLAUDE_PROJECT_DIR", "")
        return given if given.strip() else self.get("cwd") or os.getcwd()

    @property
    def env(self) -> dict[str, str]:
        """The environment, with the session that this event is about."""
        session_id = self.get("session_id")
        return {**os.environ, **({"CLAUDE_CODE_SESSION_ID": session_id} if session_id else {})}


def _can_be_a_name(text: str) -> bool:
    """Whether the system takes it as a path, an argument or a variable's value."""
    try:
        return b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False


def print_context(event_name: str, text: str) -> None:
    output = {"hookEventName": event_name, "additionalContext": text}
    print(json.dumps({"hookSpecificOutput": output}), flush=True)


def log(text: object) -> None:
    print(f"envoy: {text}", file=sys.stderr, flush=True)


def defused(text: str) -> str:
    """Printable `text` with nothing left in it that could pass as Claude Code's own framing."""
    if "<" not in text:  # Compiling the pattern would cost a tenth of a hook's time.
        return text
    from envoy_channel.cards.framing import defuse

    return defuse(text)
