"""The name under which other sessions and people see this one."""

import os
import re
import unicodedata
from collections.abc import Mapping

from envoy_channel.hosts import processes
from envoy_channel.util import files
from envoy_channel.util.text import head, one_line

_ESCAPES = re.compile("(?:\x1b\\[|\x9b)[0-?]*[ -/]*[@-~]|[\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f]")
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"
_TMUX_FIELDS = "session_name window_name automatic-rename session_group pid pane_pid"


def clean(text: str | None) -> str | None:
    """`text` on one line with no escape sequences, or None if nothing of it would show."""
    line = one_line(_CONTROLS.sub(" ", _ESCAPES.sub("", text or "")))
    return line if any(map(_shows, line)) else None


def excerpt(text: str, length: int = 1000) -> str:
    """The start of others' text as one line, with nothing in it that a terminal would act on."""
    return clean(head(text, length)) or ""


def _shows(character: str) -> bool:
    kind = unicodedata.category(character)
    return (kind[0] not in "CMZ" or kind == "Co") and character not in _BLANK_LETTERS


def choose(env: Mapping[str, str], given: str | None, place: str, session_id: str) -> str:
    """The title, where `given` is from `--name` or `/rename` and `place` from `place_name`."""
    return clean(env.get("ENVOY_SESSION_TITLE")) or clean(given) or f"{place} {session_id[:8]}"


def place_name(env: Mapping[str, str], project: str) -> str:
    """What to call a session that has no name. It may block for a second on tmux."""
    return _tmux_name(env) or clean(os.path.basename(project.rstrip("/"))) or "session"


def _tmux_name(env: Mapping[str, str]) -> str | None:
    *address, _ = env.get("TMUX", "").rsplit(",", 2)
    if len(address) != 2 or not (pane := env.get("TMUX_PANE")):
        return None
    socket, server_pid = address
    wanted = "\t".join(f"#{{{field}}}" for field in _TMUX_FIELDS.split())
    answer = processes.output_of(
        ["tmux", "-u", "-S", socket, "display-message", "-p", "-t", pane, wanted]
    )
    fields = answer.removesuffix("\n").split("\t")
    if len(fields) != 6 or fields[4] != server_pid:
        return None
    # The variables outlive the pane: an editor started from it hands them to its own terminals.
    if fields[5] != str(os.getpid()) and all(
        str(p.pid) != fields[5] for p in processes.ancestors()
    ):
        return None
    return name_from_tmux(*fields[:4])


def name_from_tmux(session: str, window: str, renames_itself: str, group: str) -> str | None:
    """Only names that a person chose: tmux numbers sessions, and names windows after programs."""
    name = clean(group or session)
    if not name or name.startswith("#{"):  # An old tmux leaves a field it does not know as it is.
        return None
    if renames_itself in ("0", "off") and (chosen := clean(window)):
        return f"{name}:{chosen}"
    return None if name.isdigit() else name


class GivenNames:
    """The names that people gave their sessions, kept as the original plugin keeps them."""

    def __init__(self, data_dir: str) -> None:
        self._folder = os.path.join(data_dir, "titles")

    def _path(self, session_id: str) -> str:
        return os.path.join(self._folder, f"{files.file_name(session_id)}.txt")

    def get(self, session_id: str) -> str | None:
        try:
            with open(self._path(session_id), encoding="utf-8-sig", errors="replace") as file:
                return file.read().strip() or None
        except OSError:
            return None

    def put(self, session_id: str, name: str | None) -> None:
        """Raises OSError."""
        if name and name.strip():
            files.replace_file(self._path(session_id), f"{name}\n".encode(errors="replace"))
        else:
            files.remove_file(self._path(session_id))

    def prune(self, older_than: float) -> None:
        """Raises OSError."""
        if os.path.isdir(self._folder):
            for name in os.listdir(self._folder):
                path = os.path.join(self._folder, name)
                if os.path.isfile(path) and os.path.getmtime(path) < older_than:
                    files.remove_file(path)
