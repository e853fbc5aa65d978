"""Tells the person why their session gets no mail. Claude Code does not show them a server's log.

The prompt hook prints the file and removes it. The launcher writes it too, so this runs on
Python 3.8.
"""

from __future__ import annotations

import contextlib
import os

from envoy_channel.util import files
from envoy_channel.util.text import head, one_line, printable

PATIENCE_SECONDS = 5.0
"""Longer than a restart of the hub takes."""


class Outage:
    """Tells a problem that is worth the person's attention from one that passes."""

    def __init__(self) -> None:
        self._since: float | None = None

    def lasting(self, problem: str | None, now: float) -> str | None:
        if problem is None:
            self._since = None
        elif self._since is None:
            self._since = now
        elif now - self._since >= PATIENCE_SECONDS:
            return problem
        return None


class SessionWarning:
    """The line that the person's next prompt shows."""

    def __init__(self, hook_folder: str) -> None:
        self._path = os.path.join(hook_folder, "v1.trouble")
        self._troubled: bool | None = None
        """None at first, as an earlier server may have left the file."""

    def show(self, problem: str | None) -> None:
        """Only the first problem since the last None is shown."""
        if self._troubled is bool(problem):
            return
        with contextlib.suppress(OSError):  # A full disk, say. The next call tries again.
            if problem:
                files.replace_file(self._path, printable(one_line(head(problem, 1000))).encode())
            else:
                files.remove_file(self._path)
            self._troubled = bool(problem)
