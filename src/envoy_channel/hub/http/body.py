"""The bodies of requests and answers. A request's is checked against a record of `protocol`."""

import re
from typing import TypeVar

from pydantic_core import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from envoy_channel.hub import validators
from envoy_channel.hub.limits import BODY_BYTES
from envoy_channel.protocol.http import Json
from envoy_channel.util import quick_json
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


def json_response(value: object, status: int = 200) -> Response:
    return Response(quick_json.encode(value), status, media_type="application/json")


def is_json(request: Request) -> bool:
    kind = request.headers.get("content-type", "").partition(";")[0]
    return kind.strip().lower() == "application/json"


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
    if not is_json(request):
        raise Refusal(415, "Content-Type must be application/json")
    try:
        body = quick_json.parse(await read_body(request, BODY_BYTES))
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise Refusal(400, "invalid json")
    return checked(body, record)


def checked(body: Json, record: type[Record]) -> Record:
    """`body` as a `record`, without the keys that it does not have. A refusal names the field."""
    try:
        valid: Record = validators.of_request(record).validate_python(body, strict=True)  # type: ignore[arg-type]
    except ValidationError as invalid:
        error = invalid.errors(include_input=False)[0]
        field = [part for part in error["loc"] if isinstance(part, str)][-1]
        problem = _PROBLEMS.get(error["type"]) or re.sub(r"^\w+ should", "must", error["msg"])
        status = 413 if error["type"] == "too_long" else 400
        raise Refusal(status, f"{field} {problem}", expected=[field]) from None
    return valid
