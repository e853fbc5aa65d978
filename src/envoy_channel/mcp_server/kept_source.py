"""Lets a server import the rest of its own release after an update has removed or changed that.

The tools are imported only when they are first needed, which may be days after the start.
"""

import os
import sys
import zlib
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import NamedTuple

from envoy_channel import programs

_OTHER_PROGRAMS = ("cli", "driver", "hub", "launcher")


class _Source(NamedTuple):
    path: str
    changed_at: float
    compressed: bytes


class _KeptLoader(SourceFileLoader):
    """Reads the source from memory, and still uses bytecode on disk that matches it."""

    def __init__(self, name: str, source: _Source) -> None:
        super().__init__(name, source.path)
        self._source = source

    def get_data(self, path: str) -> bytes:
        if path == self.path:
            return zlib.decompress(self._source.compressed)
        return super().get_data(path)

    def path_stats(self, path: str) -> dict[str, float]:
        return {"mtime": self._source.changed_at, "size": len(self.get_data(path))}

    def set_data(self, path: str, data: object, *, _mode: int = 0) -> None:
        if os.path.exists(self.path):  # Or writing its bytecode would bring the folder back.
            super().set_data(path, data)  # type: ignore[arg-type]


class _KeptFinder:
    def __init__(self, sources: dict[str, _Source]) -> None:
        self._sources = sources

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        source = self._sources.get(name)
        if source is None:
            return None
        return spec_from_file_location(name, source.path, loader=_KeptLoader(name, source))


def keep() -> None:
    """Read every module that the server may yet import, and import from that copy from now on."""
    package = Path(programs.PACKAGE)
    folders = [f for f in package.iterdir() if f.is_dir() and f.name not in _OTHER_PROGRAMS]
    sources = {}
    for file in (file for folder in folders for file in folder.rglob("*.py")):
        words = file.relative_to(package.parent).with_suffix("").parts
        name = ".".join(words).removesuffix(".__init__")
        if name not in sys.modules:
            compressed = zlib.compress(file.read_bytes(), 1)
            sources[name] = _Source(str(file), file.stat().st_mtime, compressed)
    sys.meta_path.insert(0, _KeptFinder(sources))
