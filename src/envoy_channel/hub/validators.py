"""Builds a pydantic validator from a `TypedDict` or a `NamedTuple`. Unknown keys are left out.

It needs only pydantic's core. The rest of pydantic takes 50 ms and 4 MiB to load, which a hub that
only carries mail is spared, and before Python 3.12 it refuses the standard `TypedDict`.
"""

import functools
import re
import typing
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required

from pydantic_core import CoreSchema, PydanticCustomError, SchemaValidator, core_schema

from envoy_channel.hub.limits import KEY_BYTES, LABEL_LENGTH
from envoy_channel.protocol import subjects


@functools.cache
def of_request(record: type) -> SchemaValidator:
    """In a request, null counts as absent."""
    return SchemaValidator(_schema(record, is_request=True))


@functools.cache
def of_stored(record: type) -> SchemaValidator:
    return SchemaValidator(_schema(record, is_request=False))


def _schema(hint: Any, *, is_request: bool) -> CoreSchema:
    """`Annotated` adds the name of a rule, or the range of a string's lengths."""
    inner = functools.partial(_schema, is_request=is_request)
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin is Annotated and isinstance(lengths := arguments[1], range):
        return core_schema.str_schema(min_length=lengths[0], max_length=lengths[-1])
    if origin is Annotated:
        return _RULES[arguments[1]]
    if origin in (Required, NotRequired):
        return inner(arguments[0])
    if origin is Literal:
        return core_schema.literal_schema(list(arguments))
    if origin in (typing.Union, UnionType) and arguments[1:] == (NoneType,):
        return core_schema.nullable_schema(inner(arguments[0]))
    if origin is list:
        return core_schema.list_schema(inner(arguments[0]), fail_fast=True)
    if origin is dict:
        return core_schema.dict_schema(inner(arguments[0]), inner(arguments[1]))
    return _PLAIN.get(hint) or _record_schema(hint, is_request=is_request)


def _record_schema(record: Any, *, is_request: bool) -> CoreSchema:
    hints = typing.get_type_hints(record, include_extras=True)
    schemas = {name: _schema(hint, is_request=is_request) for name, hint in hints.items()}
    is_dict = typing.is_typeddict(record)
    optional = record.__optional_keys__ if is_dict else record._field_defaults
    fields = {
        name: core_schema.typed_dict_field(schema, required=name not in optional)
        for name, schema in schemas.items()
    }
    checked = core_schema.typed_dict_schema(fields)
    if not is_dict:
        return core_schema.no_info_after_validator_function(lambda given: record(**given), checked)
    if not is_request:
        return checked
    choices = {name for name, schema in schemas.items() if schema["type"] == "literal"}
    drop_absent = functools.partial(_without_absent, choices)
    return core_schema.no_info_before_validator_function(drop_absent, checked)


def _without_absent(choices: set[str], given: object) -> object:
    """Null counts as absent, and so does an empty choice."""
    if not isinstance(given, dict):
        return given
    return {
        name: value
        for name, value in given.items()
        if value is not None and (value != "" or name not in choices)
    }


def _text(value: str) -> str:
    if not value or value.isspace():
        raise PydanticCustomError("blank", "is required")
    return value


def _key(value: str) -> str:
    value = value.strip()
    if len(value.encode(errors="replace")) > KEY_BYTES:
        raise PydanticCustomError("too_long", "can have at most {most} bytes", {"most": KEY_BYTES})
    return value


def _session_id(value: str) -> str:
    value = _key(_text(value))
    if not subjects.is_session_id(value):
        raise PydanticCustomError("shape", "can hold only letters, digits, - _ = / and single dots")
    return value


def _role(value: str) -> str:
    value = _key(_text(value))
    if not re.fullmatch(subjects.ROLE_NAME, value):
        raise PydanticCustomError("shape", subjects.ROLE_RULE)
    return value


def _string(rule: Callable[[str], str]) -> CoreSchema:
    return core_schema.no_info_after_validator_function(rule, core_schema.str_schema())


_PLAIN: dict[object, CoreSchema] = {
    Any: core_schema.any_schema(),
    NoneType: core_schema.none_schema(),
    str: core_schema.str_schema(),
    int: core_schema.int_schema(),
    float: core_schema.float_schema(),
    bool: core_schema.bool_schema(),
}
_WHOLE = core_schema.int_schema(ge=0, lt=2**53)
"""JavaScript reads no larger whole number exactly."""
_RULES: dict[str, CoreSchema] = {
    "text": _string(_text),
    "key": _string(_key),
    "label": _string(lambda value: value[:LABEL_LENGTH]),
    "session id": _string(_session_id),
    "role": _string(_role),
    "time": _WHOLE,
    "count": _WHOLE,
}
