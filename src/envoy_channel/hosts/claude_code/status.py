"""What Claude Code says about itself in `<config>/sessions/<pid>.json`.

No hook reports an Esc, the answer to a dialog or a `/rename`, and this file does. It is not
documented, so nothing may depend on it being there.
"""

import os
from collections.abc import Mapping
from typing import Literal, NamedTuple

from envoy_channel.hosts.claude_code.config import config_folder
from envoy_channel.hosts.claude_code.watched_file import WatchedFile
from envoy_channel.util import jsontext, pids

Activity = Literal["idle", "busy", "dialog"]

# "shell" is the prompt, with a command still running in the background.
ACTIVITIES: dict[str, Activity] = {
    "idle": "idle",
    "shell": "idle",
    "busy": "busy",
    "waiting": "dialog",
}


class Status(NamedTuple):
    session_id: str | None = None
    name: str | None = None
    """As it was asked for, by `--name` or `/rename`."""
    activity: Activity | None = None
    since: float = 0.0
    """When the activity began, in seconds since the epoch."""
    own_name: str = ""
    """What Claude Code calls a session that was given no name, or one that was taken."""

    @property
    def occupied(self) -> bool:
        """Known not to be at its prompt."""
        return self.activity in ("busy", "dialog")

    @property
    def idle_since(self) -> float | None:
        return self.since if self.activity == "idle" else None


class StatusFile:
    def __init__(self, env: Mapping[str, str], pid: int, not_before: float = 0.0) -> None:
        path = os.path.join(config_folder(env), "sessions", f"{pid}.json")
        self._file = WatchedFile(path, not_before)
        self._status = Status()

    def read(self) -> Status:
        """The latest status; an empty one if there has been none."""
        if (news := self._file.news()) and (fields := jsontext.parse_object(news)):
            text = {key: value for key, value in fields.items() if isinstance(value, str)}
            if _from_another_container(text.get("pidDomain", "")):
                self._status = Status()
                return self._status
            name, own_name = _names(text.get("name", ""), text.get("nameSource"))
            since = fields.get("statusUpdatedAt")
            self._status = Status(
                text.get("sessionId"),
                name,
                ACTIVITIES.get(text.get("status", "")),
                since / 1000 if isinstance(since, int) else 0.0,
                own_name,
            )
        return self._status


def _names(shown: str, source: str | None) -> tuple[str | None, str]:
    """Claude Code adds two words to a name that any session on the machine has. Our names are a
    project's own, so the hub is given both, and uses the longer one only for a true duplicate."""
    if source == "collision":
        return shown.rsplit("-", 2)[0], shown
    return (shown, "") if source == "user" else (None, shown)


def _from_another_container(pid_domain: str) -> bool:
    """Two Claude Codes with one pid write one file. It names its writer's PID namespace."""
    return "pid:[" in pid_domain and not pid_domain.endswith(f"pid:[{pids.namespace()}]")
