import fcntl
import os
import time
from pathlib import Path

from envoy_channel.environment.layout import Layout
from envoy_channel.environment.pruning import UNUSED_SECONDS, prune
from support import installed
from support.sandbox import free_port
from support.server import Server


def environment(layout, name, *, unused_for=None):
    folder = Path(layout.environments, name)
    installed.lend_environment(folder)
    if unused_for is not None:
        (folder / "ready").touch()
        age(folder, unused_for)
    return folder


def age(folder, seconds):
    os.utime(folder / "ready", (time.time() - seconds,) * 2)


def test_only_environments_long_unused_or_never_finished_are_deleted(sandbox):
    layout = Layout(sandbox.env)
    ours = environment(layout, os.path.basename(layout.folder), unused_for=2 * UNUSED_SECONDS)
    environment(layout, "old", unused_for=UNUSED_SECONDS + 60)
    environment(layout, "recent", unused_for=UNUSED_SECONDS - 60)
    environment(layout, "unfinished")
    prune(layout)
    assert set(os.listdir(layout.environments)) == {ours.name, "recent"}


def test_an_environment_that_is_being_built_is_kept(sandbox):
    layout = Layout(sandbox.env)
    folder = environment(layout, "unfinished")
    with open(layout.lock, "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        prune(layout)
    assert folder.exists()


def test_a_starting_server_prunes_but_never_an_environment_in_use(sandbox):
    layout = installed.set_up(sandbox)
    sandbox.env["ENVOY_URL"] = f"http://127.0.0.1:{free_port()}"
    used = environment(layout, "used", unused_for=2 * UNUSED_SECONDS)

    def start(name, **env):
        server = Server(sandbox, name, argv=[installed.SHIM, "server"], env=env)
        server.call("envoy_whoami")
        return server

    user = start("long-lived", ENVOY_PYTHON=used / "bin" / "python")
    assert time.time() - (used / "ready").stat().st_mtime < UNUSED_SECONDS
    age(used, 2 * UNUSED_SECONDS)
    idle = environment(layout, "idle", unused_for=2 * UNUSED_SECONDS)
    start("new")
    assert used.exists()
    assert not idle.exists()

    user.kill()
    prune(layout)
    assert not used.exists()
