"""Keeps a `!command` from running again in every hook and every `dispatch` call.

A process remembers an outcome itself. The processes of one session also share Dispatch's token for
a short while, through a private file, but only where files are in memory. Sessions share nothing,
since a command may give each its own credential.
"""

import json
import math
import os
import re
import stat
import sys
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from functools import partial

from envoy_channel.settings import command
from envoy_channel.settings.command import Outcome
from envoy_channel.util import files, locks

VERSION = 1
SHARED_VALUE_SECONDS = 600
SHARED_TIMEOUT_SECONDS = 60
SHARED_FAILURE_SECONDS = 5
"""Covers a burst of hooks, yet someone who unlocks their vault can try again at once."""
OWN_FAILURE_SECONDS = 60

_remembered: dict[str, tuple[Outcome, float]] = {}
_turns: dict[str, threading.Lock] = {}


def outcome(
    env: Mapping[str, str], path: str, text: str, *, run: bool, share: bool
) -> Outcome | None:
    """The outcome of `text` from the file at `path`. None only if it is unknown and not `run`."""
    key = _key(env, path, text)
    folder = _folder(env, create=True) if share else None
    entry = folder and os.path.join(folder, f"{_session_tag(env)}-{_tag(key)}")
    if not run:
        return _outcome(key, entry, None)
    with _turns.setdefault(key, threading.Lock()):
        return _outcome(key, entry, partial(command.run, env, text, os.path.dirname(path)))


def _outcome(key: str, entry: str | None, run: Callable[[], Outcome] | None) -> Outcome | None:
    found, until = _remembered.get(key, (None, -math.inf))
    if time.monotonic() < until:
        return found
    found = _read(entry, key) if entry else None
    if found is None and run:
        found = (_run_once(run, entry, key) if entry else None) or run()
    if found is not None:
        lasting = found.failure in (None, command.TIMED_OUT)
        until = math.inf if lasting else time.monotonic() + OWN_FAILURE_SECONDS
        _remembered[key] = found, until
    return found


def forget(env: Mapping[str, str]) -> None:
    """Run this session's commands afresh next time: it has ended, or a server refused them."""
    _remembered.clear()
    if folder := _folder(env):
        for name in os.listdir(folder):
            if name.startswith(_session_tag(env)) and not name.endswith(".lock"):
                files.remove_file(os.path.join(folder, name))


def sweep(env: Mapping[str, str]) -> None:
    """Delete what any session shared too long ago to be used."""
    if folder := _folder(env):
        _sweep(folder)


def _key(env: Mapping[str, str], path: str, text: str) -> str:
    mentioned = [env.get(name) for name in re.findall(r"\$\{?(\w+)", text)]
    return json.dumps([path, text, mentioned, env.get("CLAUDE_CODE_SESSION_ID")])


def _session_tag(env: Mapping[str, str]) -> str:
    return _tag(env["CLAUDE_CODE_SESSION_ID"])


def _tag(text: str) -> str:
    """Two texts may share one, so a file also holds its key. hashlib would slow each hook."""
    return f"{zlib.crc32(os.fsencode(text)):08x}"


def _folder(env: Mapping[str, str], *, create: bool = False) -> str | None:
    """Where sessions share outcomes. macOS has no folder that stays off the disk."""
    if sys.platform != "linux" or not env.get("CLAUDE_CODE_SESSION_ID", "").strip():
        return None
    runtime = env.get("XDG_RUNTIME_DIR", "")
    base = runtime if os.path.isabs(runtime) and os.path.isdir(runtime) else "/dev/shm"
    folder = os.path.join(base, f"claude-envoy-commands-{os.getuid()}")
    try:
        if create and os.path.isdir(base):
            os.makedirs(folder, 0o700, exist_ok=True)
        about = os.lstat(folder)
    except OSError:
        return None
    # Anyone can take a name in a shared folder first.
    ours = stat.S_ISDIR(about.st_mode) and about.st_uid == os.getuid() and not about.st_mode & 0o77
    return folder if ours else None


def _run_once(run: Callable[[], Outcome], entry: str, key: str) -> Outcome | None:
    """Run the command, or wait for the process that is running it. None if nothing was run."""
    found = None
    try:
        _sweep(os.path.dirname(entry))
        with open(f"{entry}.lock", "wb", opener=files.open_private) as lock:
            locks.lock(lock)
            found = _read(entry, key)
            if found is None:
                found = run()
                record = {"version": VERSION, "key": key, "at": time.time(), "outcome": found}
                files.replace_file(entry, json.dumps(record).encode())
    except OSError:
        pass  # Sharing only saves time.
    return found


def _read(entry: str, key: str) -> Outcome | None:
    try:
        with open(entry, "rb") as file:
            record = json.load(file)
        found = Outcome(*record["outcome"])
        lifetimes = {None: SHARED_VALUE_SECONDS, command.TIMED_OUT: SHARED_TIMEOUT_SECONDS}
        lifetime = lifetimes.get(found.failure, SHARED_FAILURE_SECONDS)
        ours = (record["version"], record["key"]) == (VERSION, key)
        fresh = ours and 0 <= time.time() - record["at"] < lifetime
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return found if fresh else None


def _sweep(folder: str) -> None:
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        try:
            if time.time() - os.stat(path).st_mtime > SHARED_VALUE_SECONDS:
                os.unlink(path)
        except FileNotFoundError:
            pass
