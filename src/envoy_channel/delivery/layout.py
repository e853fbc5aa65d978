"""How values are written on a card."""

import json
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import toon_format

from envoy_channel.delivery.framing import defuse
from envoy_channel.protocol import text as words
from envoy_channel.protocol.http import Json

MAX_DEPTH = 24
HEAD_LENGTH = 120


def card(fields: Json) -> str:
    try:
        text = toon_format.encode({"envoy": fields})
    except ValueError:  # TOON cannot spell half a surrogate pair, which a cut string may end in.
        mended = json.loads(json.dumps(fields, ensure_ascii=False).encode(errors="replace"))
        text = toon_format.encode({"envoy": mended})
    return defuse(text)


def moment(milliseconds: int | None) -> str:
    return "unknown" if milliseconds is None else _second(milliseconds // 1000)


@lru_cache(maxsize=4)
def _second(seconds: int) -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
    except (OverflowError, ValueError, OSError):
        return "unknown"


def head(text: object) -> str:
    """The start of `text` on one line."""
    return words.head(words.one_line(str(text)[: HEAD_LENGTH * 40]), HEAD_LENGTH + 1)


def structured(payload: str) -> Any:
    """`payload` as data if it is a JSON object or list that can be laid out; else as it is.

    A bare number stays text, so that "1.10" is not shown as 1.1. Deep nesting stays text because
    indenting it would multiply its size.
    """
    if not payload.lstrip().startswith(("{", "[")):
        return payload
    try:
        value = json.loads(payload)
    except (ValueError, RecursionError):
        return payload
    shallow = payload.count("{") + payload.count("[") <= MAX_DEPTH or _is_shallow(value)
    return value if shallow else payload


def _is_shallow(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            member
            for holder in level
            for member in (holder.values() if isinstance(holder, dict) else holder)
            if isinstance(member, dict | list)
        ]
    return not level
