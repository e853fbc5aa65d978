"""Reading a request's body and query, with a refusal that names the field at fault."""

import json
import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar

from envoy_channel.hub.asks.refusal import Refusal, not_served
from envoy_channel.protocol.http import Json
from envoy_channel.util.text import head, utf16_length

T = TypeVar("T")

_KINDS = {str: "text", bool: "true or false", int: "an integer", list: "a list", dict: "an object"}
_SESSION_ID = r"[A-Za-z0-9_=-]+(?:\.[A-Za-z0-9_=-]+)*"


def stamp(moment: datetime) -> str:
    """RFC 3339 at a fixed width, so that stored times sort as text."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def quoted(text: str) -> str:
    """A caller's value, short enough to go into an error."""
    return repr(head(text, 80))


def session_id(text: str) -> str:
    """`text`, if an inbox can be named after it."""
    if len(text) > 128 or not re.fullmatch(_SESSION_ID, text):
        raise Refusal(400, "INVALID_SESSION_ID", f"{quoted(text)} is not a session id")
    return text


def parse_body(data: bytes) -> Json:
    try:
        body = json.loads(data or b"{}")
        # Encoding refuses half a surrogate pair, which SQLite could not store.
        plain = json.dumps(body, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise Refusal(400, "INVALID_JSON", "the body is not valid JSON in UTF-8") from None
    if not isinstance(body, dict):
        raise Refusal(400, "INVALID_JSON", "the body must be a JSON object")
    if rb"\u0000" in plain.replace(rb"\\", b""):
        raise Refusal(400, "INVALID_JSON", "the body must not hold the character U+0000")
    return body


class Fields:
    """A JSON object whose keys are each read once. Null reads as absent."""

    def __init__(self, values: Any, code: str, name: str = "the body") -> None:
        self._code = code
        if not isinstance(values, dict):
            raise self.invalid(f"{name} must be an object")
        self._values: Json = values
        self._read: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def invalid(self, why: str) -> Refusal:
        return Refusal(400, self._code, why)

    def get(self, key: str, kind: type[T]) -> T | None:
        self._read.add(key)
        value = self._values.get(key)
        if value is not None and type(value) is not kind:
            raise self.invalid(f"{key} must be {_KINDS[kind]}")
        return value

    def optional_text(self, key: str, limit: int) -> str | None:
        """None if absent or blank."""
        text = self.get(key, str)
        return _capped(key, text, limit) if text and not text.isspace() else None

    def text(self, key: str, limit: int) -> str:
        if (text := self.optional_text(key, limit)) is None:
            raise self.invalid(f"{key} is required and must not be blank")
        return text

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.get(key, str)
        if (chosen := default if value is None else value) is None or chosen not in choices:
            raise self.invalid(f"{key} must be one of {', '.join(choices)}")
        return chosen

    def items(self, key: str, most: int) -> list[Any]:
        items = self.get(key, list) or []
        if len(items) > most:
            raise Refusal(400, "CAP_EXCEEDED", f"{key} has too many items: {len(items)}/{most}")
        return items

    def texts(self, key: str, most: int, limit: int) -> list[str]:
        items = self.items(key, most)
        if not all(isinstance(item, str) and item.strip() for item in items):
            raise self.invalid(f"{key} must hold texts that are not blank")
        return [_capped(key, item, limit) for item in items]

    def refuse_unserved(self, **features: str) -> None:
        """Refuse the keys that belong to a part of Dispatch which the hub does not have."""
        for key, feature in features.items():
            self._read.add(key)
            if self._values.get(key):
                raise not_served(feature)

    def refuse_unread(self) -> None:
        """Refuse a key that nothing read, since the caller believes that it was stored."""
        if unread := self._values.keys() - self._read:
            raise Refusal(400, "INVALID_JSON", f"unknown key {quoted(min(unread))}")


def _capped(key: str, text: str, limit: int) -> str:
    if (length := utf16_length(text)) > limit:
        raise Refusal(400, "CAP_EXCEEDED", f"{key} is too long: {length}/{limit}")
    return text


class Query:
    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._pairs = [(key, value) for key, value in pairs if value]

    def all(self, key: str) -> list[str]:
        return [value for name, value in self._pairs if name == key]

    def get(self, key: str) -> str | None:
        return next(iter(self.all(key)), None)

    def number(self, key: str, least: int, most: int, default: int) -> int:
        if (text := self.get(key)) is None:
            return default
        if not re.fullmatch("[0-9]{1,18}", text) or not least <= int(text) <= most:
            raise Refusal(400, "INVALID_QUERY", f"{key} must be a number from {least} to {most}")
        return int(text)

    def moment(self, key: str) -> str | None:
        if (text := self.get(key)) is None:
            return None
        try:
            moment = datetime.fromisoformat(text)
            if moment.tzinfo:
                return stamp(moment)
        except (ValueError, OverflowError):
            pass
        raise Refusal(400, "INVALID_QUERY", f"{key} must be a time such as 2026-11-03T09:00:00Z")
