"""What a process id proves, which is nothing until you know who issued it.

Containers and machines that share a home folder each count from 1. So an id that was read from a
file may be trusted only if it was issued here, or if its process shows that it is the right one.
"""

from __future__ import annotations

import os
import sys


def namespace() -> str:
    """The inode of this process's PID namespace. Empty on systems that have none."""
    try:
        return str(os.stat("/proc/self/ns/pid").st_ino)
    except OSError:
        return ""


def qualified(pid: int) -> str:
    """A file name for `pid` that no other container or machine uses.

    `hooks/envoy-hook.sh` spells the same name.
    """
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            boot = file.read().partition("-")[0]
    except OSError:
        return str(pid)
    return f"{pid}@{boot}-{namespace()}"


def issued_here(name: str) -> int | None:
    """The id in a `qualified` name, unless it is one of another container, machine or boot."""
    digits = name.partition("@")[0]
    if digits.isdecimal() and qualified(int(digits)) == name:
        return int(digits)
    return None


def is_alive(pid: int) -> bool:
    """Whether a process has this id, which must have been issued here."""
    try:
        os.kill(pid, 0)
    except PermissionError:
        return True
    except (ProcessLookupError, OverflowError):
        return False
    return pid > 0


def holds(pid: int, path: str) -> bool:
    """Whether `pid`, which was read from the locked file at `path`, is here the lock's holder."""
    if sys.platform != "linux":  # With no namespaces, the lock is proof enough.
        return True
    try:
        wanted = os.stat(path)
        descriptors = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return False
    for descriptor in descriptors:
        try:
            if os.path.samestat(wanted, os.stat(f"/proc/{pid}/fd/{descriptor}")):
                return pid != os.getpid()
        except OSError:  # It has just been closed.
            pass
    return False
