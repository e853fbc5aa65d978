"""Locks between processes.

A lock belongs to an open file, so it ends when that is closed or its process dies. Unlike a
process id in a file, it cannot go stale, and it means the same in every container.
"""

from __future__ import annotations

import fcntl
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any


def lock(file: int | IO[Any], *, shared: bool = False) -> None:
    """Lock `file`, waiting for as long as another process has it."""
    fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)


def try_lock(file: int | IO[Any], *, shared: bool = False) -> bool:
    """Lock `file` if that needs no waiting, and say whether it did."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_within(file: int | IO[Any], seconds: float) -> bool:
    """Lock `file`, unless that takes longer than `seconds`. Says whether it did."""
    deadline = time.monotonic() + seconds
    while not try_lock(file):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def is_at(file: int | IO[Any], path: str) -> bool:
    """Whether `path` still names the open `file`. A lock on a deleted file keeps nobody out."""
    descriptor = file if isinstance(file, int) else file.fileno()
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except (FileNotFoundError, NotADirectoryError):
        return False
