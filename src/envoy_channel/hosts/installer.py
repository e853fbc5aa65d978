"""What `claude-envoy setup` does to connect an agent program, whichever it is."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Mapping

from envoy_channel import programs
from envoy_channel.hosts import titles
from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError

STARTER = "start.sh"
COMMAND_SECONDS = 120


class Installer(ABC):
    """Owns a folder of our files among the host's own, and the settings that point at it."""

    name: str
    """The host's command, and the word after `--for`."""
    title: str
    changes: str
    """What `connect` does, for the person who is asked."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = env

    @property
    @abstractmethod
    def folder(self) -> str:
        """Where the host finds our files."""

    @abstractmethod
    def files(self) -> dict[str, str]:
        """The text of each file in `folder`, by its path there."""

    @abstractmethod
    def connect(self) -> None:
        """Safe to repeat."""

    @abstractmethod
    def disconnect(self) -> None:
        """Undo `connect`."""

    @abstractmethod
    def settings_fault(self) -> str | None:
        """What is wrong in the host's own settings, once it has been connected."""

    def program(self) -> str | None:
        return shutil.which(self.name, path=self.env.get("PATH"))

    def is_connected(self) -> bool:
        return os.path.isdir(self.folder)

    def fault(self) -> str | None:
        """Why a connected host will not work, or not with this release."""
        for name, text in self.files().items():
            path = os.path.join(self.folder, name)
            if read_text(path) != text:
                return f"{path} is missing, or is from another copy of Envoy"
        return self.settings_fault()

    def write_files(self, folder: str) -> None:
        for name, text in self.files().items():
            files.replace_file(os.path.join(folder, name), text.encode(errors="surrogateescape"))

    def command(self, *arguments: str) -> list[str]:
        program = self.program()
        if not program:
            raise EnvoyError(f"{self.title} was not found: `{self.name}` is not on PATH")
        return [program, *arguments]

    def run(self, *arguments: str, **variables: str) -> None:
        """One of the host's own commands, away from any project's settings."""
        shown = f"`{self.name} {' '.join(arguments[:2])}`"
        try:
            done = subprocess.run(
                self.command(*arguments),
                env={**self.env, **variables},
                cwd=files.home(self.env),
                input="",
                capture_output=True,
                errors="replace",
                timeout=COMMAND_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise EnvoyError(f"{shown} did not finish in {COMMAND_SECONDS} s") from None
        if done.returncode:
            said = titles.clean(done.stdout + done.stderr) or f"status {done.returncode}"
            raise EnvoyError(f"{shown} failed: {said[-400:]}")  # Its progress comes first.


def read_text(path: str) -> str:
    """Empty if there is no such file. Writing it back gives the same bytes."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return ""


def is_cached_plugin(root: str) -> bool:
    """Claude Code unpacks each release into a folder of its own, and later removes the old one."""
    return root.split(os.sep)[-5:-3] == ["plugins", "cache"]


def choose_release(root: str) -> str:
    """Shell that sets `program` to the command of the installed release, of those beside `root`.

    Claude Code marks a release that it has replaced, which also makes that folder the latest.
    """
    return (
        f"release=$(for folder in {shlex.quote(os.path.dirname(root))}/*; do\n"
        '    [ -e "$folder/.orphaned_at" ] && rank=0 || rank=1\n'
        "    printf '%s\\n' \"$rank$folder\"\n"
        "done | sort -V | tail -n 1)\n"
        "program=${release#?}/bin/claude-envoy"
    )


def starter_script() -> str:
    """A script that runs this copy of Envoy, and still answers the handshake once that is gone."""
    root = os.path.dirname(os.path.dirname(programs.PACKAGE))
    shim = os.path.join(root, "bin", "claude-envoy")
    if not os.path.exists(os.path.join(root, "hooks", "hooks.json")):  # Installed from a wheel.
        script = os.path.join(sysconfig.get_path("scripts"), "claude-envoy")
        found = shlex.quote(script if os.path.exists(script) else os.path.abspath(sys.argv[0]))
        choice = f"program={found}\n[ -x {shlex.quote(sys.executable)} ] || program="
    elif is_cached_plugin(root):
        choice = choose_release(root)
    else:
        choice = f"program={shlex.quote(shim)}"
    fallback = read_text(os.path.join(programs.PACKAGE, "launcher", "no_python.sh"))
    return (
        "#!/bin/sh\n"
        "# Written by `claude-envoy setup`, format 1.\n"
        f"{choice}\n"
        'case $program in /*) [ ! -x "$program" ] || exec "$program" "$@" ;; esac\n'
        '[ "$1" = server ] || exit 0\n'
        "set -- 'it has been moved or removed. Run claude-envoy setup again.'\n"
        + fallback.partition("\n")[2]
    )
