"""Where our files live, and how private ones are written.

Hooks and the launcher import this on every start, so it takes paths as strings and runs on
Python 3.9.
"""

from __future__ import annotations

import os

from envoy_channel.util import pids

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def home(env: Mapping[str, str]) -> str:
    return env.get("HOME") or os.path.expanduser("~")


def state_home(env: Mapping[str, str]) -> str:
    """The folder for the local hub's data, its secrets and the sessions' spools."""
    return _ours(env, "XDG_STATE_HOME", ".local/state")


def data_dir(env: Mapping[str, str]) -> str:
    """The folder for each session's state, role and title."""
    return env.get("CLAUDE_PLUGIN_DATA") or os.path.join(state_home(env), "sessions")


def hook_folders(data_dir: str) -> str:
    """Holds a folder for each Claude Code, where its hooks and its server meet."""
    return os.path.join(data_dir, "sessions")


def hook_folder(data_dir: str, pid: int) -> str:
    """The folder of the Claude Code that has `pid` here."""
    return os.path.join(hook_folders(data_dir), pids.qualified(pid))


def cache_home(env: Mapping[str, str]) -> str:
    """The folder for what can be rebuilt: Python environments and the broker."""
    return _ours(env, "XDG_CACHE_HOME", ".cache")


def config_home(env: Mapping[str, str]) -> str:
    """The folder for what the person has chosen, apart from `envoy.json`."""
    return _ours(env, "XDG_CONFIG_HOME", ".config")


def _ours(env: Mapping[str, str], variable: str, default: str) -> str:
    # The XDG specification says to ignore a relative value, which would differ by project.
    base = env.get(variable, "")
    if not os.path.isabs(base):
        base = os.path.join(home(env), default)
    return os.path.join(base, "claude-envoy")


def file_name(session_id: str) -> str:
    """`session_id` as the original spells it in file names. Callers add a suffix."""
    from urllib.parse import quote

    return quote(session_id, safe="!*'()", errors="replace")


def private_dir(path: str) -> str:
    """Create `path` and its missing parents, each for this user only."""
    if path and not os.path.isdir(path):
        private_dir(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)
    return path


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open()` that creates the file and its folder for this user only."""
    private_dir(os.path.dirname(path))
    return os.open(path, flags, 0o600)


def replace_file(path: str, data: bytes, *, durable: bool = False, scratch: str = "") -> None:
    """Put `data` at `path` in one step. With `durable`, it is on disk before it takes the name."""
    scratch = scratch or f"{path}.{os.getpid()}.{os.urandom(8).hex()}.tmp"
    try:
        with open(scratch, "xb", opener=open_private) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(scratch, path)
    except BaseException:
        remove_file(scratch)
        raise


def rewrite(path: str, data: bytes) -> None:
    """Replace a file of the person's own, keeping its mode and any link that leads to it."""
    real = os.path.realpath(path)
    mode = os.stat(real).st_mode if os.path.exists(real) else 0o600
    replace_file(real, data, durable=True)
    os.chmod(real, mode)


def remove_file(path: str) -> None:
    """Delete `path` if it is there."""
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
