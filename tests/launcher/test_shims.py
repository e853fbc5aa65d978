"""The programs in bin/, before and after the environment exists."""

import json
import os
import sys
from pathlib import Path

import pytest

from envoy_channel import __version__
from support import installed
from support.installed import SHIM
from support.installer_standin import Installer
from support.sandbox import ROOT, free_port, program

VERSION = f"claude-envoy {__version__}\n"


def hook_commands():
    events = json.loads((ROOT / "hooks" / "hooks.json").read_text())["hooks"]
    return [
        (event, hook["args"])
        for event, groups in events.items()
        for group in groups
        for hook in group["hooks"]
        if hook["command"].endswith("/bin/claude-envoy")
    ]


def test_once_set_up_a_shim_runs_no_program_but_the_environments_python(sandbox):
    installed.set_up(sandbox)
    assert sandbox.run([SHIM, "--version"], env={"PATH": sandbox.tmp}).stdout == VERSION


def test_a_shim_works_through_a_link_and_from_a_path_with_a_space(sandbox):
    installed.set_up(sandbox)
    (sandbox.tmp / "a b").symlink_to(ROOT)
    (sandbox.bin / "envoy").symlink_to(sandbox.tmp / "a b" / "bin" / "claude-envoy")
    assert sandbox.run(["envoy", "--version"]).stdout == VERSION
    assert (
        sandbox.run([sandbox.tmp / "a b" / "bin" / "claude-envoy", "--version"]).stdout == VERSION
    )


def test_the_projects_own_modules_and_python_settings_are_never_loaded(sandbox):
    installed.set_up(sandbox)
    for name in ("json", "click", "sitecustomize"):
        (sandbox.project / f"{name}.py").write_text("raise SystemExit('from the project')")
    env = {"PYTHONPATH": sandbox.project, "PYTHONHOME": sandbox.project}
    assert sandbox.run([SHIM, "--version"], env=env).stdout == VERSION


def test_the_first_command_builds_the_environment_and_keeps_stdout_clean(sandbox):
    installer = Installer(sandbox)
    first, second = (sandbox.run([SHIM, "--version"]) for _ in range(2))
    assert first.stdout == second.stdout == VERSION
    assert "Installing" in first.stderr
    assert second.stderr == ""
    assert installer.installs() == ["requirements.txt"]


def test_hooks_and_dispatch_need_no_environment(sandbox):
    installer = Installer(sandbox)
    env = {"CLAUDE_PLUGIN_ROOT": ROOT, "CLAUDE_PLUGIN_DATA": sandbox.data}
    assert hook_commands()
    for event, arguments in hook_commands():
        payload = {"session_id": "s1", "hook_event_name": event, "cwd": str(sandbox.project)}
        done = sandbox.run([SHIM, *arguments], env=env, input=json.dumps(payload))
        assert (done.returncode, done.stderr) == (0, ""), arguments
    assert sandbox.run([ROOT / "bin" / "dispatch", "--help"]).returncode == 0
    assert installer.installs() == []


def test_a_command_that_needs_the_hub_builds_the_environment_for_it(sandbox):
    installer = Installer(sandbox)
    done = sandbox.run([ROOT / "bin" / "envoy-send", "nobody", "hello"])
    assert "nobody" in done.stderr.splitlines()[-1]  # Only a running hub knows that.
    assert installer.installs() == ["requirements.txt"]


def test_a_version_managers_empty_shim_is_passed_over(sandbox):
    Installer(sandbox)
    (sandbox.bin / "python3").unlink()
    (sandbox.bin / "python3").write_text("#!/bin/sh\necho 'not installed' >&2\nexit 127\n")
    (sandbox.bin / "python3").chmod(0o755)
    (sandbox.bin / "python3.14").symlink_to(os.path.realpath(sys.executable))
    done = sandbox.run([SHIM, "--version"])
    assert done.stdout == VERSION
    assert "not installed" not in done.stderr


def test_an_environment_whose_python_was_removed_is_built_again(sandbox):
    installer = Installer(sandbox)
    os.makedirs(os.path.dirname(installer.layout.python))
    os.symlink(sandbox.tmp / "gone", installer.layout.python)
    Path(installer.layout.marker).touch()
    assert sandbox.run([SHIM, "--version"]).stdout == VERSION


def test_a_chosen_python_that_is_not_there_is_named(sandbox):
    done = sandbox.run([SHIM, "sessions"], env={"ENVOY_PYTHON": sandbox.tmp / "gone"})
    assert done.returncode == 1
    assert f"ENVOY_PYTHON names no program: {sandbox.tmp}/gone" in done.stderr


def test_a_cache_that_cannot_be_written_is_named(sandbox):
    Installer(sandbox)
    (sandbox.home / ".cache").touch()
    done = sandbox.run([SHIM, "setup"])
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "XDG_CACHE_HOME" in done.stderr


@pytest.mark.parametrize("tool", ["uv", "pip"])
def test_an_index_out_of_reach_gives_one_message(sandbox, tool):
    index = f"http://127.0.0.1:{free_port()}/simple"
    (sandbox.bin / "python3").symlink_to(os.path.realpath(sys.executable))
    if tool == "uv":
        (sandbox.bin / "uv").symlink_to(program("uv"))
    env = {"UV_DEFAULT_INDEX": index, "UV_HTTP_RETRIES": "0", "ENVOY_PYTHON": None}
    env |= {"PIP_INDEX_URL": index, "PIP_CONFIG_FILE": os.devnull}
    done = sandbox.run([SHIM, "setup"], env=env, timeout=100)
    assert done.returncode == 1
    _, message = done.stderr.splitlines()
    assert "the package index cannot be reached" in message
