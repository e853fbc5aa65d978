"""How values are written on a card."""

import json
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from typing import Any

from envoy_channel.cards.framing import defuse
from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext
from envoy_channel.util import text as words

MAX_DEPTH = 24
HEAD_LENGTH = 120


def card(fields: Json) -> str:
    """`fields` as TOON under the key `envoy`, with nothing in it that could pass as framing."""
    import toons  # Most sessions never get a card of this kind.

    try:
        text = toons.dumps({"envoy": fields})
    except (ValueError, TypeError):  # Half a surrogate pair, which a path may hold, is not TOON.
        mended = jsontext.parse_foreign(jsontext.compact_ascii(fields))
        text = toons.dumps({"envoy": mended})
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


def structured(payload: str, *, quote_numbers: bool = False) -> Any:
    """`payload` as data, if it is a JSON object or list that a card can show unchanged.

    Anything else stays text: a repeated key, of which only one would be shown; a number that would
    be respelled, as 3.10 to 3.1; and deep nesting, whose indentation would multiply its size. With
    `quote_numbers` such a number becomes a string instead, for a caller that must have the data.
    """
    if not payload.lstrip().startswith(("{", "[")):
        return payload
    try:
        value = _decoder(quote_numbers).decode(jsontext.well_formed(payload))
    except (ValueError, RecursionError):
        return payload
    shallow = payload.count("{") + payload.count("[") <= MAX_DEPTH or _is_shallow(value)
    return value if shallow else payload


@cache
def _decoder(quote_numbers: bool) -> json.JSONDecoder:
    number = partial(_number, quote=quote_numbers)
    return json.JSONDecoder(
        object_pairs_hook=_object, parse_int=number, parse_float=number, parse_constant=number
    )


def _object(pairs: list[tuple[str, Any]]) -> Json:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


def _number(written: str, *, quote: bool) -> int | float | str:
    value = int(written) if written.lstrip("-").isdigit() else float(written)
    # TOON writes a number's shortest digits, with no exponent and no ".0".
    if repr(value) == written and "e" not in written and not written.endswith(".0"):
        return value
    if quote:
        return written
    raise ValueError("a number would be respelled")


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
