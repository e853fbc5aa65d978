"""Machines that lack something get one clear message, and a server that stays up to repeat it."""

import json
import os
import platform
import shutil
from pathlib import Path

import psutil
import pytest

from support.sandbox import eventually, free_port
from support.server import Server, ToolFailed


def only_python(stranger, version):
    """Hide the system's Python, and put pyenv's `version`, if any, on PATH."""
    stranger.hidden += [
        Path(folder, "python3").resolve() for folder in ("/usr/bin", "/usr/local/bin")
    ]
    if version:
        copy = copy_python(stranger, version, stranger.root / "python")
        (stranger.bin / "python3").symlink_to(copy / "bin" / "python3")


def copy_python(stranger, version, folder):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    unused = shutil.ignore_patterns("test", "site-packages", "*.a", "idlelib")
    shutil.copytree(max(pyenv.glob(f"versions/{version}.*")), folder, symlinks=True, ignore=unused)
    libraries = [str(folder / "lib"), stranger.env.get("LD_LIBRARY_PATH")]
    stranger.env["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))
    return folder


def complaint(done):
    """The last line of a failure. Lines before it may only tell of progress."""
    assert (done.returncode, done.stdout) == (1, "")
    *progress, last = done.stderr.splitlines()
    assert all(line.startswith(("Installing", "Unpacking")) for line in progress), done.stderr
    return last


def server(stranger, checkout, **env):
    return Server(stranger, "s1", argv=[checkout / "bin/claude-envoy", "server"], env=env)


def hooks_are_silent(stranger, checkout):
    env = {"CLAUDE_PLUGIN_ROOT": checkout, "CLAUDE_PLUGIN_DATA": stranger.data}
    for event, groups in json.loads((checkout / "hooks/hooks.json").read_text())["hooks"].items():
        for hook in (hook for group in groups for hook in group["hooks"]):
            words = [hook["command"], *hook["args"]]
            argv = [word.replace("${CLAUDE_PLUGIN_ROOT}", str(checkout)) for word in words]
            payload = json.dumps({"session_id": "s1", "hook_event_name": event})
            done = stranger.run(argv, env=env, input=payload)
            assert (done.returncode, done.stderr) == (0, ""), argv


@pytest.mark.parametrize("version", ["3.8", "3.9"])
def test_an_old_python(stranger, version):
    checkout = stranger.clone("pip")
    only_python(stranger, version)
    expected = f"Python 3.11 or later is needed, and the newest found is {version}"
    assert expected in complaint(stranger.run([checkout / "bin/claude-envoy", "demo"]))
    assert expected in complaint(stranger.run([checkout / "bin/dispatch", "--help"]))
    with pytest.raises(ToolFailed, match=expected):
        server(stranger, checkout).call("envoy_whoami")
    hooks_are_silent(stranger, checkout)


def test_an_old_python_beside_one_that_only_uv_knows(stranger):
    checkout = stranger.clone("uv")
    only_python(stranger, "3.9")
    name = f"cpython-3.13.0-linux-{platform.machine()}-gnu"
    copy_python(stranger, "3.13", stranger.home / ".local/share/uv/python" / name)
    assert "Python 3.13" in stranger.succeed(checkout / "bin/claude-envoy", "setup")


def test_no_python(stranger):
    checkout = stranger.clone("pip")
    only_python(stranger, None)
    assert "none was found" in complaint(stranger.run([checkout / "bin/claude-envoy", "demo"]))
    hooks_are_silent(stranger, checkout)


def test_a_newer_python(stranger):
    checkout = stranger.clone("pip")
    only_python(stranger, "3.13")
    assert "Python 3.13" in stranger.succeed(checkout / "bin/claude-envoy", "setup")
    stranger.succeed(checkout / "bin/claude-envoy", "demo")


@pytest.mark.parametrize("tool", ["uv", "pip"])
def test_no_network_until_later(stranger, offline, tool):
    checkout = stranger.clone(tool)
    shim, expected = checkout / "bin/claude-envoy", "the package index cannot be reached"
    assert expected in complaint(offline(stranger.run, [shim, "demo"]))
    waiting = offline(server, stranger, checkout, ENVOY_URL=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(ToolFailed, match=expected):
        waiting.call("envoy_whoami")
    offline(hooks_are_silent, stranger, checkout)

    stranger.succeed(shim, "setup")
    offline(stranger.succeed, shim, "demo")
    eventually(lambda: "/envs/" in " ".join(psutil.Process(waiting.process.pid).cmdline()))
    assert waiting.call("envoy_whoami")["session_id"] == "s1"


@pytest.mark.parametrize("lacking", ["apt", "network"])
def test_a_broker_that_cannot_be_had(stranger, offline, lacking):
    checkout = stranger.clone("uv")
    stranger.succeed(checkout / "bin/claude-envoy", "--version")
    if lacking == "apt":
        stranger.hidden.append(Path("/usr/bin/apt-get"))
    expected = "sudo apt-get install nats-server"
    assert expected in complaint(offline(stranger.run, [checkout / "bin/claude-envoy", "demo"]))
    with pytest.raises(ToolFailed, match=expected):
        offline(server, stranger, checkout).call("envoy_sessions")


def test_a_machine_whose_package_lists_are_missing_still_gets_the_broker(stranger):
    checkout = stranger.clone("uv")
    (stranger.tmp / "apt.conf").write_text(f'Dir::State::Lists "{stranger.folder("no lists")}";\n')
    env = {"APT_CONFIG": stranger.tmp / "apt.conf"}
    assert "broker/nats-server" in stranger.succeed(checkout / "bin/claude-envoy", "setup", env=env)
