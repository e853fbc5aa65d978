"""Permission prompts on the wire: a session lists one on our hub, and its person may answer it."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired, TypeAlias, TypedDict

from envoy_channel.protocol.http import Exchange
from envoy_channel.protocol.hub_api import ATTEMPT_SECONDS, HubApi

Decision: TypeAlias = Literal["allow", "deny"]

ID_PREFIX = "p"
"""No ask's id starts with it, so one command can answer both."""
MOST_CHARACTERS = 4000
MOST_LINES = 60
WAIT_SECONDS = 25.0
"""How long the hub holds a session's request before the session has to make it again."""

_ONLY_INFORM = frozenset(("command", "description", "timeout"))


class Listing(TypedDict):
    """What a session says about a prompt that it shows. A range is that of a text's length."""

    key: Annotated[str, range(32, 129)]
    """Random, and known only to that session, so that nobody else can collect the answer."""
    session_id: Annotated[str, range(257)]
    tool: Annotated[str, range(257)]
    detail: Annotated[str, range(MOST_CHARACTERS + 2)]
    """One character more than fits shows that it was cut."""
    folder: Annotated[str, range(4097)]
    answerable: bool
    """Whether the session would act on an answer."""
    started_by_mail: NotRequired[bool]


class AnswerRequest(TypedDict):
    decision: Decision


class Listed(TypedDict):
    id: str
    decision: Decision | None


class Prompt(TypedDict):
    """What the person is shown."""

    id: str
    session_id: str
    name: str
    tool: str
    detail: str
    folder: str
    since: int
    answers: list[Decision]
    """None if it must be answered in its terminal; only `deny` if `detail` is not all of it."""


def describe(tool: str, tool_input: Mapping[str, Any]) -> str:
    """All that a person would be approving, uncut."""
    given = {name for name, value in tool_input.items() if value}
    if tool == "Bash" and given <= _ONLY_INFORM:
        return str(tool_input.get("command", ""))
    return json.dumps(tool_input, ensure_ascii=False, indent=1)


def fits(detail: str) -> bool:
    """Whether a person can be shown all of `detail` at once. Nobody approves what they were not."""
    return len(detail) <= MOST_CHARACTERS and len(detail.splitlines()) <= MOST_LINES


def hold(hub: HubApi, listing: Listing) -> Exchange[Listed]:
    """List a prompt, or keep it listed and wait for its answer. Hanging up withdraws it."""
    return hub.call("POST", "/v1/approvals", listing, timeout=WAIT_SECONDS + ATTEMPT_SECONDS)


def waiting(hub: HubApi) -> Exchange[list[Prompt]]:
    return hub.call("GET", "/v1/approvals", answer=list)


def answer(hub: HubApi, prompt_id: str, decision: Decision) -> Exchange[Prompt]:
    return hub.call("POST", f"/v1/approvals/{prompt_id}/answer", {"decision": decision}, attempts=1)
