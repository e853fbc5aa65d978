"""Which repositories the person's sign-in may read for a session."""

import contextlib
import re
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

import anyio

from envoy_channel.hub.services import Site
from envoy_channel.hub.webhooks.polling.gh import PUBLIC_HOST, Unavailable
from envoy_channel.protocol import subjects
from envoy_channel.protocol.records import SessionRow
from envoy_channel.settings import integrations
from envoy_channel.settings.location import chosen_path
from envoy_channel.util.errors import EnvoyError

_HOST = r"([a-z0-9][\w.-]*)"
_NAME = r"(\w[\w.-]*/(?!\.\.?(?:\.git)?/?$)[\w.-]+?)(?:\.git)?/?"
# Both `scheme://user:secret@host:port/owner/name` and `user@host:owner/name`.
_REMOTE = rf"(?:[\w+]+://)?(?:[^/]*@)?{_HOST}(?::\d+/|:/?|/){_NAME}"
_FIRST_REMOTES = ("upstream", "github", "origin")
"""In the order in which `gh` itself looks for a pull request."""


class Repo(NamedTuple):
    host: str
    name: str
    """As `owner/name`."""

    @property
    def words(self) -> str:
        """As a topic has it, in lower case."""
        return ".".join(map(subjects.segment, self.name.lower().split("/")))


class Project(NamedTuple):
    """A session's checkout, as far as GitHub is concerned."""

    remotes: list[Repo]
    origin: Repo | None
    branch: str
    branches: list[str]
    """Their real names, which a topic does not keep: it has `_` for a dot."""


async def project_of(session: SessionRow, site: Site) -> Project:
    branch = session.get("branch", "")
    if not site.local:  # The folder is on a member's machine.
        origin = repo_at(session.get("project_id", ""))
        return Project([origin] if origin else [], origin, branch, [branch])

    git = ["git", "-C", session["dir"] or "/"]
    listed = [line.split() for line in await _lines([*git, "remote", "--verbose"], site.env)]
    urls = {words[0]: words[1] for words in listed if words[2:3] == ["(fetch)"]}
    names = sorted(urls, key=lambda name: [name != first for first in _FIRST_REMOTES])
    repos = {name: await _remote(urls[name], site.env) for name in names}
    current = await _lines([*git, "branch", "--show-current"], site.env)
    branches = await _lines([*git, "branch", "--format=%(refname:lstrip=2)"], site.env)
    remotes = [repo for repo in repos.values() if repo]
    return Project(remotes, repos.get("origin"), "".join(current), branches)


def readable(words: str, project: Project, env: Mapping[str, str]) -> Repo:
    """The repository with these words in its topics, if a session of `project` may have it read."""
    for repo in project.remotes:
        if repo.words == words:
            return repo
    try:
        named = integrations.github_repositories(env)
    except EnvoyError as error:
        raise Unavailable(str(error), lasting=True) from error
    for name in named:
        host = env.get("GH_HOST") or PUBLIC_HOST
        allowed = repo_at(name if name.count("/") == 2 else f"{host}/{name}")
        if allowed and allowed.words == words:
            return allowed
    raise Unavailable(
        f"{words.replace('.', '/')} is not a git remote of this session's project. To let sessions "
        f"follow it, the person adds it to github.repositories in {chosen_path(env)}",
        lasting=True,
    )


def repo_at(url: str) -> Repo | None:
    found = re.fullmatch(_REMOTE, url, re.ASCII | re.IGNORECASE)
    if not found:
        return None
    host = found[1].lower()
    return Repo(PUBLIC_HOST if host.endswith(f".{PUBLIC_HOST}") else host, found[2])


async def _remote(url: str, env: Mapping[str, str]) -> Repo | None:
    """People with two accounts give the host another name in their SSH configuration."""
    is_ssh = "ssh" in url.partition("://")[0] if "://" in url else ":" in url
    repo = repo_at(url) if is_ssh or "://" in url else None
    if repo and is_ssh and repo.host != PUBLIC_HOST:
        for line in await _lines(["ssh", "-G", repo.host], env):
            if line.startswith("hostname "):
                return repo_at(f"{line.split()[1]}/{repo.name}")
    return repo


async def _lines(argv: list[str], env: Mapping[str, str]) -> list[str]:
    """What a program prints. One that is missing or fails has nothing to say."""
    # The hub may have been started from a git hook, whose variables name that repository.
    env = {name: value for name, value in env.items() if name not in ("GIT_DIR", "GIT_COMMON_DIR")}
    with (
        contextlib.suppress(OSError, ValueError, subprocess.CalledProcessError),
        anyio.fail_after(5),
    ):
        done = await anyio.run_process(argv, stdin=subprocess.DEVNULL, env=env)
        return done.stdout.decode(errors="replace").splitlines()
    return []
