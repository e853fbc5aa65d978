"""Follows a file of JSON lines that a host appends to."""

import os
from collections.abc import Iterator

from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext


class GrowingFile:
    """Gives the rows that are written after its creation. The file need not exist yet."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self._offset = os.path.getsize(path)
        except OSError:
            self._offset = 0

    def new_rows(self) -> Iterator[Json]:
        try:
            with open(self.path, "rb") as file:
                # A file that has shrunk was written anew, and what it holds now is history.
                self._offset = min(self._offset, os.fstat(file.fileno()).st_size)
                file.seek(self._offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        return
                    self._offset += len(line)
                    if row := jsontext.parse_object(line):
                        yield row
        except OSError:
            return
