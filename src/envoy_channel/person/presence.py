"""Whether a process is the person's own command: it has a terminal, and no agent started it."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from envoy_channel.util.errors import EnvoyError

# What Claude Code, Codex, Gemini CLI and OpenCode set in the shells that they run.
_SHELL_VARIABLES = (
    "CLAUDECODE",
    "CLAUDE_CODE_CHILD_SESSION",
    "CODEX_THREAD_ID",
    "GEMINI_CLI",
    "OPENCODE",
)
_INTERPRETER = r"node(js)?|bun|deno"
_AGENT_PROGRAM = (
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
    if argv and re.fullmatch(_INTERPRETER, os.path.basename(argv[0])):
        argv = [word for word in argv[1:] if not word.startswith("-")]
    return bool(argv and re.search(_AGENT_PROGRAM, argv[0]))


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
    if terminal is None or not os.isatty(terminal):
        raise NotThePerson("this command has no terminal")
    _require_no_agent(_lineage(pid))


def require_agents_prompt(server_pid: int, agent_pid: int) -> None:
    """Raises `NotThePerson` unless the person started that agent, and it started that server."""
    lineage = _lineage(server_pid)
    pids = [process.pid for process in lineage]
    if agent_pid not in pids[1:]:
        raise NotThePerson("the request did not come from this session's own agent program")
    place = pids.index(agent_pid)
    agent = lineage[place]
    # Claude Code gives CLAUDECODE to its servers too, but this one only to its shells.
    if any("CLAUDE_CODE_CHILD_SESSION" in process.env for process in lineage[:place]):
        raise NotThePerson("this is an agent's shell")
    if (
        not is_agent_command(agent.argv)
        or not _has_terminal(agent_pid)
        or in_agent_shell(agent.env)
    ):
        raise NotThePerson("this session was not started in a terminal of the person's")
    _require_no_agent(lineage[place + 1 :])


class _Process(NamedTuple):
    pid: int
    argv: Sequence[str]
    env: Mapping[str, str]


def _lineage(pid: int) -> list[_Process]:
    """The process, its parent, and so on. Another user's, such as sshd, shows no variables."""
    import psutil

    if pid < 1:
        raise NotThePerson("this command runs in another container than the hub")
    try:
        first = psutil.Process(pid)
        wanted = ["pid", "cmdline", "environ"]
        found = [process.as_dict(wanted) for process in (first, *first.parents())]
    except psutil.Error:
        raise NotThePerson("what started this command has ended or cannot be seen") from None
    return [_Process(each["pid"], each["cmdline"] or (), each["environ"] or {}) for each in found]


def _has_terminal(pid: int) -> bool:
    """psutil knows only the terminals that existed when it was first asked."""
    if sys.platform == "linux":
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[4] != b"0"
    import subprocess

    listed = subprocess.run(
        ["/bin/ps", "-o", "tty=", "-p", str(pid)], capture_output=True, check=False
    )
    return bool(listed.stdout.strip(b"? \n"))


def _require_no_agent(processes: Sequence[_Process]) -> None:
    for process in processes:
        if is_agent_command(process.argv) or in_agent_shell(process.env):
            raise NotThePerson(f"it runs under an agent (process {process.pid})")
