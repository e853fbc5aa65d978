"""Where an environment lives. `launcher/start.sh` spells the same paths."""

from __future__ import annotations

import os
import sys

from envoy_channel import programs
from envoy_channel.util import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

REQUIREMENTS = os.path.join(programs.PACKAGE, "environment", "requirements.txt")


class Layout:
    """The environment for this copy's lock file. Other versions have theirs beside it."""

    def __init__(self, env: Mapping[str, str]) -> None:
        with open(REQUIREMENTS, encoding="utf-8") as file:
            key = file.readline().split()[2]
        self.cache = files.cache_home(env)
        self.environments = os.path.join(self.cache, "envs")
        self.lock = os.path.join(self.cache, "envs.lock")
        """Held by whoever builds or deletes any environment."""
        self.folder = os.path.join(self.environments, key)
        self.python = os.path.join(self.folder, "bin", "python")
        self.marker = os.path.join(self.folder, programs.READY_MARKER)
        self.driver_marker = os.path.join(self.folder, "driver")

    def ready(self) -> bool:
        # The link to Python dangles once the system has moved to another version.
        return os.access(self.python, os.X_OK) and self._whole()

    def packages(self) -> list[str]:
        """What is installed now. The marker lists what was, when the build ended."""
        lib = os.path.join(self.folder, "lib")
        folders = (os.path.join(lib, version, "site-packages") for version in os.listdir(lib))
        names = (name for folder in filter(os.path.isdir, folders) for name in os.listdir(folder))
        return sorted(name for name in names if name != "__pycache__")

    def _whole(self) -> bool:
        try:
            with open(self.marker, "rb") as marker:
                return set(os.fsdecode(marker.read()).splitlines()) <= set(self.packages())
        except OSError:
            return False

    def running_in_it(self) -> bool:
        """False under `ENVOY_PYTHON` or an install by pip, which are not ours to change."""
        return os.path.realpath(sys.prefix) == os.path.realpath(self.folder)
