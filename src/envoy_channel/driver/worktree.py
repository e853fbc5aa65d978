"""A task's own branch and worktree. The person's checkout and settings are never changed."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import anyio

from envoy_channel.driver import process, sandbox
from envoy_channel.driver.errors import DriverError
from envoy_channel.driver.options import own_environment
from envoy_channel.util import files
from envoy_channel.util.text import head, one_line

# A hook that fails would leave half a worktree, or the work uncommitted. The task could also have
# edited one.
_NO_HOOKS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")
_NOBODY = ("-c", "user.name=claude-envoy", "-c", "user.email=claude-envoy@localhost")
_CACHES = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"))
"""Ignored, and made again on demand, so no reason to keep a worktree."""
# Spelled out, as `status.showUntrackedFiles=no` would hide ignored files too.
_STATUS = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal")
# Git would run itself in a repository that the task has made, with that one's filters.
_NOT_NESTED = "--ignore-submodules=dirty"

_one_at_a_time = anyio.Lock()
"""`git worktree` fails on the half-made record of another, as a seat's workers could show it."""


class GitFailed(DriverError):
    """Git exited with a failure. The text is what it said."""


@dataclass(frozen=True)
class Change:
    status: str
    """Git's letter: A, M, D or T."""
    path: str


@dataclass(frozen=True)
class Worktree:
    """Where a task works. It is plain data, so a host can store it and resume the task."""

    checkout: str
    subfolder: str
    base: str
    branch: str
    worktree: str

    @property
    def folder(self) -> str:
        return os.path.normpath(os.path.join(self.worktree, self.subfolder))


@dataclass(frozen=True)
class Kept:
    """What is left of a task once it has ended."""

    branch: str
    changes: list[Change]
    worktree: str | None
    """Set if the worktree is still there, because it holds something that git does not."""
    problem: str | None = None


async def git(env: Mapping[str, str], folder: str, *arguments: str, text: str = "") -> str:
    argv = ("git", "-C", folder, *_NO_HOOKS, *arguments)
    try:
        async with _one_at_a_time if arguments[0] == "worktree" else contextlib.nullcontext():
            done = await process.run(argv, own_environment(env), text=text)
    except FileNotFoundError:
        raise DriverError("git was not found: a task needs it for its branch") from None
    if done.returncode:
        raise GitFailed(head(one_line(done.stderr.decode(errors="replace")), 400) or "git failed")
    return os.fsdecode(done.stdout)


async def _succeeds(env: Mapping[str, str], folder: str, *arguments: str) -> bool:
    try:
        await git(env, folder, *arguments)
    except GitFailed:
        return False
    return True


async def plan(env: Mapping[str, str], folder: str, task_id: str, title: str) -> Worktree:
    """Names only: nothing is created yet. The branch will start at the checkout's HEAD."""
    try:
        found = await git(env, folder, "rev-parse", "--show-toplevel", "--show-prefix", "HEAD")
    except GitFailed as error:
        if await _succeeds(env, folder, "rev-parse", "--show-toplevel"):
            raise DriverError(f"{folder} has no commit to branch from: commit once") from error
        raise DriverError(
            f"{folder} is not in a git repository, and a task needs one for its branch ({error})"
        ) from error
    checkout, subfolder, base = found.split("\n")[:3]
    words = "-".join(re.findall("[a-z0-9]+", title[:200].lower()))[:32].strip("-")
    name = f"{words or 'task'}-{task_id[:8]}"
    worktree = os.path.join(files.state_home(env), "driver", "worktrees", name)
    return Worktree(checkout, subfolder, base, f"envoy/{name}", worktree)


async def git_folder(env: Mapping[str, str], place: Worktree) -> str:
    """The repository's own folder, which all of its worktrees share."""
    found = await git(env, place.checkout, "rev-parse", "--git-common-dir")
    return os.path.realpath(os.path.join(place.checkout, found.rstrip("\n")))


async def has_uncommitted(env: Mapping[str, str], checkout: str) -> bool:
    """Whether the person has changes that a task will not see."""
    try:
        return bool(await git(env, checkout, "--no-optional-locks", *_STATUS))
    except GitFailed:
        return False


async def enter(env: Mapping[str, str], place: Worktree) -> None:
    """Create the worktree, or take up what an earlier attempt at the task left."""
    if os.path.exists(os.path.join(place.worktree, ".git")):
        await _remove_mount_points(env, place)
    else:
        files.private_dir(os.path.dirname(place.worktree))
        if await _succeeds(env, place.checkout, "show-ref", f"refs/heads/{place.branch}"):
            target = ["--force", place.worktree, place.branch]
        else:
            target = ["--no-track", "-b", place.branch, place.worktree, place.base]
        try:
            await git(env, place.checkout, "worktree", "add", "--quiet", *target)
        except GitFailed as error:
            raise DriverError(f"the task's worktree could not be made: {error}") from error
    os.makedirs(place.folder, exist_ok=True)  # The subfolder may hold no committed file.


async def _remove_mount_points(env: Mapping[str, str], place: Worktree) -> None:
    """Clear away what the sandbox of a Claude Code that was cut off has left in the worktree."""
    listed = await git(env, place.worktree, "ls-files", "-z", "--others", "--", ".*", "*/.*")
    for name in listed.split("\0")[:-1]:
        path = Path(place.worktree, name)
        if sandbox.is_mount_point(path):
            path.unlink()


async def leave(env: Mapping[str, str], place: Worktree, message: str) -> Kept:
    """Commit what is left, and remove the worktree if the branch then holds all of it."""
    branch = place.branch
    tree = place.worktree
    try:
        branch = await _return_to_branch(env, place)
        await _remove_mount_points(env, place)
        # In a sparse checkout, git would refuse a new file outside the chosen folders.
        await git(env, tree, "-c", "core.sparseCheckout=false", "add", "--all")
        status = (await git(env, tree, *_STATUS, _NOT_NESTED, "--ignored")).split("\0")[:-1]
        if any(line[0] not in "! " for line in status):
            has_author = await _succeeds(env, tree, "var", "GIT_AUTHOR_IDENT")
            known = has_author and await _succeeds(env, tree, "var", "GIT_COMMITTER_IDENT")
            commit = ("commit", "--quiet", "--no-gpg-sign", "--cleanup=whitespace", "--file=-")
            await git(env, tree, *(() if known else _NOBODY), *commit, text=message)
        listed = await git(env, tree, "diff-tree", "-r", "-z", "--name-status", place.base, "HEAD")
    except GitFailed as error:
        return Kept(branch, [], tree, f"the work could not be committed, and is in {tree}: {error}")
    fields = listed.split("\0")
    changes = [Change(*pair) for pair in zip(fields[::2], fields[1::2], strict=False)]
    has_ignored = any(line[0] == "!" and _CACHES.isdisjoint(line[3:].split("/")) for line in status)
    if not has_ignored and await _succeeds(env, place.checkout, "worktree", "remove", tree):
        return Kept(branch, changes, None)
    # A branch cannot be checked out in two places.
    await _succeeds(env, tree, "checkout", "--quiet", "--detach")
    return Kept(branch, changes, tree)


async def _return_to_branch(env: Mapping[str, str], place: Worktree) -> str:
    """The task may have moved to another branch, which is not ours to commit on."""
    tree = place.worktree
    branch = place.branch
    if (await git(env, tree, "branch", "--show-current")).strip() != branch:
        if not await _succeeds(env, tree, "merge-base", "--is-ancestor", branch, "HEAD"):
            branch += "-" + os.urandom(2).hex()
        await git(env, tree, "update-ref", f"refs/heads/{branch}", "HEAD")
        await git(env, tree, "symbolic-ref", "HEAD", f"refs/heads/{branch}")
    return branch


async def discard(env: Mapping[str, str], place: Worktree) -> None:
    """Undo `enter` for a task that never began. Git refuses if there is any work to lose."""
    await _succeeds(env, place.checkout, "worktree", "remove", place.worktree)
    if not os.path.exists(place.worktree):
        ref = f"refs/heads/{place.branch}"
        await _succeeds(env, place.checkout, "update-ref", "-d", ref, place.base)
