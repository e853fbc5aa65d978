"""The folders that all sessions share: who owns which id, and what is inherited or pruned."""

import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from envoy_channel.util import files, locks
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)

ORIGINAL_FOLDER = "claude-envoy-legion-plugins"
KEPT_SECONDS = 31 * 86_400
"""Longer than any mail waits, so that no state is pruned while it could prevent a repeat."""


class OwnerLock:
    """One process at a time receives an id's mail. The system frees a dead owner's lock."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None

    @classmethod
    def of(cls, env: Mapping[str, str], session_id: str) -> "OwnerLock":
        return cls(os.path.join(_owners(env), files.file_name(session_id) + ".lock"))

    def acquire(self) -> bool:
        """False if another process has the id. Call it again to mend a lock that was deleted."""
        if self._is_held():
            return True
        self.close()
        try:
            self._descriptor = files.open_private(self._path, os.O_RDWR | os.O_CREAT)
            locked = locks.try_lock(self._descriptor)
        except OSError as error:
            self._let_go()
            raise EnvoyError(f"cannot lock {self._path}: {error.strerror}") from error
        # The last owner may have removed the file between our opening and locking it.
        if not (locked and self._is_held()):
            self._let_go()
        return self._descriptor is not None

    def close(self) -> None:
        if self._is_held():
            files.remove_file(self._path)
        self._let_go()

    def _is_held(self) -> bool:
        try:
            return self._descriptor is not None and locks.is_at(self._descriptor, self._path)
        except OSError:
            return False

    def _let_go(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def sweep_owners(env: Mapping[str, str]) -> set[str]:
    """Remove the lock files of owners that were killed. Returns the stems of the others."""
    owned = set()
    with suppress(OSError, EnvoyError):
        for path in Path(_owners(env)).glob("*.lock"):
            lock = OwnerLock(str(path))
            if not lock.acquire():
                owned.add(path.stem)
            lock.close()
    return owned


def _owners(env: Mapping[str, str]) -> str:
    return os.path.join(files.state_home(env), "owners")


def inherit(data_dir: str) -> None:
    """Copy, once, what the original plugin left beside our folder. Its folder is not changed."""
    ours = Path(data_dir)
    theirs = ours.parent / ORIGINAL_FOLDER
    stamp = ours / "inherited"
    try:
        if stamp.exists() or not theirs.is_dir() or theirs.resolve() == ours.resolve():
            return
        for pattern in ("replay-*.json", "roles/*.json", "titles/*.txt"):
            for source in theirs.glob(pattern):
                _copy_if_absent(source, ours / source.relative_to(theirs))
        files.replace_file(str(stamp), b"")
    except OSError as error:
        log.warning("could not copy the original plugin's state: %s", error)


def _copy_if_absent(source: Path, target: Path) -> None:
    # Linking never replaces, so a session that starts alongside keeps what it has written.
    scratch = f"{target}.{os.getpid()}.tmp"
    if not target.exists():
        files.replace_file(scratch, source.read_bytes())
        times = source.stat()
        os.utime(scratch, ns=(times.st_atime_ns, times.st_mtime_ns))
        with suppress(FileExistsError):
            os.link(scratch, target)
        files.remove_file(scratch)


def prune(data_dir: str, in_use: set[str]) -> None:
    """Remove the state of sessions long gone. `in_use` holds the stems of running ones."""
    oldest = time.time() - KEPT_SECONDS
    for path in [*Path(data_dir).glob("replay-*"), *Path(data_dir).glob("roles/*")]:
        if path.stem.removeprefix("replay-") in in_use:
            continue
        with suppress(OSError):
            # A long run writes its journal, and may leave the file beside it untouched.
            pair = (path, path.with_suffix(".journal"))
            if all(part.stat().st_mtime < oldest for part in pair if part.exists()):
                path.unlink()
