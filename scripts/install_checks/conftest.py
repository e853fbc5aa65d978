"""A stranger's machine: no broker, no cache, a home with a space in its name, and no root."""

import ctypes
import os
import pwd
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from envoy_channel.environment.broker_program import SYSTEM_FOLDERS
from support.marketplace import Marketplace
from support.sandbox import Sandbox, program

# How this machine reaches its registries.
NETWORK = ("SSL_CERT_", "PIP_CERT", "PIP_INDEX_URL", "UV_DEFAULT_INDEX", "HTTPS_PROXY", "NO_PROXY")
CLONE_NEWNET = 0x40000000


class Stranger(Sandbox):
    """Every program runs as `nobody`, and sees none of the files in `hidden`."""

    def __init__(self):
        super().__init__()
        self.home = self.folder("a home")
        self.project = self.folder("a project")
        (self.bin / "nats-server").unlink()
        del self.env["ENVOY_PYTHON"]
        self.env |= {k: v for k, v in os.environ.items() if k.upper().startswith(NETWORK)}
        self.env["HOME"] = str(self.home)
        self.env["UV_PYTHON_DOWNLOADS"] = "never"
        self.hidden = [Path(folder, "nats-server") for folder in SYSTEM_FOLDERS]

    def clone(self, tool):
        if tool == "uv":
            self.add_uv()
        self.succeed("git", "clone", Marketplace(self).url, self.home / "a clone")
        return self.home / "a clone"

    def add_uv(self):
        shutil.copy(program("uv"), self.bin)

    def run(self, argv, *, timeout=300, **options):
        return super().run(self._unprivileged(argv), timeout=timeout, **options)

    def start(self, argv, **options):
        return super().start(self._unprivileged(argv), **options)

    def succeed(self, *argv, **options):
        done = self.run(argv, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _unprivileged(self, argv):
        user = pwd.getpwnam("nobody")
        # Files that the check has written. Running programs may remove theirs meanwhile.
        owner = f"{user.pw_uid}:{user.pw_gid}"
        subprocess.run(["chown", "-fhR", "--from=0", owner, self.root], check=False)
        become = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        hide = [f"mount --bind /dev/null {path} && " for path in self.hidden if path.exists()]
        script = "".join(hide) + 'exec "$@"'
        return ["unshare", "--mount", "sh", "-c", script, "sh", "setpriv", *become, *argv]


@pytest.fixture
def stranger():
    assert os.geteuid() == 0, "run this as root, so that it can change user and make namespaces"
    with Stranger() as machine:
        yield machine


@pytest.fixture
def offline():
    """Calls a function on a thread whose network, which its children inherit, is loopback only."""

    def isolate():
        assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
        subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)

    with ThreadPoolExecutor(1, initializer=isolate) as thread:
        yield lambda function, *arguments, **options: thread.submit(
            function, *arguments, **options
        ).result()
