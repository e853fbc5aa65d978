"""Who decides a tool call: the guard, the allow rules, the sandbox, then a person."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import anyio

from envoy_channel.driver import guard, sandbox, steps
from envoy_channel.driver.errors import DriverError
from envoy_channel.driver.options import SHELL_TOOLS, TOOL_SERVER, Options
from envoy_channel.driver.records import Question
from envoy_channel.util.errors import EnvoyError

EDITING_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")

_RULE = re.compile(r"Bash\((?P<words>[^*]+?)(?P<open>[: ]\*)?\)|[\w-]+")
# One stretch of a command: quoted text with nothing to expand, plain text, or a separator.
_PIECE = re.compile(
    r"""(?P<plain>'[^']*'|"[^"$`\\]*"|2>&1(?![^\s;&|])|[^'"$`\\;&|<>(){}#\r\n])"""
    r"|(?P<between>&&|\|\||[;|\n])|(?P<other>.)"
)


async def allow_all(_: Question) -> bool:
    """The approver for work that nobody watches. A task then has no sandbox; the guard holds."""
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


@dataclass(frozen=True)
class Ruling:
    decision: Literal["allow", "deny", "ask"]
    reason: str = ""
    """What the model is told about a denial."""
    input: dict[str, Any] | None = None
    """What the call runs with, if that is not what the model gave."""


class Permissions:
    """Rules on the tool calls of one Claude Code, and keeps those that a report has to name."""

    def __init__(self, options: Options, *, sandboxed: bool) -> None:
        self._options = options
        self._sandboxed = sandboxed
        self.waiting = 0
        """How many questions are with the approver."""
        self.denied: list[str] = []
        self.unconfined: list[str] = []
        """Calls that were free to change things outside the work folder."""

    def screen(self, question: Question) -> Ruling | None:
        """Rule on a shell command or an edit before the person's settings can allow it.

        None leaves it to Claude Code, which may then ask: see `decide`.
        """
        # Claude Code runs a call whose hook has raised, though not one whose hook has timed out.
        # The SDK's `on_failure="block"` would do the same as this, but refuses to start on 2.1.290.
        try:
            return self._screen(question)
        except Exception as error:
            return self._deny(question, f"Refused: the call could not be checked ({error!r}).")

    def _screen(self, question: Question) -> Ruling | None:
        if refusal := forbidden(self._options, question):
            return self._deny(question, refusal)
        if not self._is_confined(question):
            self.unconfined.append(_summary(question))
            return Ruling("ask") if self._sandboxed and question.tool in SHELL_TOOLS else None
        if question.tool == "Bash" and allowed(self._options.allow, question):
            self.unconfined.append(_summary(question))
            return Ruling("allow", input={**question.input, "dangerouslyDisableSandbox": True})
        return None

    async def decide(self, question: Question, *, unparsed: bool = False) -> Ruling:
        """Answer a question of Claude Code's. `unparsed`: it asks as it cannot read the command."""
        if refusal := forbidden(self._options, question):
            return self._deny(question, refusal)
        is_host_tool = question.tool.startswith(f"mcp__{TOOL_SERVER}__")
        if is_host_tool or allowed(self._options.allow, question):
            return Ruling("allow")
        if unparsed and question.tool == "Bash" and self._is_confined(question):
            # The person's `excludedCommands` could still take it out, and nothing would tell us.
            command = sandbox.ONLY_IF_INSIDE + question.input["command"]
            return Ruling("allow", input={**question.input, "command": command})
        if refusal := await self._ask_approver(question):
            return self._deny(question, refusal)
        return Ruling("allow")

    async def _ask_approver(self, question: Question) -> str | None:
        """None if it is approved, else what the model is told."""
        if self._options.approve is None:
            return "Denied: this needs a person's approval, and there is nobody to ask."
        self.waiting += 1
        try:
            with anyio.fail_after(self._options.approval_seconds):
                approved = await self._options.approve(question)
        except TimeoutError:
            return "Denied: nobody answered the request for approval."
        except EnvoyError as error:
            return f"Denied: the request for approval failed: {error}"
        finally:
            self.waiting -= 1
        return None if approved else "Denied: it was not approved."

    def _is_confined(self, question: Question) -> bool:
        if question.tool in SHELL_TOOLS:
            return self._sandboxed and not question.input.get("dangerouslyDisableSandbox")
        folder = self._options.folder
        return _within(os.path.join(folder, edited_path(question.input)), folder)

    def _deny(self, question: Question, reason: str) -> Ruling:
        call = _summary(question)
        if call in self.unconfined:
            self.unconfined.remove(call)
        self.denied.append(call)
        return Ruling("deny", reason)


def _summary(question: Question) -> str:
    return f"{question.tool} {steps.main_argument(question.input)}".strip()
