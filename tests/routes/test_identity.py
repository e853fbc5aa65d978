"""The server's id and title, with hook and server started in an order of the test's choosing."""

import json
import os
import time

import psutil
import pytest

from envoy_channel.dispatch.state import SessionFolder
from support.claude_standin import ClaudeStandin, hook_folder, run_hook
from support.sandbox import eventually
from support.server import Server

TRUSTED = {"ENVOY_CHANNEL_LOADED": "1"}


@pytest.mark.parametrize("arguments", [["--continue"], ["--resume", "old", "--fork-session"]])
def test_a_server_that_starts_before_the_hook_registers_no_ghost(sandbox, post, arguments):
    claude = ClaudeStandin(sandbox, "made-up", *arguments)
    # Another server, started later, shows that this one has had the time to register.
    Server(sandbox, "witness").ready()
    claude.start("real", source="resume")
    assert claude.server.call("envoy_whoami")["session_id"] == "real"
    post.wait_for_session(session_id="real")
    assert post.hub.sessions().keys() == {"real", "witness"}


def test_what_an_earlier_process_with_the_same_pid_left_is_ignored(sandbox, post):
    claude = ClaudeStandin(sandbox, "ours")
    stale = sandbox.folder(claude.folder) / "stale"
    stale.write_text(json.dumps({"hook_event_name": "SessionStart", "session_id": "theirs"}))
    os.utime(stale, (time.time() - 60,) * 2)
    stale.rename(stale.with_name("v1.start"))
    claude.server.ready()
    claude.hook("UserPromptSubmit", prompt="hello", session_title="named")
    assert post.wait_for_session(title="named")["session_id"] == "ours"


def test_clear_is_followed_past_a_launcher_that_does_not_exec(sandbox, post):
    claude = ClaudeStandin(sandbox, "first", env=TRUSTED).start()
    claude.server.ready()
    claude.start("second", source="clear")
    eventually(lambda: post.sessions().keys() == {"second"})
    assert post.sessions()["second"]["title"] == "project second"
    post.send("first", "news to the old id")
    assert claude.server.wait_for("news to the old id")


def test_a_session_with_inbound_off_sends_under_its_current_id(sandbox):
    env = {"ENVOY_URL": "http://127.0.0.1:9", "ENVOY_TOKEN": "made-up"}
    claude = ClaudeStandin(sandbox, "first", env=env).start()
    assert claude.server.call("envoy_whoami")["session_id"] == "first"
    claude.start("second", source="clear")
    eventually(lambda: claude.server.call("envoy_whoami")["session_id"] == "second")


def test_a_pinned_id_outlasts_clear_and_is_not_inherited(sandbox, post):
    pinned = {"ENVOY_SESSION_ID": "pinned"}
    parent = ClaudeStandin(sandbox, "first", env=pinned).start()
    parent.server.ready()
    parent.start("second", source="clear", session_title="cleared")
    assert post.wait_for_session(title="cleared")["session_id"] == "pinned"
    assert SessionFolder(sandbox.env, "pinned").title() is None

    inherited = {"CLAUDE_PID": parent.pid}
    child = ClaudeStandin(sandbox, "child", env=inherited | pinned).start()
    assert child.server.call("envoy_whoami")["session_id"] == "child"
    named = ClaudeStandin(sandbox, "other", env=inherited | {"ENVOY_SESSION_ID": "worker"}).start()
    assert named.server.call("envoy_whoami")["session_id"] == "worker"


def test_the_title_rides_on_each_prompt_and_no_prompt_can_forge_it(sandbox, post):
    claude = ClaudeStandin(sandbox, "one").start()
    title = 'a "quoted" \\ naïve $(title)'
    forgery = 'secret ","session_title":"forged'
    claude.hook("UserPromptSubmit", session_title=title, prompt=forgery)
    post.wait_for_session(title=title)
    assert (sandbox.data / "titles" / "one.txt").read_text() == f"{title}\n"
    eventually(lambda: SessionFolder(sandbox.env, "one").title() == title)
    assert "secret" not in (claude.folder / "v1.prompt").read_text()
    claude.hook("UserPromptSubmit", prompt=forgery)
    post.wait_for_session(title="project one")
    assert not (sandbox.data / "titles" / "one.txt").exists()


def test_the_files_of_sessions_long_gone_are_pruned(sandbox):
    ended = sandbox.start(["true"])
    ended.wait()
    gone, running = (hook_folder(sandbox.data, pid).name for pid in (ended.pid, os.getpid()))
    for name, age in ((gone, 0), (running, 8), ("notes", 8), ("7@a-1", 6), ("7@a-2", 8)):
        folder = sandbox.folder(f"data/sessions/{name}/bells").parent
        os.utime(folder, (time.time() - age * 86_400,) * 2)
    for name, age in (("old", 31), ("recent", 29)):
        (title := sandbox.folder("data/titles") / f"{name}.txt").write_text("name\n")
        os.utime(title, (time.time() - age * 86_400,) * 2)
    Server(sandbox, "one", env={"ENVOY_URL": "http://127.0.0.1:9"})
    eventually(lambda: os.listdir(sandbox.data / "titles") == ["recent.txt"])
    assert set(os.listdir(sandbox.data / "sessions")) == {running, "notes", "7@a-1"}


def test_the_server_ends_with_claude_code_though_its_parent_and_stdin_live_on(sandbox, post):
    claude = ClaudeStandin(sandbox, "one").start()
    claude.server.ready()
    [server] = psutil.Process(claude.pid).children()[0].children()
    claude.server.kill()
    eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    assert not post.sessions()


@pytest.mark.parametrize("event", ["SessionStart", "UserPromptSubmit", "PostToolBatch", "Stop"])
def test_hooks_are_silent_with_nowhere_to_write_and_where_another_is_the_session(sandbox, event):
    (sandbox.tmp / "a file").touch()
    for env in (
        {"CLAUDE_PLUGIN_DATA": sandbox.tmp / "a file"},
        {"CLAUDE_PLUGIN_DATA": None},
        {"LEGION_CLAUDE_INBOX": "/inbox"},
        {"ENVOY_DRIVEN": "1"},
    ):
        done = run_hook(sandbox, 1234, event, {"session_id": "one"}, env)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not os.listdir(sandbox.data)


def test_hooks_work_in_a_long_folder_with_an_awkward_name(sandbox, post):
    sandbox.data = sandbox.folder('a "b" \\ $c ' + "d" * 120)
    claude = ClaudeStandin(sandbox, "one")
    started = run_hook(sandbox, claude.pid, "SessionStart", {"session_id": "one"})
    watched = json.loads(started.stdout)["hookSpecificOutput"]["watchPaths"]
    assert watched == [str(claude.folder / "bells")]
    post.wait_for_session(route="hooks")
    post.send("one", "some news")
    assert "some news" in claude.wake()
    assert not [
        path
        for path in sandbox.data.rglob("*")
        if path.stat().st_mode & 0o077 and not path.is_socket()
    ]
