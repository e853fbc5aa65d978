"""Which project a folder belongs to, read from git's files so that no command waits for git."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # Building the records would slow every command's start.
    from envoy_channel.protocol.records import Project


_CLONES_OF_CLONES = 8
_ORIGIN = r'(?ms)^\s*\[(?i:remote) "origin"\][^\[]*?^\s*(?i:url)\s*=\s*"?([^"\r\n]+)'
# Both `scheme://user:secret@host:port/path` and `user@host:path`.
_REMOTE = r"(?:[\w+.-]+://(?:[^/]*@)?([^/:]+)(?::\d*)?/|(?:[^/@]*@)?([^/:]+):)([^?#]*)"


class Checkout(NamedTuple):
    project: Project
    branch: str
    """Empty outside git, and on a detached head."""


def checkout_of(folder: str) -> Checkout:
    folder = os.path.realpath(folder)
    git_folder = _enclosing_git_folder(folder)
    if git_folder is None:
        return Checkout({"id": folder, "name": os.path.basename(folder) or folder}, "")
    head = _read(git_folder, "HEAD")
    _, _, branch = head.partition("ref: refs/heads/")
    # A repository in the reftable format keeps a placeholder here.
    return Checkout(_project(git_folder), "" if branch == ".invalid" else branch)


def clone_mark(folder: str) -> str:
    """What tells one clone from any other, even a later one in its place. Empty outside git.

    Git writes `description` when it makes a repository, and never again.
    """
    git_folder = _enclosing_git_folder(os.path.realpath(folder))
    if git_folder is None:
        return ""
    try:
        made = os.stat(os.path.join(git_folder, _read(git_folder, "commondir"), "description"))
    except OSError:
        return ""
    return f"{made.st_ino:x}-{made.st_mtime_ns:x}"


def _project(git_folder: str) -> Project:
    """A repository is known by its origin. One that has none is known by its place on the disk."""
    for _ in range(_CLONES_OF_CLONES):
        common = os.path.realpath(os.path.join(git_folder, _read(git_folder, "commondir")))
        root = os.path.dirname(common) if os.path.basename(common).startswith(".") else common
        found = re.search(_ORIGIN, _read(common, "config"))
        if not found:
            break
        origin = found[1].strip().removeprefix("file://")
        if remote := re.match(_REMOTE, origin):
            path = remote[3].strip("/").removesuffix(".git")
            host = remote[1] or remote[2]
            name = os.path.basename(path) or host
            return {"id": f"{host}/{path}".lower(), "name": name, "former_id": root}
        source = os.path.join(root, origin)
        git_folder = _git_folder(source) or source
    return {"id": root, "name": os.path.basename(root).removesuffix(".git") or root}


def _enclosing_git_folder(folder: str) -> str | None:
    while not (found := _git_folder(folder)):
        parent = os.path.dirname(folder)
        if parent == folder:
            return None
        folder = parent
    return found


def _git_folder(folder: str) -> str | None:
    """In a worktree or a submodule, `.git` is a file that says where the folder is."""
    link = _read(folder, ".git").removeprefix("gitdir: ")
    found = os.path.join(folder, link or ".git")
    return found if os.path.isfile(os.path.join(found, "HEAD")) else None


def _read(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(2**20).strip()
    except OSError:
        return ""
