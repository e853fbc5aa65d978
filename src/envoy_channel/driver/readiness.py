"""Finding the person's `claude`, and whether it is signed in. It needs no SDK.

Sign-in stays inside that program. Of its report we keep the method and the plan, and nothing that
identifies the person.
"""

import asyncio
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import anyio

from envoy_channel.driver import process
from envoy_channel.driver.errors import NotReady
from envoy_channel.util import files, jsontext

OVERRIDE = "ENVOY_CLAUDE_BIN"
CHECK_SECONDS = 20.0
FRESH_SECONDS = 60.0
OLDEST = "2.1.248"
"""Before it, an `@path` in anyone's mail would have Claude Code read that file."""


@dataclass(frozen=True)
class Readiness:
    """One reading. A part that Claude Code did not report is None."""

    program: str | None = None
    version: str | None = None
    signed_in: bool = False
    plan: str | None = None
    problem: str | None = None
    """Why it cannot be driven, and what to do about it."""

    @property
    def ready(self) -> bool:
        return self.problem is None

    @property
    def summary(self) -> str:
        found = f"Found Claude Code {self.version or ''}".strip()
        return self.problem or " · ".join(filter(None, (found, "signed in", self.plan)))


def find_program(env: Mapping[str, str]) -> str:
    """The absolute path of the person's `claude`. Raises `NotReady`."""
    if override := env.get(OVERRIDE):
        if not _runnable(override):
            raise NotReady(f"{OVERRIDE} names {override}, which is not a program that can be run")
        return os.path.abspath(override)
    # A relative entry would find a `claude` that came with the checkout.
    path = os.pathsep.join(filter(os.path.isabs, env.get("PATH", "").split(os.pathsep)))
    home = files.home(env)
    for candidate in (
        shutil.which("claude", path=path),
        os.path.join(home, ".local", "bin", "claude"),
        os.path.join(home, ".claude", "local", "claude"),
    ):
        if candidate and _runnable(candidate):
            return candidate
    raise NotReady(
        "Claude Code was not found: install it and run `claude` once to sign in, "
        f"or set {OVERRIDE} to its path"
    )


def _runnable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def interpret(program: str, version_output: str, status_output: str) -> Readiness:
    """The reading given by the output of `claude --version` and `claude auth status`."""
    version = _version(version_output)
    if problem := _too_old(version):
        return Readiness(program, version, problem=problem)
    status = jsontext.parse_object(status_output)
    if status is None or "loggedIn" not in status:
        problem = f"`{program} auth status` gave no sign-in report: update Claude Code"
        return Readiness(program, version, problem=problem)
    if status["loggedIn"] is not True:
        problem = "Claude Code is not signed in: run `claude` once and sign in"
        return Readiness(program, version, problem=problem)
    return Readiness(program, version, signed_in=True, plan=_plan(status))


def _version(output: str) -> str | None:
    found = re.match(r"\s*(\d\S*)", output)
    return found[1] if found else None


def _too_old(version: str | None) -> str | None:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)]

    if version and numbers(version) < numbers(OLDEST):
        return f"Claude Code {version} is too old to be driven: update it to {OLDEST} or later"
    return None


def _plan(status: Mapping[str, object]) -> str | None:
    # A bare token may belong to a subscription or to a gateway, so it is not called an API key.
    if status.get("authMethod") not in ("claude.ai", "oauth_token", None):
        return "API key, billed per call"
    kind = status.get("subscriptionType")
    return f"Claude {kind.capitalize()} plan" if kind and isinstance(kind, str) else None


async def check(env: Mapping[str, str], folder: str | None = None) -> Readiness:
    """A fresh reading. The settings of the project in `folder` count, as they may hold a key."""
    try:
        program = find_program(env)
    except NotReady as error:
        return Readiness(problem=str(error))
    try:
        with anyio.fail_after(CHECK_SECONDS):
            version = await _output([program, "--version"], env, folder)
            status = await _output([program, "auth", "status"], env, folder)
    except TimeoutError:
        return Readiness(program, problem=f"{program} did not answer in {CHECK_SECONDS:g} s")
    except OSError as error:
        return Readiness(program, problem=f"{program} could not be run: {error.strerror}")
    return interpret(program, version, status)


async def require(env: Mapping[str, str], folder: str) -> None:
    """Raise `NotReady` unless Claude Code is installed and signed in."""
    reading = await check(env, folder)
    if not reading.ready:
        raise NotReady(reading.summary)


async def require_recent(program: str, env: Mapping[str, str]) -> None:
    """The quick part of `require`: raise `NotReady` if `program` is too old."""
    if problem := _too_old(_version(await _output([program, "--version"], env, None))):
        raise NotReady(problem)


async def _output(argv: list[str], env: Mapping[str, str], folder: str | None) -> str:
    """What it prints, whatever its exit status: signed out, `auth status` exits 1."""
    return (await process.run(argv, env, folder)).stdout.decode(errors="replace")


class ReadinessCache:
    """For a host that lists its providers often, and must not wait to do so."""

    def __init__(
        self,
        env: Mapping[str, str],
        on_change: Callable[[Readiness], None] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._env = env
        self._on_change = on_change
        self._clock = clock
        self._reading: Readiness | None = None
        self._stale_at = float("-inf")
        self._refresh: asyncio.Task[Readiness] | None = None

    def get_nowait(self) -> Readiness | None:
        """The last reading, if any. One that is missing or stale is renewed in the background."""
        if self._clock() >= self._stale_at and (not self._refresh or self._refresh.done()):
            # The one task outside a task group: this class has no block that could own it.
            self._refresh = asyncio.create_task(self.check())
        return self._reading

    async def get(self) -> Readiness:
        """A reading that is at most a minute old."""
        reading = self.get_nowait()
        if reading and self._clock() < self._stale_at:
            return reading
        assert self._refresh
        return await asyncio.shield(self._refresh)

    async def check(self) -> Readiness:
        """A fresh reading. `on_change` hears of it if it differs from the last."""
        reading = await check(self._env)
        changed = reading != self._reading
        self._reading = reading
        self._stale_at = self._clock() + FRESH_SECONDS
        if changed and self._on_change:
            self._on_change(reading)
        return reading
