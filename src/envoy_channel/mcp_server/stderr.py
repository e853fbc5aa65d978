"""The server's log. Nobody may be reading it, and it must never hold up the mail."""

import logging
import os
import select
from contextlib import suppress
from time import monotonic

QUIET_SECONDS = 60.0
_PIECE = 512
"""What a pipe that is ready takes without blocking, on every system."""


class LogHandler(logging.Handler):
    """Drops what stderr has no room for, and a warning that it wrote within the last minute.

    Making the descriptor non-blocking instead would change it for every process that shares it.
    """

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter(prefix + "%(message)s"))
        self._written: set[int] = set()
        self._forget_at = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record).encode(errors="replace") + b"\n"
        if monotonic() >= self._forget_at:
            self._written.clear()
            self._forget_at = monotonic() + QUIET_SECONDS
        if record.levelno >= logging.WARNING and hash(line) in self._written:
            return
        self._written.add(hash(line))
        with suppress(OSError):
            while line and select.select([], [2], [], 0)[1]:
                line = line[os.write(2, line[:_PIECE]) :]
