"""Who decides a tool call: the guard, then the allow rules, then a person."""

import asyncio
import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from envoy_channel.driver import guard
from envoy_channel.driver.errors import DriverError
from envoy_channel.driver.options import SHELL_TOOLS, TOOL_SERVER, Options
from envoy_channel.driver.records import Question
from envoy_channel.errors import EnvoyError

EDITING_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")

_RULE = re.compile(r"Bash\((?P<words>[^*]+?)(?P<open>[: ]\*)?\)|[\w-]+")
# One stretch of a command: quoted text with nothing to expand, plain text, or a separator.
_PIECE = re.compile(
    r"""(?P<plain>'[^']*'|"[^"$`\\]*"|2>&1(?![^\s;&|])|[^'"$`\\;&|<>(){}#\r\n])"""
    r"|(?P<between>&&|\|\||[;|\n])|(?P<other>.)"
)


async def allow_all(_: Question) -> bool:
    """The approver for work that nobody watches. The guard still holds."""
    return True


def check_rules(rules: Iterable[str]) -> None:
    for rule in rules:
        found = _RULE.fullmatch(rule)
        if not found or (found["words"] and len(_simple_commands(found["words"])) != 1):
            raise DriverError(
                f"{rule!r} is not an allow rule: give a tool's name, one exact command as "
                "Bash(make test), or the first words of one as Bash(pytest:*)"
            )


def allowed(rules: Iterable[str], question: Question) -> bool:
    """Whether the rules cover the call. Each command of a list or pipeline needs its own rule."""
    rules = list(rules)
    if question.tool in rules:
        return True
    if question.tool != "Bash":
        return False
    parsed = [found for rule in rules if (found := _RULE.fullmatch(rule)) and found["words"]]
    patterns = [(shlex.split(found["words"]), found["open"]) for found in parsed]
    commands = _simple_commands(str(question.input.get("command", "")))
    return bool(commands) and all(
        any(words == (command[: len(words)] if is_open else command) for words, is_open in patterns)
        for command in commands
    )


def _simple_commands(text: str) -> list[list[str]]:
    """The words of each command, or nothing if the shell would expand or redirect anything."""
    commands: list[list[str]] = [[]]
    for piece in _PIECE.finditer(text):
        if piece["other"]:
            return []
        if piece["between"]:
            commands.append([])
        else:
            commands[-1].append(piece["plain"])
    return [words for pieces in commands if (words := shlex.split("".join(pieces)))]


def edited_path(tool_input: Mapping[str, Any]) -> str:
    return str(tool_input.get("file_path") or tool_input.get("notebook_path") or "")


def forbidden(options: Options, question: Question) -> str | None:
    """Why the call is refused whoever would allow it."""
    if question.tool in SHELL_TOOLS and guard.is_outward(str(question.input.get("command", ""))):
        return guard.REFUSAL
    if question.tool in EDITING_TOOLS and options.checkout:
        path = os.path.join(options.folder, edited_path(question.input))
        if _within(path, options.checkout) and not _within(path, options.folder):
            return f"Refused: that file is the person's own copy. Work in {options.folder}."
    return None


def _within(path: str, folder: str) -> bool:
    """By identity and not by name, as macOS takes a name in any letter case."""
    parents = filter(os.path.exists, Path(os.path.realpath(path)).parents)
    return os.path.exists(folder) and any(parent.samefile(folder) for parent in parents)


async def decide(options: Options, question: Question) -> str | None:
    """None to allow the call, else what the model is told."""
    if refusal := forbidden(options, question):
        return refusal
    if question.tool.startswith(f"mcp__{TOOL_SERVER}__") or allowed(options.allow, question):
        return None
    if options.approve is None:
        return "Denied: this needs a person's approval, and there is nobody to ask."
    try:
        async with asyncio.timeout(options.approval_seconds):
            return None if await options.approve(question) else "Denied: it was not approved."
    except TimeoutError:
        return "Denied: nobody answered the request for approval."
    except EnvoyError as error:
        return f"Denied: the request for approval failed: {error}"


def describe(question: Question) -> str:
    """All that a person would be approving, uncut."""
    if question.tool == "Bash" and not question.input.get("dangerouslyDisableSandbox"):
        return str(question.input.get("command", ""))
    return json.dumps(question.input, ensure_ascii=False, indent=1)
