"""Facts about a process, and the processes above this one."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

_TERMINAL = re.compile(r"/dev/(pts/.*|tty|tty[^S].*)")


class Process(NamedTuple):
    pid: int
    parent: int
    started: float
    """Seconds since the epoch."""
    argv: tuple[str, ...]
    retitled: bool = False
    """The program wrote its name over its arguments, so they are unknown."""
    cwd: str | None = None
    on_terminal: bool | None = None
    stopped: bool = False
    """Suspended, as by Ctrl-Z."""


def from_proc(pid: int) -> Process | None:
    """For Linux, where psutil gives start times to a second only."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            argv = os.fsdecode(file.read()).removesuffix("\0").split("\0")
    except OSError:
        return None
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")
    stdout = _link(pid, "fd/1")
    return Process(
        pid,
        parent=int(fields[1]),
        started=time.time() - age,
        argv=tuple(argv),
        retitled=_is_retitled(argv, _link(pid, "exe") or ""),
        cwd=_link(pid, "cwd"),
        on_terminal=None if stdout is None else bool(_TERMINAL.fullmatch(stdout)),
        stopped=fields[0] == b"T",
    )


def _link(pid: int, name: str) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return None


def from_psutil(pid: int) -> Process | None:
    """For macOS. `ps` would join the arguments, and a prompt's words could pass for options."""
    import psutil

    try:
        wanted = ["ppid", "create_time", "cmdline", "exe", "cwd", "status"]
        facts = psutil.Process(pid).as_dict(wanted)
    except psutil.Error:
        return None
    argv = facts["cmdline"] or [""]  # None for another user's process.
    return Process(
        pid,
        parent=facts["ppid"] or 0,
        started=facts["create_time"] or 0.0,
        argv=tuple(argv),
        retitled=_is_retitled(argv, facts["exe"] or ""),
        cwd=facts["cwd"],
        stopped=facts["status"] == psutil.STATUS_STOPPED,
    )


def _is_retitled(argv: list[str], program: str) -> bool:
    under_node = os.path.basename(program).startswith("node")
    return not any(argv[1:]) and (len(argv) > 2 or under_node)


def output_of(argv: list[str]) -> str:
    """What a quick program prints, or nothing if it fails or takes more than a second."""
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=1, check=True
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace")


describe = from_proc if sys.platform == "linux" else from_psutil


def ancestors() -> Iterator[Process]:
    """This process's parent, then its parent, as far as they can be read."""
    pid = os.getppid()
    for _ in range(64):
        if pid < 1 or not (process := describe(pid)):
            return
        yield process
        pid = process.parent
