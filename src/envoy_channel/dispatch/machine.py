"""What `dispatch` learns from the machine that it runs on."""

import os
import re
from collections.abc import Mapping

from envoy_channel.dispatch import refs

_PROGRAM_SECONDS = 5


def read_file(path: str, most: int) -> bytes:
    with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
        return file.read(most)


def origin(env: Mapping[str, str]) -> dict[str, str | None]:
    """Where a write comes from, so that a person can find the session."""
    where = {"machine": env.get("ENVOY_MACHINE_ID") or os.uname().nodename, "cwd": directory()}
    if pane := env.get("TMUX_PANE"):
        said = _output("tmux", "display-message", "-p", "-t", pane, "#S:#I.#P #{pane_id}")
        where["tmux"], _, where["pane"] = said.strip().rpartition(" ")
    return dict(where)


def directory() -> str:
    """The working directory, or nothing if it has been deleted."""
    try:
        return os.getcwd()
    except OSError:
        return ""


def github_repository() -> str | None:
    """`owner/name` of the checkout's origin."""
    remotes = dict(
        line.partition(" ")[::2] for line in _output("jj", "git", "remote", "list").split("\n")
    )
    url = remotes.get("origin") or _output("git", "remote", "get-url", "origin")
    found = re.search(rf"(?:^|[@/])github\.com(?::\d+)?[:/]({refs.REPOSITORY})/?$", url.strip())
    return found[1].removesuffix(".git") if found else None


def _output(*argv: str) -> str:
    """What a program prints, or nothing if it is missing, fails or hangs."""
    import subprocess

    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROGRAM_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace")
