"""The launcher as Claude Code meets it: through the shim, over stdio."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from support import installed
from support.installed import SHIM
from support.installer_standin import Installer
from support.sandbox import ROOT, eventually, free_port
from support.server import CLIENT, Server, ToolFailed

CATALOG = ROOT / "src" / "envoy_channel" / "mcp_server" / "catalog.json"


@pytest.fixture
def launch(sandbox):
    # A listener that is down: these tests need no hub.
    sandbox.env["ENVOY_URL"] = f"http://127.0.0.1:{free_port()}"
    return lambda name="s1", **env: Server(sandbox, name, argv=[SHIM, "server"], env=env)


def tools(server):
    return server.request("tools/list")["result"]["tools"]


def test_the_real_server_takes_over_in_the_process_that_claude_code_started(sandbox, launch):
    layout = installed.set_up(sandbox)
    server = launch()
    assert "claude/channel" in server.hello["capabilities"]["experimental"]
    assert tools(server) == json.loads(CATALOG.read_text())["tools"]
    assert server.call("envoy_whoami")["session_id"] == "s1"
    process = psutil.Process(server.process.pid)
    assert process.cmdline()[0] == layout.python
    assert process.children() == []


def test_a_call_made_during_the_install_is_carried_out_after_it(sandbox, launch):
    installer = Installer(sandbox)
    installer.hold()
    server = launch()
    arguments = {"name": "envoy_whoami", "arguments": {}}
    server.write({"id": "early", "method": "tools/call", "params": arguments})
    assert tools(server) == json.loads(CATALOG.read_text())["tools"]

    # Half a line is read before the exec, and the rest comes after it.
    server.process.stdin.write(b'{"jsonrpc":"2.0","id":"split",')
    server.process.stdin.flush()
    installer.succeed()
    early = server.wait(lambda: server._replies.get("early"), 60)
    server.process.stdin.write(b'"method":"ping"}\n')
    server.process.stdin.flush()

    assert json.loads(early["result"]["content"][0]["text"])["session_id"] == "s1"
    assert server.wait(lambda: server._replies.get("split"))["result"] == {}
    assert psutil.Process(server.process.pid).cmdline()[0] == installer.layout.python


def test_sessions_that_start_together_install_once(sandbox, launch):
    installer = Installer(sandbox)
    installer.hold()
    servers = [launch(f"s{number}") for number in range(3)]
    assert all(tools(server) for server in servers)
    installer.succeed()
    assert [server.call("envoy_whoami")["session_id"] for server in servers] == ["s0", "s1", "s2"]
    assert installer.installs() == ["requirements.txt"]


def test_the_install_goes_on_when_its_session_ends(sandbox, launch):
    installer = Installer(sandbox)
    installer.hold()
    server = launch()
    eventually(installer.installs)
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(10) == 0
    assert server.log.read_text() == ""
    installer.succeed()
    assert eventually(installer.layout.ready)


def test_a_failed_install_is_explained_and_setup_rescues_the_running_session(sandbox, launch):
    installer = Installer(sandbox)
    installer.fail("error: no such luck at https://user:hunter2@index.example.com/simple")
    server = launch()
    with pytest.raises(ToolFailed, match=r"no such luck at https://index.*claude-envoy setup"):
        server.call("envoy_whoami")
    assert "hunter2" not in server.log.read_text()

    installer.succeed()
    assert sandbox.run([SHIM, "setup"]).returncode == 0
    eventually(lambda: installer.layout.python in psutil.Process(server.process.pid).cmdline())
    assert server.call("envoy_whoami")["session_id"] == "s1"


def test_an_environment_that_lost_its_libraries_is_built_again(sandbox, launch):
    installer = Installer(sandbox)
    installed.lend_environment(installer.layout.folder)
    Path(installer.layout.marker).touch()
    Path(installer.layout.folder, "lib").unlink()
    assert launch().call("envoy_whoami")["session_id"] == "s1"
    assert installer.installs() == ["requirements.txt"]


def test_an_environment_that_lost_one_late_library_is_built_again(sandbox, launch):
    installer = Installer(sandbox)
    sandbox.run([SHIM, "setup"]).check_returncode()
    lib = Path(installer.layout.folder, "lib")
    [lent] = lib.resolve().glob("*/site-packages")
    lib.unlink()
    (ours := lib / lent.parent.name / lent.name).mkdir(parents=True)
    for package in lent.iterdir():
        if package.name != "mcp":
            (ours / package.name).symlink_to(package)
    assert launch().call("envoy_whoami")["session_id"] == "s1"
    assert installer.installs() == ["requirements.txt"] * 2


def test_a_chosen_python_without_the_libraries_is_named_and_left_alone(sandbox, launch):
    bare = sandbox.tmp / "bare"
    installed.lend_environment(bare)
    (bare / "lib").unlink()
    server = launch(ENVOY_PYTHON=bare / "bin" / "python")
    with pytest.raises(ToolFailed, match=f"{bare}/bin/python cannot load a library"):
        server.call("envoy_whoami")
    assert not (sandbox.home / ".cache").exists()


@pytest.mark.parametrize("reason", ["switched off", "driven"])
def test_a_session_that_has_no_use_for_envoy_gets_no_tools_and_no_install(sandbox, launch, reason):
    installer = Installer(sandbox)
    settings = sandbox.tmp / "envoy.json"
    settings.write_text(json.dumps({"envoy": {"enabled": reason == "driven"}}))
    server = launch(ENVOY_CONFIG_FILE=settings, ENVOY_DRIVEN="1" if reason == "driven" else None)
    assert tools(server) == []
    assert "instructions" not in server.hello
    with pytest.raises(ToolFailed, match="switched off"):
        server.call("envoy_whoami")
    assert server.stop() == 0
    assert installer.installs() == []


def test_the_greeting_loads_no_library(sandbox):
    """They are what makes a start slow, and a slow start loses `claude -p` its tools."""
    installed.set_up(sandbox)
    hello = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": CLIENT})
    python, *rest = sandbox.command("launch")
    argv = [python, "-S", "-X", "importtime", *rest]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = sandbox.start(argv, stdin=subprocess.PIPE, **output)
    os.write(process.stdin.fileno(), hello.encode() + b"\n")
    loaded = set()
    while (line := process.stdout.readline()).startswith(b"import time"):
        loaded.add(line.decode().rpartition("|")[2].strip())
    assert "result" in json.loads(line)
    assert "json" in loaded
    assert not loaded & {"site", "typing", "asyncio", "subprocess", "threading", "pathlib", "mcp"}
