"""Notices that a small file has changed, for the price of one `stat`."""

import os

from envoy_channel.settings.location import read_small_file


class WatchedFile:
    """A file last written before `not_before` was left by an earlier process with the same pid."""

    def __init__(self, path: str, not_before: float = 0.0) -> None:
        self.path = path
        self.modified = 0.0
        self._not_before = not_before
        self._version: tuple[int, int, int] | None = None

    def news(self) -> bytes | None:
        """The content, if it was written since the last call."""
        try:
            about = os.stat(self.path)
            version = (about.st_ino, about.st_mtime_ns, about.st_size)
            if version == self._version or about.st_mtime < self._not_before:
                return None
            self._version = version
            self.modified = about.st_mtime
            return read_small_file(self.path)
        except OSError:
            return None
