import signal
import subprocess

import pytest

from support.installed import SHIM
from support.sandbox import eventually, free_port


def test_the_demo_shows_both_messages_and_touches_nothing_of_the_persons(sandbox):
    theirs = {"ENVOY_URL": f"http://127.0.0.1:{free_port()}", "CLAUDE_CODE_SESSION_ID": "theirs"}
    done = sandbox.run([SHIM, "demo"], env=theirs)
    assert done.returncode == 0, done.stderr
    assert "Please review pull request 7" in done.stdout
    assert "while you were away" in done.stdout
    assert [*sandbox.home.iterdir(), *sandbox.tmp.iterdir()] == []
    assert eventually(lambda: not sandbox.processes())


def test_the_demo_fails_when_the_hub_cannot_work(sandbox):
    (sandbox.bin / "nats-server").unlink()
    (sandbox.bin / "nats-server").write_text('#!/bin/sh\n[ "$1" = --version ] && echo v2.10.0\n')
    (sandbox.bin / "nats-server").chmod(0o755)
    done = sandbox.run([SHIM, "demo"])
    assert done.returncode == 1
    assert "the broker keeps failing" in done.stderr
    assert "arrived" not in done.stdout


@pytest.mark.parametrize("moment", ["while the hub starts", "later"])
def test_an_interrupted_demo_leaves_nothing_running(sandbox, moment):
    demo = sandbox.start([SHIM, "demo"], stdout=subprocess.PIPE, text=True)
    if moment == "later":
        next(line for line in demo.stdout if line.startswith("3."))
    else:
        eventually(lambda: list(sandbox.tmp.glob("*/claude-envoy/hub/run.lock")))
    demo.send_signal(signal.SIGTERM)
    assert demo.wait(30) == 130
    assert eventually(lambda: not sandbox.processes())
