"""Sessions' permission prompts, as `asks`, `answer` and `sessions` show and settle them."""

import re

from envoy_channel.cli import connect
from envoy_channel.net.blocking import run
from envoy_channel.protocol import approvals
from envoy_channel.protocol.approvals import Decision, Prompt
from envoy_channel.util.clock import seconds_since
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import age, head, one_line

_DECISIONS: dict[str, Decision] = {"allow": "allow", "deny": "deny"}


def waiting() -> list[Prompt]:
    """None for a caller that is not the person, or on a server that lists no prompts."""
    try:
        return run(approvals.waiting(connect.as_person()))
    except EnvoyError:
        return []


def is_id(text: str) -> bool:
    return re.fullmatch(approvals.ID_PREFIX + "[0-9a-f]+", text.strip().lower()) is not None


def answer(prompt_id: str, word: str) -> Prompt:
    decision = _DECISIONS.get(word.strip().lower())
    if decision is None:
        raise EnvoyError("answer a permission prompt with allow or deny")
    return run(approvals.answer(connect.as_person(), prompt_id.strip().lower(), decision))


def describe(prompt: Prompt) -> str:
    """Only its first line starts at the margin, so no command can pose as another prompt."""
    first = f"{prompt['id']}  {prompt['name']} · {_age(prompt)} ago · may it use {prompt['tool']}?"
    lines = [f"| {line}" for line in prompt["detail"].splitlines()[: approvals.MOST_LINES]]
    if not approvals.fits(prompt["detail"]):
        lines.append("That is only its start.")
    choices = " or ".join(prompt["answers"])
    how = f"claude-envoy answer {prompt['id']} {choices}" if choices else "Answer in its terminal."
    return "\n    ".join([one_line(first), *lines, f"In {one_line(prompt['folder'])}", how])


def summary(prompt: Prompt) -> str:
    call = head(one_line(f"{prompt['tool']} {prompt['detail']}"), 100)
    return f"{one_line(prompt['name'])} has waited {_age(prompt)} for permission: {call}"


def _age(prompt: Prompt) -> str:
    return age(seconds_since(prompt["since"]))
