"""How values are written on a card."""

import json
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from envoy_channel.delivery.framing import defuse
from envoy_channel.protocol import text as words
from envoy_channel.protocol.http import Json

MAX_DEPTH = 24
HEAD_LENGTH = 120

_quote = json.JSONEncoder(ensure_ascii=False).encode
_BARE = bytes(set(range(0x20, 0x100)) - set(b':,"\\[]{}'))
_ODD = re.compile(r"|true|false|null|[-+# ].*|[\d.]+(?:[eE][-+]?\d+)?", re.DOTALL)


def card(fields: Json) -> str:
    try:
        lines = ["envoy:"]
        text = "\n".join(lines) if _plain(fields, "  ", lines) else _toon(fields)
    except ValueError:  # TOON cannot spell half a surrogate pair, which a cut string may end in.
        text = _toon(json.loads(json.dumps(fields, ensure_ascii=False).encode(errors="replace")))
    return defuse(text)


def _toon(fields: Json) -> str:
    import toon_format  # Most sessions start without needing it.

    return toon_format.encode({"envoy": fields})


def _plain(fields: Json, indent: str, lines: list[str]) -> bool:
    """Lay out nested objects of ordinary strings, as the library would in three times as long.

    Most cards hold nothing else. False for any that does, which the library then takes whole.
    """
    for key, value in fields.items():
        if not (key.isidentifier() and key.isascii()):
            return False
        if type(value) is dict and value and not all(type(v) is dict for v in value.values()):
            lines.append(f"{indent}{key}:")
            if not _plain(value, indent + "  ", lines):
                return False
        elif type(value) is not str or (written := _string(value)) is None:
            return False
        else:
            lines.append(f"{indent}{key}: {written}")
    return True


def _string(value: str) -> str | None:
    if _ODD.fullmatch(value):
        return None
    special = value.encode().translate(None, _BARE)
    if special.translate(None, b':,"\\[]{}\n\r\t'):
        return None
    return _quote(value) if special or value[-1] == " " else value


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
