"""The processes above this one, and which of them is Claude Code."""

import itertools
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

_LAUNCHERS = 8
"""How many programs may stand between Claude Code and its server."""
_TERMINAL = re.compile(r"/dev/(pts/.*|tty|tty[^S].*)")
_PS_LINE = re.compile(r"\s*(\d+)\s+(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)\s+(.*)", re.DOTALL)


class Process(NamedTuple):
    pid: int
    parent: int
    started: float
    """Seconds since the epoch, right to about a second."""
    argv: tuple[str, ...]
    exact: bool = False
    """Whether `argv` has its true word boundaries, which `ps` loses."""
    retitled: bool = False
    """The program wrote its name over its arguments, so they are unknown."""
    cwd: str | None = None
    on_terminal: bool | None = None


def from_proc(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            argv = os.fsdecode(file.read()).removesuffix("\0").split("\0")
    except OSError:
        return None
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")
    under_node = os.path.basename(_link(pid, "exe") or "").startswith("node")
    stdout = _link(pid, "fd/1")
    return Process(
        pid,
        parent=int(fields[1]),
        started=time.time() - age,
        argv=tuple(argv),
        exact=True,
        retitled=not any(argv[1:]) and (len(argv) > 2 or under_node),
        cwd=_link(pid, "cwd"),
        on_terminal=None if stdout is None else bool(_TERMINAL.fullmatch(stdout)),
    )


def _link(pid: int, name: str) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return None


def from_ps(pid: int) -> Process | None:
    argv = ["ps", "-ww", "-o", "ppid=", "-o", "etime=", "-o", "args=", "-p", str(pid)]
    if not (found := _PS_LINE.fullmatch(output_of(argv))):
        return None
    parent, days, hours, minutes, seconds = (int(part or 0) for part in found.groups()[:5])
    age = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return Process(pid, parent, time.time() - age, tuple(found[6].split()) or ("",))


def output_of(argv: list[str]) -> str:
    """What a quick program prints, or nothing if it fails or takes more than a second."""
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=1, check=True
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace")


describe = from_proc if sys.platform == "linux" else from_ps


def ancestors() -> Iterator[Process]:
    """This process's parent, then its parent, as far as they can be read."""
    pid = os.getppid()
    for _ in range(64):
        if pid < 1 or not (process := describe(pid)):
            return
        yield process
        pid = process.parent


def named_claude(process: Process) -> bool:
    """Whether the command line is one of those that Claude Code's installers produce."""
    program = process.argv[0]
    if os.path.basename(program).startswith("node") and process.argv[1:]:
        program = process.argv[1]
    return os.path.basename(program) == "claude" or any(
        part in program for part in ("/claude/versions/", "/@anthropic-ai/claude-code/")
    )


def find_claude(
    above: Iterable[Process], outer_pid: str | None, has_session: Callable[[Process], bool]
) -> Process | None:
    """The Claude Code that started this server, past any launcher that did not `exec`.

    Claude Code gives `CLAUDE_PID` to commands and not to servers. A server that has it, as
    `outer_pid`, belongs to a session started from inside another, and must stop short of that one.
    """
    for steps, process in enumerate(itertools.islice(above, _LAUNCHERS)):
        if steps and str(process.pid) == outer_pid:
            break
        if named_claude(process) or has_session(process):
            return process
    return None
