"""The life of the hub that starts on demand."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import nats
import psutil
import pytest

from envoy_channel import __version__
from envoy_channel.net import local_hub
from envoy_channel.util.errors import EnvoyError
from support.hub import Hub
from support.sandbox import ENTRY, eventually
from support.server import Server

ENSURE = (
    "import os, sys; sys.path.insert(0, sys.argv[1]); from envoy_channel.net import local_hub; "
    "print(local_hub.ensure(os.environ).url)"
)


def ensure_command(package=ENTRY.parent):
    return [sys.executable, "-I", "-c", ENSURE, str(package.parent)]


def running(sandbox):
    return [process for process in sandbox.processes() if process.status() != "zombie"]


def test_twenty_starters_get_one_hub_that_outlives_them(sandbox):
    starters = [sandbox.start(ensure_command(), stdout=subprocess.PIPE) for _ in range(20)]
    urls = {starter.communicate()[0].decode().strip() for starter in starters}
    status = local_hub.describe(sandbox.env)
    assert urls == {status["url"]}
    parts = {status[part] for part in ("pid", "broker_pid", "keeper_pid")}
    assert {process.pid for process in running(sandbox)} == parts


def test_asks_are_loaded_on_first_use_even_once_the_plugins_folder_is_gone(sandbox):
    package = shutil.copytree(ENTRY.parent, sandbox.root / "plugin" / "envoy_channel")
    assert sandbox.run(ensure_command(package)).returncode == 0
    hub = Hub(sandbox)
    hub.receiver().settled()

    def has_the_page():
        return any(
            "psutil" in part.path for part in psutil.Process(hub.status["pid"]).memory_maps()
        )

    assert not has_the_page()
    shutil.rmtree(package)
    assert [project["key"] for project in hub.get("/api/v1/projects").json()] == ["INBOX"]
    assert has_the_page()
    assert hub.get("/v1/nothing").json() == {"error": "not found"}


def test_it_is_private_to_this_user_and_this_machine(sandbox):
    hub = Hub(sandbox, {"ANTHROPIC_API_KEY": "made-up", "CLAUDE_CODE_SESSION_ID": "starter"})
    hub.receiver().settled()
    for path in (sandbox.state, *sandbox.state.rglob("*")):
        assert path.stat().st_mode & 0o077 == 0, path
    logs = "".join(path.read_text() for path in sandbox.state.rglob("*.log"))
    for process in running(sandbox):
        assert {link.laddr.ip for link in process.net_connections()} <= {"127.0.0.1"}
        assert "ANTHROPIC_API_KEY" not in process.environ()
        seen = " ".join([logs, *process.cmdline(), *process.environ().values()])
        assert not any(secret in seen for secret in (hub.token, hub.nats_seed, hub.person.token))
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        asyncio.run(nats.connect(hub.nats_url, allow_reconnect=False))


def test_start_status_and_stop(sandbox):
    def command(*words):
        done = sandbox.run(sandbox.command("cli", "hub", *words))
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert json.loads(command("status", "--json"))["running"] is False
    assert not sandbox.state.exists()
    said = command("start")
    status = json.loads(command("status", "--json"))
    hub = Hub(sandbox)
    assert (status["running"], status["url"], status["nats_url"]) == (True, hub.url, hub.nats_url)
    with open(status["token_file"]) as file:
        assert file.read().strip() == hub.token
    assert hub.url in said and hub.token not in said + str(status)
    hub.register("one")
    assert "has stopped. 1 running session will restart it" in command("stop")
    assert local_hub.find(sandbox.env) is None
    eventually(lambda: not running(sandbox))
    assert "was not running" in command("stop")


@pytest.mark.parametrize(
    "parts", [("keeper_pid",), ("keeper_pid", "pid"), ("keeper_pid", "pid", "broker_pid")]
)
def test_the_next_start_clears_away_what_a_kill_left(sandbox, parts):
    hub = Hub(sandbox)
    hub.register("away")
    hub.send("away", "waits")
    before = hub.status
    for part in parts:
        os.kill(before[part], signal.SIGKILL)
    eventually(lambda: hub.status is None)
    assert Hub(sandbox).receiver("away").settled() == ["waits"]
    assert len(running(sandbox)) == 3


def test_a_session_brings_back_a_hub_that_died_whole(sandbox):
    server, hub = Server(sandbox, "only").ready(), Hub(sandbox)
    before = hub.status
    os.killpg(os.getpgid(before["pid"]), signal.SIGKILL)
    eventually(lambda: hub.status not in (None, before))
    Hub(sandbox).send("only", "still there")
    server.wait_for("still there")


def test_ports_that_were_taken_meanwhile_are_given_up(sandbox):
    hub = Hub(sandbox)
    hub.stop()
    for url in (hub.url, hub.nats_url):
        sandbox.keep(socket.create_server(("127.0.0.1", urlsplit(url).port)))
    moved = Hub(sandbox)
    assert {moved.url, moved.nats_url}.isdisjoint({hub.url, hub.nats_url})
    assert moved.healthy()


def test_it_exits_when_it_has_had_no_session_for_long(sandbox):
    hub = Hub(sandbox, {"ENVOY_HUB_IDLE_SECONDS": 2})
    receiver, listener = hub.receiver(), psutil.Process(hub.status["pid"])
    with pytest.raises(psutil.TimeoutExpired):
        listener.wait(3.2)
    receiver.vanish()
    eventually(lambda: not running(sandbox))
    assert hub.status is None


def test_a_newer_release_replaces_the_hub_and_an_older_one_does_not(sandbox):
    older = shutil.copytree(ENTRY.parent, sandbox.tmp / "older" / "envoy_channel")
    (older / "__init__.py").write_text('__version__ = "0.9.0"\n')
    assert sandbox.run(ensure_command(older)).returncode == 0
    assert local_hub.describe(sandbox.env)["release"] == "0.9.0"
    hub = Hub(sandbox)
    status = hub.status
    assert status["release"] == __version__
    assert sandbox.run(ensure_command(older)).stdout.strip() == hub.url
    assert hub.status == status


def test_damaged_secrets_and_notes_are_made_anew(sandbox):
    Hub(sandbox).stop()
    for name in ("token", "session.nk", "ports.json", "nats.conf", "hub.json"):
        (sandbox.state / "hub" / name).write_bytes(b"\xff")
    assert Hub(sandbox).receiver().settled() == []


def test_a_failed_start_names_its_cause_and_leaves_nothing(sandbox):
    with pytest.raises(EnvoyError, match="ENVOY_HUB_SEND_RATE must be a whole number"):
        Hub(sandbox, {"ENVOY_HUB_SEND_RATE": "fast"})
    shutil.rmtree(sandbox.state / "hub" / "jetstream", ignore_errors=True)
    (sandbox.state / "hub" / "jetstream").write_text("a file where a folder should be")
    with pytest.raises(EnvoyError, match=r"the broker keeps failing: .*JetStream"):
        Hub(sandbox)
    eventually(lambda: not running(sandbox))


def test_a_low_limit_on_open_files_does_not_limit_the_sessions(sandbox):
    limited = ["sh", "-c", 'ulimit -Sn 64 && exec "$@"', "sh"]
    assert sandbox.run([*limited, *sandbox.command("cli", "hub", "start")]).returncode == 0
    address = urlsplit(Hub(sandbox).url).netloc
    for _ in range(100):
        kept = sandbox.keep(contextlib.closing(HTTPConnection(address, timeout=10)))
        kept.request("GET", "/healthz")
        assert kept.getresponse().status == 200
