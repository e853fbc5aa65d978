"""Builds the environment, with uv if it is installed and otherwise with venv and pip."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from envoy_channel import programs
from envoy_channel.environment import failures
from envoy_channel.environment.layout import REQUIREMENTS, Layout
from envoy_channel.util import files, locks
from envoy_channel.util.errors import EnvoyError

STEP_SECONDS = 1200
EXTRAS = {"driver": "the Claude Agent SDK, a download of about 160 MB", "slack": "Slack's SDK"}
# Importing these shows that the environment works, and compiles the part of it that we use.
_CHECK = (
    "import click, httptools, httpx, mcp.server.lowlevel, nats, nkeys, prometheus_client, psutil, "
    "orjson, rich.cells, toons, uvicorn, uvloop, websockets, yaml"
)


def ensure(env: Mapping[str, str], say: Callable[[str], None], *, check: bool = False) -> str:
    """The environment's Python. With `check`, an environment that is damaged is built again."""
    layout = Layout(env)
    if check or not layout.ready():
        with _turn(layout, env, say) as installer:
            if not (layout.ready() and (not check or installer.works())):
                say(f"Installing the Python libraries into {layout.folder}")
                installer.build()
    return layout.python


def ensure_extra(env: Mapping[str, str], extra: str, say: Callable[[str], None]) -> None:
    """Add one of `EXTRAS` to an environment that is ready. A file of its name marks it as there."""
    layout = Layout(env)
    marker = os.path.join(layout.folder, extra)
    if os.path.exists(marker):
        return
    with _turn(layout, env, say) as installer:
        if not os.path.exists(marker):
            say(f"Installing {EXTRAS[extra]}")
            installer.install(os.path.join(os.path.dirname(REQUIREMENTS), f"{extra}.txt"))
            files.replace_file(marker, b"")


@contextmanager
def _turn(
    layout: Layout, env: Mapping[str, str], say: Callable[[str], None]
) -> Iterator[_Installer]:
    try:
        with open(layout.lock, "ab", opener=files.open_private) as lock:
            if not locks.try_lock(lock):
                say("Waiting for another install of the libraries to finish")
                locks.lock(lock)
            yield _Installer(layout, env, lock.fileno())
    except OSError as error:
        advice = "Free some space there, or set XDG_CACHE_HOME to a folder that you can write to."
        raise EnvoyError(f"cannot install into {layout.cache}: {error}. {advice}") from error


class _Installer:
    def __init__(self, layout: Layout, env: Mapping[str, str], lock: int) -> None:
        self._layout = layout
        self._lock = lock
        # These belong to the person's project, and would make pip count its packages as installed.
        self._env = {k: v for k, v in env.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        self._uv = shutil.which("uv", path=env.get("PATH"))

    def works(self) -> bool:
        try:
            self._check()
        except EnvoyError:
            return False
        return True

    def build(self) -> None:
        layout = self._layout
        # Past the links, so that ours does not depend on an environment that is active just now.
        python = os.path.realpath(sys.executable) if sys.version_info[:2] >= (3, 11) else None
        if not python and not self._uv:
            raise EnvoyError(failures.old_python())
        files.remove_file(layout.marker)
        shutil.rmtree(layout.folder, ignore_errors=True)
        if self._uv:
            wanted = ["--no-project", "--python", python or ">=3.11"]
            self._run("uv", self._uv, "venv", "--quiet", *wanted, layout.folder)
        elif python:
            self._run("venv", python, "-I", "-m", "venv", layout.folder)
        self.install(REQUIREMENTS)
        self._check()
        files.replace_file(layout.marker, os.fsencode("\n".join(layout.packages())))

    def install(self, requirements: str) -> None:
        python = self._layout.python
        pinned = ["--quiet", "--require-hashes", "--no-deps", "--requirement", requirements]
        if self._uv:
            self._run("uv", self._uv, "pip", "install", "--python", python, *pinned)
            return
        if not os.path.exists(os.path.join(self._layout.folder, "bin", "pip")):  # Made by uv.
            self._run("venv", python, "-I", "-m", "ensurepip", "--default-pip")
        plain = ["--no-user", "--no-input", "--no-compile", "--disable-pip-version-check"]
        self._run("pip", python, "-I", "-m", "pip", "install", "--retries", "2", *plain, *pinned)

    def _check(self) -> None:
        self._run("Python", self._layout.python, *programs.python_options(), "-c", _CHECK)

    def _run(self, tool: str, *argv: str) -> None:
        try:
            done = subprocess.run(
                argv,
                env=self._env,
                cwd=self._layout.cache,  # A project's own uv or pip settings must not apply.
                input="",
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=STEP_SECONDS,
                pass_fds=[self._lock],  # If we are killed, the lock lasts as long as the writer.
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise EnvoyError(failures.explain(tool, str(error))) from error
        if done.returncode:
            raise EnvoyError(failures.explain(tool, done.stdout or f"status {done.returncode}"))
