"""Each way to install ends with `demo` and `dispatch --help` working, outside the checkout."""

import re
import shutil

import pytest

from support.claude import Claude, binary
from support.marketplace import PLUGIN, Marketplace, installed_copy, manage, send_from_claude
from support.sandbox import ROOT, eventually, free_port
from support.server import Server, ToolFailed

with_and_without_uv = pytest.mark.parametrize("tool", ["uv", "pip"])


def works(stranger, folder):
    assert "ask" in stranger.succeed(folder / "dispatch", "--help")
    assert "Both messages arrived" in stranger.succeed(folder / "claude-envoy", "demo")
    eventually(lambda: not stranger.processes())


@with_and_without_uv
def test_a_clone(stranger, tool):
    checkout = stranger.clone(tool)
    works(stranger, checkout / "bin")
    assert stranger.succeed("git", "status", "--porcelain", cwd=checkout) == ""
    assert "Driver: installed" in stranger.succeed(
        checkout / "bin/claude-envoy", "setup", "--driver"
    )
    (python,) = stranger.home.glob(".cache/claude-envoy/envs/*/bin/python")
    stranger.succeed(python, "-c", "import claude_agent_sdk, psutil")


def test_a_clone_that_cannot_be_written_to_has_its_bytecode_cached(stranger):
    checkout = stranger.clone("uv")
    stranger.succeed("chmod", "-R", "a-w", checkout)
    works(stranger, checkout / "bin")
    assert list(stranger.home.glob(".cache/claude-envoy/bytecode/**/launcher/server.*.pyc"))
    stranger.succeed("chmod", "-R", "u+w", checkout)


@with_and_without_uv
def test_a_wheel(stranger, tool):
    checkout, venv = stranger.clone(tool), stranger.home / "a venv"
    if tool == "uv":
        stranger.succeed("uv", "build", "--out-dir", stranger.tmp, checkout)
        stranger.succeed("uv", "venv", venv)
        install = ["uv", "pip", "install", "--python", venv]
    else:
        stranger.succeed("python3", "-m", "venv", venv)
        stranger.succeed(venv / "bin/pip", "wheel", "--no-deps", "-w", stranger.tmp, checkout)
        install = [venv / "bin/pip", "install"]
    shutil.rmtree(checkout)
    stranger.succeed(*install, *stranger.tmp.glob("*.whl"))
    works(stranger, venv / "bin")

    def contents(package):
        return {p.relative_to(package) for p in package.rglob("*.*") if p.suffix != ".pyc"}

    (package,) = venv.glob("lib/*/site-packages/envoy_channel")
    assert contents(package) >= contents(ROOT / "src" / "envoy_channel")
    server = Server(stranger, "s1", argv=[venv / "bin/claude-envoy", "server"]).ready()
    stranger.succeed(venv / "bin/envoy-send", "s1", "hello")
    server.wait_for("hello")
    assert not (stranger.home / ".cache/claude-envoy/envs").exists()


@with_and_without_uv
def test_a_git_url(stranger, tool):
    url = f"git+{Marketplace(stranger).folder.as_uri()}"
    if tool == "uv":
        stranger.add_uv()
        stranger.succeed("uv", "tool", "install", url)
        works(stranger, stranger.home / ".local/bin")
    else:
        stranger.succeed("python3", "-m", "venv", stranger.home / "a venv")
        stranger.succeed(stranger.home / "a venv/bin/pip", "install", url)
        works(stranger, stranger.home / "a venv/bin")


def test_a_git_marketplace_from_install_to_uninstall(stranger, offline):
    """Claude Code has loopback only, so the libraries are fetched between its runs."""
    claude, market = offline(Claude, stranger, plugin=None), offline(Marketplace, stranger)
    claude.path.unlink()
    shutil.copy(binary(), claude.path)
    offline(manage, claude, "marketplace", "add", market.url)
    offline(manage, claude, "install", PLUGIN)
    old, new = installed_copy(claude) / "bin", installed_copy(claude, "99.0.0") / "bin"

    def start(name, folder, **env):
        return Server(stranger, name, argv=[folder / "claude-envoy", "server"], env=env)

    def first_start(folder):
        server = start("first", folder, ENVOY_URL=f"http://127.0.0.1:{free_port()}")
        assert server.request("tools/list")["result"]["tools"]
        while True:
            try:
                assert server.call("envoy_whoami")["session_id"] == "first"
                return server.stop()
            except ToolFailed as error:
                assert "still installing" in str(error)

    first_start(old)
    works(stranger, old)
    running, away = (offline(start, name, old).ready() for name in ("running", "away"))
    away.kill()
    offline(send_from_claude, claude, "away", "pending across the update")

    market.release("99.0.0")
    offline(manage, claude, "marketplace", "update", "envoy")
    offline(manage, claude, "update", PLUGIN)
    stranger.add_uv()
    first_start(new)
    offline(send_from_claude, claude, "running", "after the update")
    running.wait_for("after the update")
    resumed = offline(start, "away", new)
    resumed.wait_for("pending across the update")

    running.stop(), resumed.stop()
    offline(stranger.succeed, new / "claude-envoy", "hub", "stop")
    offline(manage, claude, "uninstall", PLUGIN)
    offline(manage, claude, "marketplace", "remove", "envoy")
    eventually(lambda: not stranger.processes())
    manual = (ROOT / "docs" / "install.md").read_text()
    named = re.findall(r"`~/([^`]+?)/?`", manual.partition("## Uninstall")[2])
    (stranger.home / ".claude").symlink_to(claude.config)
    covered = [(stranger.home / name).resolve() for name in named]
    left = [path for path in stranger.home.rglob("*") if not path.is_dir()]
    left += [*claude.config.glob("plugins/*/*envoy*"), *stranger.tmp.glob("*envoy*")]
    assert [path for path in left if not any(map(path.is_relative_to, covered))] == []
