"""Checking a request's body and query, with refusals in the words and codes of Dispatch."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from envoy_channel.hub.asks.records import stamp
from envoy_channel.protocol import subjects
from envoy_channel.protocol.asks import NOT_SERVED
from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext
from envoy_channel.util.errors import Refusal
from envoy_channel.util.text import head, utf16_length


def quoted(text: str) -> str:
    """A caller's value, short enough to go into an error."""
    return repr(head(text, 80))


def not_found(what: str, code: str = "NOT_FOUND") -> Refusal:
    return Refusal(404, f"not found: {what}", code=code)


def not_served(what: str) -> Refusal:
    # Not Dispatch's own "no route" 404, which clients retry for seconds in case of a rollout.
    return Refusal(
        400,
        f"the claude-envoy hub does not serve {what}, which needs a Legion Dispatch server. "
        "It serves projects, issues, claims, asks, comments, messages and search",
        code=NOT_SERVED,
    )


def session_id(text: str) -> str:
    if not subjects.is_session_id(text):
        raise Refusal(400, f"{quoted(text)} is not a session id", code="INVALID_SESSION_ID")
    return text


def parse_body(data: bytes) -> Json:
    try:
        body = jsontext.parse(data or b"{}")
        # Encoding refuses half a surrogate pair, which SQLite could not store.
        plain = jsontext.compact(body).encode()
    except (ValueError, RecursionError):
        raise Body.invalid("the body is not valid JSON in UTF-8") from None
    if not isinstance(body, dict):
        raise Body.invalid("the body must be a JSON object")
    if rb"\u0000" in plain.replace(rb"\\", b""):
        raise Body.invalid("the body must not hold the character U+0000")
    return body


def limit(most: int) -> AfterValidator:
    """Caps a list, or a text as JavaScript counts it."""

    def check(value: Any, about: ValidationInfo) -> Any:
        size = utf16_length(value) if isinstance(value, str) else len(value or ())
        if size > most:
            text = f"{about.field_name} is too long: {size}/{most}"
            raise Refusal(400, text, code="CAP_EXCEEDED")
        return value

    return AfterValidator(check)


def unserved(feature: str) -> AfterValidator:
    """For a key that belongs to a part of Dispatch which the hub does not have."""

    def check(value: object) -> None:
        if value:
            raise not_served(feature)

    return AfterValidator(check)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _none_if_blank(text: str | None) -> str | None:
    return text if text and text.strip() else None


def _route(text: str | None) -> str | None:
    if text is None or re.fullmatch(f"role:{subjects.ROLE_NAME}", text):
        return text
    if not text.startswith("session:"):
        raise ValueError("must be session:<id> or role:<name>")
    session_id(text.removeprefix("session:"))
    return text


def _moment(text: str) -> str:
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            return stamp(moment)
    except (ValueError, OverflowError):
        pass
    raise ValueError("must be a time such as 2026-11-03T09:00:00Z")


Text = Annotated[str, AfterValidator(_not_blank)]
OptionalText = Annotated[str | None, AfterValidator(_none_if_blank)]
Prose = Annotated[Text, limit(32_000)]
SessionOrRole = Annotated[OptionalText, limit(300), AfterValidator(_route)]
NoDocuments = Annotated[object, unserved("documents")]
Moment = Annotated[str | None, BeforeValidator(_moment)]
Count = Annotated[int, pydantic.Field(ge=0, lt=2**63)]


class Fields(pydantic.BaseModel, strict=True, extra="forbid", defer_build=True):
    """A JSON object. Null reads as the default.

    An unknown key is refused, since the caller would believe that it was stored.
    """

    code: ClassVar[str] = "INVALID_JSON"
    """What Dispatch calls a fault in it."""

    @classmethod
    def read(cls, given: Mapping[str, object]) -> Self:
        try:
            return cls.model_validate(given)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            raise Body.invalid(f"unknown key {quoted(name)}")
        raise cls.invalid(f"{head(name, 80)}: {fault['msg'].removeprefix('Value error, ')}")

    @classmethod
    def invalid(cls, why: str) -> Refusal:
        return Refusal(400, why, code=cls.code)

    def has(self, key: str) -> bool:
        """Whether the caller sent `key`, even as null."""
        return key in self.model_fields_set

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _null_is_default(cls, value: object, about: ValidationInfo) -> object:
        field = cls.model_fields[about.field_name or ""]
        if value is None and not field.is_required():
            return field.get_default(call_default_factory=True)
        return value


class Body(Fields):
    """A request's body. Any write may say who makes it, whether or not that is recorded."""

    actor: Json | None = None


class Query(Fields, strict=False, extra="ignore"):
    """A request's query, whose values all arrive as text."""

    code = "INVALID_QUERY"
