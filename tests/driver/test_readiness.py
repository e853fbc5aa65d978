import asyncio
import json
import sys

import pytest

from envoy_channel.driver import Conversation, Task, one_shot, readiness
from envoy_channel.driver.errors import NotReady
from support.claude import older_binary
from support.sandbox import ROOT

pytestmark = pytest.mark.anyio


def script(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_the_search_order_and_an_override_with_no_fallback(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.project)
    script(sandbox.project / "claude")
    env = sandbox.environment({"PATH": f".:{sandbox.bin}"})
    with pytest.raises(NotReady, match=r"not found.*ENVOY_CLAUDE_BIN"):
        readiness.find_program(env)
    for folder in (sandbox.home / ".claude/local", sandbox.home / ".local/bin", sandbox.bin):
        assert script(folder / "claude") == readiness.find_program(env)
    with pytest.raises(NotReady, match="ENVOY_CLAUDE_BIN names /gone"):
        readiness.find_program({**env, "ENVOY_CLAUDE_BIN": "/gone"})


@pytest.mark.parametrize(
    ("status", "plan"),
    [
        ({"authMethod": "claude.ai", "subscriptionType": "max"}, " · Claude Max plan"),
        ({"authMethod": "claude.ai"}, ""),
        ({"authMethod": "api_key"}, " · API key, billed per call"),
    ],
)
def test_the_summary_guesses_nothing_and_identifies_nobody(status, plan):
    report = json.dumps({"loggedIn": True, "email": "user@example.com", **status})
    reading = readiness.interpret("/claude", "2.1.248 (Claude Code)\n", report)
    assert reading.summary == f"Found Claude Code 2.1.248 · signed in{plan}"
    assert "example" not in repr(reading)


async def test_listing_never_waits_and_a_change_is_announced(workspace):
    now, changes = [0.0], asyncio.Queue()
    env = workspace.sandbox.environment({"ANTHROPIC_API_KEY": None})
    cache = readiness.ReadinessCache(env, changes.put_nowait, clock=lambda: now[0])
    assert cache.get_nowait() is None
    first = await changes.get()
    assert first.summary.endswith("signed in · API key, billed per call")

    (workspace.claude.config / "settings.json").unlink()
    now[0] = 59
    assert await cache.get() == first
    now[0] = 60
    assert cache.get_nowait() == first
    assert "not signed in" in (await changes.get()).summary
    env["ANTHROPIC_API_KEY"] = "made-up"
    assert (await cache.check()).ready


async def test_a_release_that_would_read_the_files_that_mail_names_is_not_driven(workspace):
    workspace.claude.path.unlink()
    workspace.claude.path.symlink_to(older_binary("2.1.240"))
    options = workspace.options()
    async with Conversation(options=options) as chat:
        for start in (chat.start, Task("GO!", options).run, lambda: one_shot("GO!", options)):
            with pytest.raises(NotReady, match=r"2\.1\.240 is too old.*2\.1\.248"):
                await start()
    assert (workspace.claude.turns(), workspace.children()) == ([], [])


async def test_a_program_that_hangs_is_ended_and_reported(sandbox, monkeypatch):
    monkeypatch.setattr(readiness, "CHECK_SECONDS", 0.2)
    script(sandbox.bin / "claude", "sleep 60")
    assert "did not answer" in (await readiness.check(sandbox.environment())).summary
    assert sandbox.processes() == []


def test_readiness_and_one_shots_load_without_the_sdk(sandbox):
    code = "import envoy_channel.driver.readiness, envoy_channel.driver.oneshot"
    code = f"import sys; sys.modules['claude_agent_sdk'] = None; {code}"
    done = sandbox.run([sys.executable, "-c", code], env={"PYTHONPATH": ROOT / "src"})
    assert done.returncode == 0, done.stderr
