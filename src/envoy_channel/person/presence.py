"""Whether a process is the person's own command: it has a terminal, and no agent started it."""

import os
import re
import sys
from collections.abc import Mapping, Sequence

from envoy_channel.util.errors import EnvoyError

# What Claude Code, Codex, Gemini CLI and OpenCode set in the shells that they run.
_SHELL_VARIABLES = (
    "CLAUDECODE",
    "CLAUDE_CODE_CHILD_SESSION",
    "CODEX_THREAD_ID",
    "GEMINI_CLI",
    "OPENCODE",
)
_INTERPRETER = re.compile(r"node(js)?|bun|deno")
_AGENT_PROGRAM = re.compile(
    r"(^|/)\.?(claude|codex|gemini|opencode)(\.js|\.exe)?$"
    r"|/claude/versions/|/@anthropic-ai/claude-code/|/@openai/codex|/@google/gemini-cli/"
)


class NotThePerson(EnvoyError):
    def __init__(self, why: str) -> None:
        super().__init__(f"only a person can do this, in their own terminal: {why}")
        self.why = why


def in_agent_shell(env: Mapping[str, str]) -> bool:
    return any(map(env.get, _SHELL_VARIABLES))


def is_agent_command(argv: Sequence[str]) -> bool:
    """Whether a command line starts an agent, by itself or as an interpreter's script."""
    if argv and _INTERPRETER.fullmatch(os.path.basename(argv[0])):
        argv = [word for word in argv[1:] if not word.startswith("-")]
    return bool(argv and _AGENT_PROGRAM.search(argv[0]))


def own_terminal() -> int:
    """The descriptor of this command's terminal. It takes no look at other processes."""
    if in_agent_shell(os.environ):
        raise NotThePerson("this is an agent's shell")
    for stream in (sys.stdin, sys.stdout):
        if stream and stream.isatty():
            return stream.fileno()
    raise NotThePerson("this command has no terminal")


def require_person(pid: int, terminal: int | None) -> None:
    """Raises `NotThePerson` unless `terminal` is one, and no agent is above process `pid`."""
    import psutil

    if terminal is None or not os.isatty(terminal):
        raise NotThePerson("this command has no terminal")
    if pid < 1:
        raise NotThePerson("this command runs in another container than the hub")
    try:
        caller = psutil.Process(pid)
        # What belongs to another user, as sshd does, hides its variables and reads as None.
        line = [each.as_dict(["pid", "cmdline", "environ"]) for each in (caller, *caller.parents())]
    except psutil.Error:
        raise NotThePerson("what started this command has ended or cannot be seen") from None
    for process in line:
        if is_agent_command(process["cmdline"] or ()) or in_agent_shell(process["environ"] or {}):
            raise NotThePerson(f"it runs under an agent (process {process['pid']})")
