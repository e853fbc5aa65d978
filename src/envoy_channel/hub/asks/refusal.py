"""The errors of Dispatch's API."""

from typing import Any

from envoy_channel.protocol.asks import NOT_SERVED
from envoy_channel.util.errors import EnvoyError


class Refusal(EnvoyError):
    """The request is turned down, and nothing that it wrote is kept."""

    def __init__(self, status: int, code: str, text: str, **details: Any) -> None:
        super().__init__(text)
        self.status = status
        self.body = {"error": text, "code": code, **details}


def not_found(what: str, code: str = "NOT_FOUND") -> Refusal:
    return Refusal(404, code, f"not found: {what}")


def not_served(what: str) -> Refusal:
    # Not Dispatch's own "no route" 404, which clients retry for seconds in case of a rollout.
    return Refusal(
        400,
        NOT_SERVED,
        f"the claude-envoy hub does not serve {what}, which needs a Legion Dispatch server. "
        "It serves projects, issues, claims, asks, comments, messages and search",
    )
