"""Which repositories the person's sign-in may read for a session."""

import contextlib
import re
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

import anyio

from envoy_channel.hub.services import Site
from envoy_channel.hub.webhooks.polling.gh import PUBLIC_HOST, Unreadable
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


class NotAllowed(Unreadable):
    """The session may not have this repository read."""


class Follower:
    """A session that asks for something on GitHub, and its checkout.

    One is made for each request or poll. It runs git only for what is asked, and once.
    """

    def __init__(self, session: SessionRow, site: Site) -> None:
        self.id = session["session_id"]
        self._session = session
        self._site = site
        self._printed: dict[tuple[str, ...], list[str]] = {}
        self._remotes: dict[str, Repo] | None = None
        self._verdicts: dict[str, Repo | str] = {}
        """By a repository's words: that repository, or why it may not be read."""

    async def remotes(self) -> dict[str, Repo]:
        """Those on GitHub, by name, in the order in which `gh` tries them."""
        if self._remotes is None:
            self._remotes = {name: repo for name, repo in await self._list_remotes() if repo}
        return self._remotes

    async def branch(self) -> str:
        """Empty on a detached head."""
        if not self._site.local:
            return self._session.get("branch", "")
        return "".join(await self._git("branch", "--show-current"))

    async def real_branch(self, word: str) -> str:
        """The branch that `word` of a topic stands for. A topic has `_` for a dot."""
        if self._site.local:
            branches = await self._git("branch", "--format=%(refname:lstrip=2)")
        else:
            branches = [await self.branch()]
        return next((name for name in branches if subjects.segment(name) == word), word)

    async def readable(self, words: str) -> Repo:
        """The repository with these words in its topics. Raises `NotAllowed`."""
        if words not in self._verdicts:
            self._verdicts[words] = await self._judge(words)
        verdict = self._verdicts[words]
        if isinstance(verdict, str):
            raise NotAllowed(verdict, lasting=True)
        return verdict

    async def _judge(self, words: str) -> Repo | str:
        env = self._site.env
        for repo in (await self.remotes()).values():
            if repo.words == words:
                return repo
        try:
            named = integrations.github_repositories(env)
        except EnvoyError as error:
            return str(error)
        for name in named:
            host = env.get("GH_HOST") or PUBLIC_HOST
            allowed = repo_at(name if name.count("/") == 2 else f"{host}/{name}")
            if allowed and allowed.words == words:
                return allowed
        return (
            f"{words.replace('.', '/')} is not a git remote of this session's project. To let "
            f"sessions follow it, the person adds it to github.repositories in {chosen_path(env)}"
        )

    async def _list_remotes(self) -> list[tuple[str, Repo | None]]:
        if not self._site.local:  # The folder is on a member's machine.
            return [("origin", repo_at(self._session.get("project_id", "")))]
        listed = map(str.split, await self._git("remote", "--verbose"))
        urls = {words[0]: words[1] for words in listed if words[2:3] == ["(fetch)"]}
        names = sorted(urls, key=lambda name: [name != first for first in _FIRST_REMOTES])
        return [(name, await _remote(urls[name], self._site.env)) for name in names]

    async def _git(self, *arguments: str) -> list[str]:
        if arguments not in self._printed:
            argv = ["git", "-C", self._session["dir"] or "/", *arguments]
            self._printed[arguments] = await _lines(argv, self._site.env)
        return self._printed[arguments]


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

    def run() -> bytes:
        quiet = subprocess.DEVNULL
        return subprocess.check_output(argv, stdin=quiet, stderr=quiet, env=env, timeout=5)

    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        # In a thread, since the event loop's way to start a program copies this whole process.
        printed = await anyio.to_thread.run_sync(run, abandon_on_cancel=True)
        return printed.decode(errors="replace").splitlines()
    return []
