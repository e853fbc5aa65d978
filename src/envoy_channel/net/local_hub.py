"""Finds, starts and stops the private hub that serves a person who has configured nothing.

A running hub holds a lock on its `hub.json` from before the file takes that name. So a reader
that cannot lock the file knows that it describes a live hub, whatever became of process ids.
"""

from __future__ import annotations

import json
import os
import time

from envoy_channel import __version__
from envoy_channel.settings.outcomes import Deployment
from envoy_channel.util import files, locks, pids, sandbox
from envoy_channel.util.errors import EnvoyError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import TypedDict

    class Notice(TypedDict):
        """What `hub.json` says of the running hub. The ids are those of its own container."""

        format: int
        release: str
        url: str
        nats_url: str
        pid: int
        broker_pid: int
        keeper_pid: int


FORMAT = 1
NOTICE = "hub.json"
TOKEN = "token"
PERSON_SOCKET = "person.sock"
SESSION_SEED = "session.nk"
LOG = "hub.log"
RUN_LOCK = "run.lock"
STOP_REQUEST = "stop"
START_SECONDS = 60
STOP_SECONDS = 15

# The hub outlives the session that starts it, and has no use for its identity or credentials.
_NOT_INHERITED = ("CLAUDE", "ANTHROPIC_", "LEGION_", "DISPATCH_", "NATS_")


def path(env: Mapping[str, str], *names: str) -> str:
    """The hub's folder, or a file in it."""
    return os.path.join(files.state_home(env), "hub", *names)


def describe(env: Mapping[str, str]) -> Notice | None:
    """The running hub's notice, or None if no hub is running."""
    name = path(env, NOTICE)
    while True:
        try:
            with open(name, "rb") as file:
                if not locks.try_lock(file, shared=True):
                    notice: Notice = json.load(file)
                    return notice
                # The hub lets go of a notice once it has put a newer one in its place.
                if locks.is_at(file, name):
                    return None
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            raise EnvoyError(f"cannot read {name}: {error}") from error


def find(env: Mapping[str, str]) -> Deployment | None:
    """The hub, if it is running."""
    notice = describe(env)
    return _deployment(env, notice) if notice else None


def ensure(env: Mapping[str, str]) -> Deployment:
    """The hub, started if none is running and replaced if it is from an older release."""
    notice = describe(env)
    if not notice or _replaceable(env, notice):
        if why := sandbox.cut_off(env):  # A hub started in there could serve nobody else.
            raise EnvoyError(f"the local hub was not started: {why}")
        try:
            with open(path(env, "start.lock"), "ab", opener=files.open_private) as turn:
                if not locks.lock_within(turn, 2 * START_SECONDS):
                    raise EnvoyError(f"another start of the local hub hangs; see {path(env, LOG)}")
                notice = describe(env)
                if not notice or _replaceable(env, notice):
                    stop(env)
                    notice = _start(env)
        except OSError as error:
            raise EnvoyError(f"cannot start the local hub in {path(env)}: {error}") from error
    return _deployment(env, notice)


def stop(env: Mapping[str, str]) -> bool:
    """End the hub and its broker, and say whether it was running. Stored mail stays."""
    notice = describe(env)
    if not notice:
        return False
    keeper = notice["keeper_pid"]
    deadline = time.monotonic() + STOP_SECONDS
    try:
        with open(path(env, RUN_LOCK), "ab", opener=files.open_private) as running:
            _ask_to_stop(env, keeper)
            while not locks.try_lock(running, shared=True):
                # A session may start the next hub at once, and that one then holds the lock.
                if (describe(env) or notice)["keeper_pid"] != keeper:
                    break
                if time.monotonic() > deadline:
                    files.remove_file(path(env, STOP_REQUEST))
                    raise EnvoyError(
                        "the local hub did not stop; if it runs in another container, stop it there"
                    )
                time.sleep(0.01)
    except OSError as error:
        raise EnvoyError(f"cannot stop the local hub in {path(env)}: {error.strerror}") from error
    return True


def _ask_to_stop(env: Mapping[str, str], keeper: int) -> None:
    import signal

    if not pids.holds(keeper, path(env, NOTICE)):
        # In this container that number is some other process. The keeper also looks for a file.
        os.close(files.open_private(path(env, STOP_REQUEST), os.O_CREAT))
        return
    try:
        os.kill(keeper, signal.SIGTERM)
        os.kill(keeper, signal.SIGCONT)
    except ProcessLookupError:
        pass


def read_secret(env: Mapping[str, str], name: str) -> str:
    try:
        with open(path(env, name), encoding="ascii") as file:
            return file.read().strip()
    except (OSError, ValueError) as error:
        raise EnvoyError(
            f"cannot read {path(env, name)}; `claude-envoy hub stop`, then `hub start`, renews it"
        ) from error


def _deployment(env: Mapping[str, str], notice: Notice) -> Deployment:
    return Deployment(
        url=notice["url"],
        token=read_secret(env, TOKEN),
        nats_urls=(notice["nats_url"],),
        nats_seed=read_secret(env, SESSION_SEED),
        local=True,
    )


def _replaceable(env: Mapping[str, str], notice: Notice) -> bool:
    """Only a newer release replaces a hub, so two installed releases cannot take turns at it.

    A hub in another container is left to that container.
    """
    older = _numbers(notice["release"]) < _numbers(__version__)
    return older and pids.holds(notice["keeper_pid"], path(env, NOTICE))


def _numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".") if part.isdigit()]


def _start(env: Mapping[str, str]) -> Notice:
    import subprocess

    from envoy_channel import programs

    # The keeper detaches, and closes this pipe once the hub answers or it has said why not.
    try:
        said = subprocess.run(
            programs.command("hub", "keep"),
            env={name: value for name, value in env.items() if not name.startswith(_NOT_INHERITED)},
            cwd=path(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            timeout=START_SECONDS,
            check=False,
        ).stdout.decode(errors="replace")
    except subprocess.TimeoutExpired:
        said = f"it was not ready after {START_SECONDS} s"
    if notice := describe(env):
        return notice
    reason = said.strip().rpartition("\n")[2] or "it ended without a word"
    raise EnvoyError(f"the local hub did not start: {reason} (its logs are in {path(env)})")
