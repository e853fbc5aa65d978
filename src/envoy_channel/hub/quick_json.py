"""`jsontext` for what the hub does with every message, in a fifth of the time.

pydantic's core does the work. What it refuses, such as half a surrogate pair, is left to
`jsontext`, so the results are the same.
"""

from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from envoy_channel.util import jsontext


def parse(data: bytes) -> Any:
    """The value in `data`, made well formed. Bad input of any kind is a ValueError."""
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        return jsontext.parse(jsontext.well_formed(data))


def encode(value: object) -> bytes:
    """`value` as compact UTF-8."""
    try:
        return to_json(value)
    except PydanticSerializationError:
        return jsontext.encode(value)
