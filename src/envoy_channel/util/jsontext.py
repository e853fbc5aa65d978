"""Reading and writing JSON, the same way everywhere."""

from __future__ import annotations

import json
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_compact_ascii = json.JSONEncoder(separators=(",", ":")).encode
# An escaped backslash and a whole pair are matched too, so that no part of them passes for a half.
_ESCAPES = r"(?P<whole>\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w"


def parse(data: str | bytes) -> Any:
    """The value in `data`. Bad input of any kind, deep nesting included, is a ValueError."""
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def parse_object(data: str | bytes) -> dict[str, Any] | None:
    """The JSON object in `data`, or None if it holds anything else."""
    try:
        value = parse(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def parse_foreign(data: str | bytes) -> Any:
    """`parse`, for JSON from another program, which is made `well_formed` first."""
    return parse(well_formed(data))


def well_formed(data: str | bytes) -> str:
    """JSON from another program, with U+FFFD for each bad byte and half of a surrogate pair.

    JavaScript leaves such a half when it cuts a string. Python's parser lets it through, and it
    then fails wherever the text is next encoded.
    """
    text = data if isinstance(data, str) else data.decode(errors="replace").removeprefix("\ufeff")
    if "\\u" not in text or ("\\ud" not in text and "\\uD" not in text):
        return text
    return re.sub(_ESCAPES, lambda found: found["whole"] or "\ufffd", text)


def compact(value: object) -> str:
    """`value` with no spaces, and its text unescaped: the shortest form, and the one to read."""
    return _compact(value)


def compact_ascii(value: object) -> str:
    """`value` with no spaces, in ASCII. Any string survives this, even half a surrogate pair."""
    return _compact_ascii(value)


def encode(value: object) -> bytes:
    """`value` as compact UTF-8. Half a surrogate pair, which UTF-8 cannot hold, becomes `?`."""
    return _compact(value).encode(errors="replace")
