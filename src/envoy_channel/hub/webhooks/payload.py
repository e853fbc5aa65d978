"""The base of the models that read GitHub's and Slack's JSON."""

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_serializer,
)
from pydantic_core import PydanticUseDefault


class Payload(BaseModel):
    """An object of another service's, in which any field may be absent, null or of another type.

    Such a field reads as its default. Refusing the event would lose it, since GitHub never sends
    one again. An object that was absent is false.
    """

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _or_default(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            raise PydanticUseDefault from None

    @model_serializer(mode="wrap")
    def _without_defaults(self, dump: SerializerFunctionWrapHandler) -> dict[str, object]:
        """What was absent stays absent when it is stored."""
        return {name: value for name, value in dump(self).items() if value}

    def __bool__(self) -> bool:
        return bool(self.model_fields_set)
