"""Work on the plugin's data folder at a session's start."""

import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from envoy_channel.util import files

log = logging.getLogger(__name__)

ORIGINAL_FOLDER = "claude-envoy-legion-plugins"
KEPT_SECONDS = 31 * 86_400
"""Longer than any mail waits, so that no state is pruned while it could prevent a repeat."""


def inherit(data_dir: str) -> None:
    """Copy, once, what the original plugin left beside our folder. Its folder is not changed."""
    ours = Path(data_dir)
    theirs, stamp = ours.parent / ORIGINAL_FOLDER, ours / "inherited"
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
