"""JSON on the path of every message, by orjson. For long-lived programs: it is a library.

orjson takes only strict JSON in valid Unicode, so `jsontext` deals with the rare rest.
"""

from typing import Any

import orjson

from envoy_channel.util import jsontext


def parse(data: str | bytes) -> Any:
    """As `jsontext.parse_foreign`, except that a whole number past 64 bits becomes a float."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return jsontext.parse_foreign(data)


def encode(value: object) -> bytes:
    """`value` as compact UTF-8. Any string survives this, even half a surrogate pair."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return jsontext.compact_ascii(value).encode()
