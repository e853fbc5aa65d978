"""A session's Dispatch folder. Its place and its files are the original plugin's."""

import json
import os
import time
from collections.abc import Mapping

from envoy_channel.util import clock, files, jsontext
from envoy_channel.util.errors import EnvoyError

_ID_CHARACTERS = frozenset("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-")
_DAY = 86400
_KEPT_DAYS = 14


def is_session_id(text: str) -> bool:
    """Whether Dispatch takes `text` as a session id, which makes it a safe folder name too."""
    return 0 < len(text) <= 128 and _ID_CHARACTERS.issuperset(text) and text not in (".", "..")


def now_iso() -> str:
    return clock.rfc3339(clock.now_ms())


class SessionFolder:
    """Where `dispatch` keeps one session's title, log of calls and saved output.

    Nothing is created until something is written. Writes raise OSError.
    """

    def __init__(self, env: Mapping[str, str], session_id: str) -> None:
        if not is_session_id(session_id):
            raise EnvoyError(
                f"{session_id[:140]!r} is not a session id: "
                "use 1 to 128 letters, digits, dots, underscores and hyphens"
            )
        self._root = env.get("DISPATCH_STATE_DIR") or os.path.join(
            os.path.dirname(files.state_home(env)), "dispatch"
        )
        self._path = os.path.join(self._root, "sessions", session_id)

    def path(self, *names: str) -> str:
        return os.path.join(self._path, *names)

    def write(self, name: str, data: bytes) -> str:
        """Replace the file `name` in one step, and return its path."""
        path = self.path(name)
        files.replace_file(path, data)
        return path

    def title(self) -> str | None:
        try:
            with open(self.path("title"), encoding="utf-8", errors="replace") as file:
                return file.read().strip() or None
        except OSError:
            return None

    def set_title(self, title: str) -> None:
        """Name the session in what `dispatch` writes from now on."""
        self.write("title", title.encode(errors="replace"))

    def record(self, entry: Mapping[str, object]) -> None:
        """Add a line to the log of calls."""
        line = json.dumps({"at": now_iso(), **entry}) + "\n"
        with open(self.path("results.jsonl"), "ab", 0, opener=files.open_private) as file:
            file.write(line.encode())

    def prune_others(self) -> None:
        """Once a day, remove the folders of sessions that have long been silent."""
        stamp = os.path.join(self._root, ".pruned")
        now = time.time()
        if now - _modified(stamp) < _DAY:
            return
        files.replace_file(stamp, b"")
        with os.scandir(files.private_dir(os.path.dirname(self._path))) as folders:
            others = [folder.path for folder in folders if folder.path != self._path]
        for path in others:
            # Appending to the log leaves the folder's own time as it was.
            used = max(_modified(path), _modified(os.path.join(path, "results.jsonl")))
            if now - used > _KEPT_DAYS * _DAY:
                import shutil

                shutil.rmtree(path, ignore_errors=True)


class Shown:
    """What the session has been told already: `advice`, `pictures` and `follows`."""

    def __init__(self, folder: SessionFolder) -> None:
        self._folder = folder
        self._seen = self._load()
        self._new: list[tuple[str, str]] = []

    def has(self, kind: str, name: str) -> bool:
        return name in self._seen[kind]

    def first_time(self, kind: str, name: str) -> bool:
        """Note that `name` is being shown, and say whether that is news."""
        if self.has(kind, name):
            return False
        self._seen[kind].append(name)
        self._new.append((kind, name))
        return True

    def save(self) -> None:
        if self._new:
            # Read again, since a subagent may have run a command meanwhile.
            seen = self._load()
            for kind, name in self._new:
                seen[kind] += [] if name in seen[kind] else [name]
            self._folder.write("state.json", json.dumps(seen).encode())

    def _load(self) -> dict[str, list[str]]:
        path = self._folder.path("state.json")
        stored = {}
        try:
            with open(path, "rb") as file:
                stored = jsontext.parse(file.read())
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise EnvoyError(f"cannot read {path}: {error.strerror}") from error
        except ValueError as error:
            raise EnvoyError(f"{path} is not JSON; delete it to start afresh") from error
        kinds = ("advice", "pictures", "follows")
        if not isinstance(stored, dict) or not all(
            isinstance(stored.setdefault(kind, []), list) for kind in kinds
        ):
            raise EnvoyError(f"{path} is not a session's state; delete it to start afresh")
        return stored


def _modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0.0
