"""One process at a time receives an id's mail."""

import fcntl
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError

RETRY_SECONDS = 0.25


@asynccontextmanager
async def owning(
    env: Mapping[str, str], session_id: str, on_waiting: Callable[[], None]
) -> AsyncIterator[None]:
    """Wait until no other process has the id. The system frees a dead owner's lock."""
    path = os.path.join(_folder(env), files.file_name(session_id) + ".lock")
    if (descriptor := _try_lock(path)) is None:
        await anyio.sleep(0.02)  # Another session's `sweep` holds a lock for a moment.
    while descriptor is None and (descriptor := _try_lock(path)) is None:
        on_waiting()
        await anyio.sleep(RETRY_SECONDS)
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(path)
        os.close(descriptor)


def sweep(env: Mapping[str, str]) -> set[str]:
    """Remove the lock files of owners that were killed. Returns the stems of the others."""
    owned = set()
    with suppress(OSError, EnvoyError):
        for path in Path(_folder(env)).glob("*.lock"):
            if (descriptor := _try_lock(str(path))) is None:
                owned.add(path.stem)
            else:
                path.unlink()
                os.close(descriptor)
    return owned


def _folder(env: Mapping[str, str]) -> str:
    return os.path.join(files.state_home(env), "owners")


def _try_lock(path: str) -> int | None:
    try:
        descriptor = files.open_private(path, os.O_RDWR | os.O_CREAT)
    except OSError as error:
        raise EnvoyError(f"cannot create {path}: {error.strerror}") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last owner may have removed the file between our opening and locking it.
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return descriptor
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError as error:
        os.close(descriptor)
        raise EnvoyError(f"cannot lock {path}: {error.strerror}") from error
    os.close(descriptor)
    return None
