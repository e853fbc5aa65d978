"""Follows a file of JSON lines that a host appends to."""

import contextlib
import os
from collections.abc import Iterator

from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext


class GrowingFile:
    """Gives the lines that are written after its creation. The file need not exist yet.

    A file that has shrunk was written anew, and every position in it has moved. What it then holds
    counts as history, unless the reader `rereads`.
    """

    def __init__(self, path: str, *, from_start: bool = False, rereads: bool = False) -> None:
        self.path = path
        self._rereads = rereads
        self._offset = 0
        if not from_start:
            with contextlib.suppress(OSError):
                self._offset = os.path.getsize(path)

    def new_lines(self) -> Iterator[bytes]:
        """The whole lines that were written since the last call."""
        with contextlib.suppress(OSError), open(self.path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size < self._offset:
                self._offset = 0 if self._rereads else size
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                yield line

    def new_rows(self) -> Iterator[Json]:
        return filter(None, map(jsontext.parse_object, self.new_lines()))
