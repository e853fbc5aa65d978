"""The failures that are reported rather than crashed on."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class EnvoyError(Exception):
    """Its text is for a person or a model: it names the cause and holds no secret."""


class Refusal(EnvoyError):
    """A request that the hub turns down. A `status` of 500 or more is worth another try."""

    def __init__(self, status: int, text: str, **details: Any) -> None:
        super().__init__(text)
        self.status = status
        self.details = details
        """Further keys of the error's JSON body."""
