"""Reads the fields of a request's body. Null counts as absent; unknown keys are ignored."""

import re
from collections.abc import Collection
from typing import Any, TypeVar

from envoy_channel.hub.limits import LABEL_LENGTH, NAME_BYTES
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.util.errors import Refusal

T = TypeVar("T")

_KINDS = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    list: "an array",
    dict: "an object",
}
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def bad(name: str, problem: str, status: int = 400) -> Refusal:
    return Refusal(status, f"{name} {problem}", expected=[name])


def optional(body: Json, name: str, default: T) -> T:
    """The field, which must have the type of `default`."""
    value: Any = body.get(name)
    if value is None:
        return default
    if type(value) is not type(default):
        raise bad(name, f"must be {_KINDS[type(default)]}")
    if isinstance(value, str) and not value.isascii():
        # Half of a pair, left by a cut in JavaScript, cannot be written as UTF-8.
        value = _LONE_SURROGATE.sub("\ufffd", value)
    found: T = value
    return found


def required(body: Json, name: str) -> str:
    value = optional(body, name, "")
    if not value or value.isspace():
        raise bad(name, "is required")
    return value


def short(body: Json, name: str) -> str:
    """An id or a key, which would mean something else if it were cut."""
    value = optional(body, name, "").strip()
    if len(value.encode()) > NAME_BYTES:
        raise bad(name, f"can have at most {NAME_BYTES} bytes", 413)
    return value


def label(body: Json, name: str) -> str:
    """Text that is only shown, and so is cut rather than refused."""
    return optional(body, name, "")[:LABEL_LENGTH]


def choice(body: Json, name: str, choices: Collection[str]) -> str:
    value = optional(body, name, "")
    if value and value not in choices:
        raise bad(name, f"must be one of {', '.join(choices)}")
    return value


def strings(body: Json, name: str) -> list[str]:
    values: list[str] = optional(body, name, [])
    if not all(isinstance(value, str) for value in values):
        raise bad(name, "must be an array of strings")
    return values


def session_id(body: Json, name: str = "session_id") -> str:
    required(body, name)
    if not subjects.is_session_id(value := short(body, name)):
        raise bad(name, "can hold only letters, digits, - _ = / and single dots")
    return value


def role(body: Json) -> str:
    required(body, "role")
    if not re.fullmatch(subjects.ROLE_NAME, value := short(body, "role")):
        raise bad("role", "can hold only lower-case letters, digits, and - or _ after the first")
    return value


def topic(text: str, name: str, *, pattern: bool) -> str:
    try:
        (subjects.check_pattern if pattern else subjects.check_subject)(text)
    except subjects.BadSubject as error:
        too_long = len(text.encode(errors="replace")) > subjects.MAX_SUBJECT_BYTES
        raise Refusal(413 if too_long else 400, str(error), expected=[name]) from error
    return text
