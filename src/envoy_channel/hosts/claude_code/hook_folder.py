"""The folder through which one Claude Code's hooks and its server talk: `sessions/<pid>@<where>/`.

The other side is `hooks/envoy-hook.sh`. No file here holds a message or a prompt.

| Name          | Written by | Means                                                     |
|---------------|------------|-----------------------------------------------------------|
| `v1.start`    | hook       | The input of the latest SessionStart                      |
| `v1.prompt`   | hook       | Some fields of the latest UserPromptSubmit, one to a line |
| `v1.cwd`      | hook       | The same of the latest CwdChanged                         |
| `v1.stop`     | hook       | A turn ended when this was last written                   |
| `v1.pinned`   | hook       | The `ENVOY_SESSION_ID` that this Claude Code has          |
| `v1.server`   | server     | The pid to which hooks send SIGURG after they write       |
| `v1.mail`     | server     | Hooks should call the server                              |
| `v1.turn`     | server     | So should the hook at the end of a turn                   |
| `v1.socket`   | server     | Where they call it                                        |
| `v1.mod`      | server     | The mod carries the mail, so hooks have nothing to do     |
| `v1.address`  | server     | The path of the socket on which the mod calls the server  |
| `v1.wake`     | server     | Wake the session. The hook that does so removes it        |
| `v1.name`     | server     | Tells the model its name. Whoever passes it on removes it |
| `v1.trouble`  | server     | A line for the person. The hook that shows it removes it  |
| `bells/`      | both       | Claude Code runs the wake hook when a file here changes   |
"""

import contextlib
import os
import shutil
import time
from typing import NamedTuple

from envoy_channel.hosts.claude_code.watched_file import WatchedFile
from envoy_channel.protocol.http import Json
from envoy_channel.util import files, jsontext, pids

WAKE_TAG = "<envoy-wake>"
MOD_FOLDER_PREFIX = "envoy-mod-"
_AUTOMATIC = ("<task-notification", "<channel", WAKE_TAG[:-1])
_FOREIGN_KEPT_SECONDS = 7 * 86_400


class HookInput(NamedTuple):
    """The part of a hook's input that we use."""

    event: str = ""
    session_id: str = ""
    transcript_path: str = ""
    session_title: str | None = None
    source: str = ""
    prompt: str = ""
    prompt_id: str = ""
    agent_id: str = ""
    """Set inside a subagent."""
    cwd: str = ""
    new_cwd: str = ""
    permission_mode: str = ""
    last_assistant_message: str = ""
    automatic: bool = False
    """The prompt is not known to be the person's."""

    @classmethod
    def of(cls, fields: Json) -> "HookInput":
        named = {**fields, "event": fields.get("hook_event_name")}
        texts: Json = {k: v for k, v in named.items() if k in cls._fields and isinstance(v, str)}
        return cls(**texts)

    @classmethod
    def parse(cls, text: bytes) -> "HookInput":
        return cls.of(jsontext.parse_object(text) or {})

    @property
    def from_person(self) -> bool:
        automatic = self.automatic or self.prompt.startswith(_AUTOMATIC)
        return self.event == "UserPromptSubmit" and not automatic

    @property
    def is_wake_up(self) -> bool:
        return not self.from_person and WAKE_TAG in self.prompt


class HookFolder:
    def __init__(self, data_dir: str, pid: int, not_before: float = 0.0) -> None:
        self.path = files.hook_folder(data_dir, pid)
        self._start = WatchedFile(self.file("start"), not_before)
        self._prompt = WatchedFile(self.file("prompt"), not_before)
        self._cwd = WatchedFile(self.file("cwd"), not_before)
        self._stop = WatchedFile(self.file("stop"), not_before)
        self._pinned = WatchedFile(self.file("pinned"), not_before)

    def file(self, name: str) -> str:
        return os.path.join(self.path, f"v1.{name}")

    def news(self) -> list[HookInput]:
        """The hooks' inputs that were recorded since the last call, oldest first."""
        found = []
        if start := self._start.news():
            found.append((self._start.modified, HookInput.parse(start)))
        if lines := self._prompt.news():
            found.append((self._prompt.modified, _read_members(lines, "UserPromptSubmit")))
        if lines := self._cwd.news():
            found.append((self._cwd.modified, _read_members(lines, "CwdChanged")))
        found.sort(key=lambda pair: pair[0])
        return [heard for _, heard in found if heard.session_id]

    def stopped_at(self) -> float:
        self._stop.news()
        return self._stop.modified

    def pinned_id(self) -> str:
        return (self._pinned.news() or b"").decode(errors="replace").strip()

    def is_intact(self) -> bool:
        """False once somebody has deleted the folder that `ask_for_signals` wrote in."""
        return os.path.exists(self.file("server"))

    def ask_for_signals(self) -> None:
        """Raises OSError."""
        files.replace_file(self.file("server"), b"%d\n" % os.getpid())

    def restore(self) -> None:
        """Make the folder again, with the server's part of it. Raises OSError."""
        files.private_dir(os.path.join(self.path, "bells"))
        self.ask_for_signals()

    def remove_mod_socket(self) -> None:
        _remove_mod_socket(self.path)

    def raise_flag(self, name: str) -> None:
        """Raises OSError."""
        os.close(files.open_private(self.file(name), os.O_WRONLY | os.O_CREAT))

    def lower_flag(self, name: str) -> bool:
        """Whether it was up. Of a hook and the server that race for it, only one is told so."""
        try:
            os.unlink(self.file(name))
        except OSError:
            return False
        return True

    def ring(self) -> None:
        """Have Claude Code run the wake hook. Raises OSError.

        It reports a new or changed file once that has been still for half a second, and a deleted
        one much sooner. So the oldest bell is deleted, and its replacement is a second ring.
        """
        self.raise_flag("wake")
        bells = os.path.join(self.path, "bells")
        names = sorted(os.listdir(files.private_dir(bells)))
        os.close(files.open_private(os.path.join(bells, str(time.time_ns())), os.O_CREAT))
        if names:
            files.remove_file(os.path.join(bells, names[0]))


def _read_members(lines: bytes, event: str) -> HookInput:
    # Each line is a JSON member whose string lacks its closing quote.
    members = b",".join(line + b'"' for line in lines.splitlines())
    return HookInput.parse(b"{%s}" % members)._replace(event=event)


def prune(data_dir: str) -> None:
    """Remove the folders of Claude Codes that are gone."""
    root = files.hook_folders(data_dir)
    with contextlib.suppress(OSError):
        for name in os.listdir(root):
            if _is_abandoned(os.path.join(root, name)):
                _remove_mod_socket(os.path.join(root, name))
                shutil.rmtree(os.path.join(root, name), ignore_errors=True)


def _remove_mod_socket(folder: str) -> None:
    """A server that was killed leaves it, outside the hook folder."""
    with contextlib.suppress(OSError, ValueError):
        with open(os.path.join(folder, "v1.address"), "rb") as file:
            path = os.fsdecode(file.read())
        if os.path.basename(os.path.dirname(path)).startswith(MOD_FOLDER_PREFIX):
            os.unlink(path)
            os.rmdir(os.path.dirname(path))


def _is_abandoned(folder: str) -> bool:
    name = os.path.basename(folder)
    if pid := pids.issued_here(name):
        return not pids.is_alive(pid)
    # Only age tells of another container's. If its session does still run, that makes it again.
    age = time.time() - os.stat(folder).st_mtime
    return name[0].isdecimal() and age > _FOREIGN_KEPT_SECONDS
