"""A scratch machine for one test: an environment built from nothing, and no process left over."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
ENTRY = ROOT / "src" / "envoy_channel" / "__main__.py"
PATIENCE = 60
"""Seconds to wait for what must happen. Other tests share the machine, and can starve this one."""


def program(name):
    """The path of a program that the tests need. A missing one fails the test."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert path, f"{name} is not installed; scripts/test installs it"
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, timeout=PATIENCE):
    """The first true value of `check()`.

    It looks less often as time passes, since looking takes the processor from what is awaited.
    """
    began = time.monotonic()
    while not (value := check()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still false after {timeout} s"
        time.sleep(min(0.02 + waited / 20, 0.2))
    return value


class Sandbox:
    def __init__(self):
        # Short, because the path of a Unix socket holds about a hundred bytes.
        self.root = Path(tempfile.mkdtemp(prefix="envoy-", dir="/tmp"))
        self.home, self.project, self.data, self.tmp, self.bin = (
            self.folder(name) for name in ("home", "project", "data", "tmp", "bin")
        )
        self.state = self.home / ".local" / "state" / "claude-envoy"
        (self.bin / "nats-server").symlink_to(program("nats-server"))
        self.env = {
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "XDG_RUNTIME_DIR": str(self.tmp),
            "LANG": "C.UTF-8",
            "ENVOY_PYTHON": sys.executable,
            "TEST_SANDBOX": str(self.root),
        }
        self._stack = contextlib.ExitStack()

    def folder(self, name):
        path = self.root / name
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path

    def environment(self, changes=None):
        """The sandbox's variables with `changes`, where None removes one."""
        merged = {**self.env, **(changes or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def command(self, name, *arguments):
        """The argv of one of our programs: `cli`, `dispatch`, `hook`, `server` and so on."""
        return [sys.executable, "-I", str(ENTRY), name, *map(str, arguments)]

    def run(self, argv, *, env=None, input="", timeout=60, cwd=None):
        return subprocess.run(
            argv,
            env=self.environment(env),
            cwd=cwd or self.project,
            input=input,
            capture_output=True,
            text=isinstance(input, str),
            timeout=timeout,
            check=False,
        )

    def start(self, argv, *, env=None, **options):
        """A process that is ended with the sandbox."""
        options = {"cwd": self.project, "stdin": subprocess.DEVNULL, **options}
        process = subprocess.Popen(argv, env=self.environment(env), **options)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def keep(self, context):
        """Enter `context` until the sandbox closes."""
        return self._stack.enter_context(context)

    def processes(self):
        """Everything running that was started from this sandbox, detached or not."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                env = process.environ()  # Codex gives its servers little more than HOME.
                if env.get("TEST_SANDBOX") == str(self.root) or env.get("HOME") == str(self.home):
                    found.append(process)
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self._stack.close()
        finally:
            eventually(lambda: not self._kill_all())
            shutil.rmtree(self.root, ignore_errors=True)

    def _kill_all(self):
        running = self.processes()
        for process in running:
            with contextlib.suppress(psutil.Error):
                process.kill()
        return running
