"""How a tool is defined. The catalog, validation and dispatch all come from this."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from envoy_channel.cards.framing import defuse
from envoy_channel.protocol.http import Json
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.session import Session
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError


class Arguments(BaseModel):
    """An unknown argument is refused: dropping a misspelt one would do the wrong thing quietly."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class RawArguments(Arguments):
    """For a tool that words its own refusals. Its arguments are in `model_extra`."""

    model_config = ConfigDict(extra="allow")


class ToolResult(NamedTuple):
    text: str
    batch: Batch | None = None
    """The mail that the text shows. Whoever called the tool must settle it."""


A = TypeVar("A", bound=Arguments)


@dataclass(frozen=True)
class Tool(Generic[A]):
    name: str
    description: str
    arguments: type[A]
    run: Callable[[Session, A], Awaitable[object]]
    """Any result but a `ToolResult` is sent as JSON. It is cancelled if the request is."""
    read_only: bool = False
    schema: Json | None = None
    """Listed in place of the one that `arguments` implies."""
    up_front: bool = False
    """Claude Code lists it with every request, so the model need not search for it first."""

    async def call(self, session: Session, given: Json) -> ToolResult:
        try:
            arguments = self.arguments.model_validate(given)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
            takes = ", ".join(self.arguments.model_fields) or "no arguments"
            text = f"{self.name} was not called: {'; '.join(problems)}. It takes {takes}."
            raise EnvoyError(text) from None
        result = await self.run(session, arguments)
        if isinstance(result, ToolResult):
            return result
        text = jsontext.compact(result)
        # A look-up passes on what others wrote, such as their titles.
        return ToolResult(defuse(text) if self.read_only else text)

    def listing(self) -> Json:
        schema = self.schema or self.arguments.model_json_schema(schema_generator=_Plain)
        listing: Json = {"name": self.name, "description": self.description, "inputSchema": schema}
        if self.read_only:
            listing["annotations"] = {"readOnlyHint": True}
        if self.up_front:
            listing["_meta"] = {"anthropic/alwaysLoad": True}
        return listing


def tool(
    arguments: type[A], *, read_only: bool = False, up_front: bool = False
) -> Callable[[Callable[[Session, A], Awaitable[object]]], Tool[A]]:
    """Makes a tool of a function, under its name and with its docstring as the description."""

    def define(run: Callable[[Session, A], Awaitable[object]]) -> Tool[A]:
        paragraphs = (inspect.getdoc(run) or "").split("\n\n")
        description = "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
        return Tool(run.__name__, description, arguments, run, read_only, up_front=up_front)

    return define


class _Plain(GenerateJsonSchema):
    """A schema with nothing in it that costs the model tokens and tells it nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        whole = super().model_schema(schema)
        return {key: value for key, value in whole.items() if key not in ("title", "description")}
