"""Lets a program import the rest of its own release after an update has removed or changed that.

Servers and hubs import some modules only when they are first needed, which may be days after the
start.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from typing import NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class _Source(NamedTuple):
    path: str
    changed_at: float
    text: bytes


class _KeptLoader(SourceFileLoader):
    """Reads the source from memory, and still uses bytecode on disk that matches it."""

    def __init__(self, name: str, source: _Source) -> None:
        super().__init__(name, source.path)
        self._source = source

    def get_data(self, path: str) -> bytes:
        if path == self.path:
            return self._source.text
        return super().get_data(path)

    def path_stats(self, path: str) -> dict[str, float]:
        return {"mtime": self._source.changed_at, "size": len(self._source.text)}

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


def keep(folders: Iterable[str]) -> None:
    """Read every module in these folders of the package, and import from that copy from now on."""
    sources = {}
    for folder in folders:
        for name, path in _modules(folder):
            if name not in sys.modules:
                with open(path, "rb") as file:
                    sources[name] = _Source(path, os.fstat(file.fileno()).st_mtime, file.read())
    sys.meta_path.insert(0, _KeptFinder(sources))


def _modules(folder: str) -> Iterator[tuple[str, str]]:
    """The name and path of each."""
    root = os.path.dirname(_PACKAGE)
    for parent, subfolders, files in os.walk(os.path.join(_PACKAGE, folder)):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        package = os.path.relpath(parent, root).replace(os.sep, ".")
        for file in files:
            if file.endswith(".py"):
                name = f"{package}.{file.removesuffix('.py')}".removesuffix(".__init__")
                yield name, os.path.join(parent, file)
