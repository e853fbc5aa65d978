"""Reads a request's body, and checks it against one of the records in `protocol.records`."""

import functools
import re
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired, TypeVar

import typing_extensions
from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError
from starlette.requests import ClientDisconnect, Request

from envoy_channel.hub.limits import BODY_BYTES, KEY_BYTES, LABEL_LENGTH
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext
from envoy_channel.util.errors import Refusal

Record = TypeVar("Record")

_PROBLEMS = {
    "missing": "is required",
    "string_type": "must be a string",
    "int_type": "must be a whole number",
    "bool_type": "must be true or false",
    "list_type": "must be an array",
    "dict_type": "must be an object",
}


async def read_body(request: Request, limit: int) -> bytes:
    """Raises `Refusal`: 413 as soon as the body passes `limit` bytes, 400 if it is cut short."""
    chunks = []
    size = 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            size += len(chunk)
            if size > limit:
                raise Refusal(413, f"a request's body can have at most {limit} bytes")
    except ClientDisconnect:
        raise Refusal(400, "the request was cut short") from None
    return b"".join(chunks)


async def read_record(request: Request, record: type[Record]) -> Record:
    """The request's JSON body, checked."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json":
        raise Refusal(415, "Content-Type must be application/json")
    body = jsontext.parse_object(jsontext.well_formed(await read_body(request, BODY_BYTES)))
    if body is None:
        raise Refusal(400, "invalid json")
    return checked(body, record)


def checked(body: Json, record: type[Record]) -> Record:
    """`body` as a `record`, without the keys that it does not have. A refusal names the field."""
    try:
        valid: Record = _adapter(record).validate_python(body, strict=True)  # type: ignore[arg-type]
    except ValidationError as invalid:
        error = invalid.errors(include_input=False)[0]
        field = [part for part in error["loc"] if isinstance(part, str)][-1]
        problem = _PROBLEMS.get(error["type"]) or error["msg"].replace("Input should", "must")
        status = 413 if error["type"] == "too_long" else 400
        raise Refusal(status, f"{field} {problem}", expected=[field]) from None
    return valid


@functools.cache
def _adapter(record: type) -> TypeAdapter[Any]:
    return TypeAdapter(_with_rules(record))


def _with_rules(hint: Any) -> Any:
    """`hint` as pydantic takes it, with a validator in place of each rule's name.

    Before Python 3.12, pydantic refuses the standard library's `TypedDict`.
    """
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin is Annotated:
        return Annotated[arguments[0], _RULES[arguments[1]]]
    if origin is list:
        return Annotated[origin[_with_rules(arguments[0])], Field(fail_fast=True)]
    if origin in (typing.Required, NotRequired):
        return origin[_with_rules(arguments[0])]
    if not typing.is_typeddict(hint):
        return hint
    hints = typing.get_type_hints(hint, include_extras=True)
    fields = {name: _with_rules(field) for name, field in hints.items()}
    choices = {name for name, field in hints.items() if typing.get_origin(field) is Literal}
    make: Callable[..., Any] = typing_extensions.TypedDict  # type: ignore[assignment]
    record = make(hint.__name__, fields, total=hint.__total__)
    return Annotated[record, BeforeValidator(functools.partial(_without_absent, choices))]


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


_RULES = {
    "text": AfterValidator(_text),
    "key": AfterValidator(_key),
    "label": AfterValidator(lambda value: value[:LABEL_LENGTH]),
    "session id": AfterValidator(_session_id),
    "role": AfterValidator(_role),
    # JavaScript reads no larger whole number exactly.
    "time": Field(ge=0, lt=2**53),
    "count": Field(ge=0, lt=2**53),
}
