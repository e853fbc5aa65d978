"""Deletes the environments that no installed version uses any more."""

from __future__ import annotations

import os
import time

from envoy_channel import programs
from envoy_channel.environment.layout import Layout
from envoy_channel.util import locks

# Projects may have different versions of the plugin, so another key alone does not mean disuse.
UNUSED_SECONDS = 7 * 86400


def prune(layout: Layout) -> None:
    """Never waits and never fails: what is left now goes at a later start."""
    try:
        others = set(os.listdir(layout.environments)) - {os.path.basename(layout.folder)}
        if not others:
            return
        with open(layout.lock, "ab") as lock:
            if not locks.try_lock(lock):  # Somebody is building.
                return
            for name in others:
                _prune_one(layout, os.path.join(layout.environments, name))
    except OSError:
        pass


def _prune_one(layout: Layout, folder: str) -> None:
    marker = os.path.join(folder, programs.READY_MARKER)
    try:
        with open(marker, "rb") as file:
            if not locks.try_lock(file):  # A process runs in it.
                return
            if time.time() - os.stat(marker).st_mtime < UNUSED_SECONDS:
                return
            os.unlink(marker)
    except (FileNotFoundError, NotADirectoryError):  # Nobody is building, so it was abandoned.
        pass

    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(os.path.join(layout.cache, "bytecode") + folder, ignore_errors=True)
