"""The real Codex, beyond the route contract."""

import json
import shutil

import pytest

from support.agents.codex import Codex
from support.agents.prompts import answer, check_commands, prompted
from support.driving import Gate
from support.model_standin import Call, Text
from support.sandbox import eventually


@pytest.fixture
def codex(sandbox, post):
    return Codex(sandbox).connect()


def open_session(codex, post, *arguments, env=None):
    known = post.sessions().keys()
    terminal = codex.open(*arguments, env=env)
    [thread] = eventually(lambda: post.sessions().keys() - known, 40)
    post.wait_for_session(session_id=thread, wakeable=True)
    return terminal, thread


def test_sessions_in_one_folder_keep_their_own_mail_and_a_closed_one_runs_none(codex, post):
    of_the_daemon = {"ENVOY_SESSION_ID": "first-terminal", "ENVOY_SESSION_TITLE": "first-terminal"}
    terminal, first = open_session(codex, post, env=of_the_daemon)
    other_terminal, second = open_session(codex, post)
    assert "first-terminal" not in json.dumps(post.sessions())
    post.wait_delivered(post.send(first, "news for one"), post.send(second, "news for two"))
    assert codex.model.wait_for("news for one").session_id == first
    request = codex.model.wait_for("news for two")
    assert request.session_id == second
    assert request.body["input"][-1]["type"] == "function_call_output"

    for thread in (first, second):  # Codex refuses /new during a turn.
        post.wait_for_session(session_id=thread, activity="idle")
    terminal.submit("/new")
    eventually(lambda: first not in post.sessions())
    other_terminal.submit("/quit")
    eventually(lambda: not other_terminal.running())
    late = [post.send(thread, "late news") for thread in (first, second)]
    assert [post.hub.receipt(late[0], wait=1)["state"], post.state(late[1])] == ["stored"] * 2
    assert not codex.times_given("late news")

    codex.open("resume", second)
    post.wait_delivered(late[1])
    assert codex.model.wait_for("late news").session_id == second
    assert post.state(late[0]) == "stored"


def test_a_rename_typed_before_the_server_is_ready_names_the_session(codex, post):
    codex.open().submit("/rename early")
    assert post.wait_for_session(name="early")["program"] == "codex"


def test_esc_names_subagents_and_a_rollout_that_stops(sandbox, codex, post):
    terminal, thread = open_session(codex, post)
    gate = Gate(sandbox)
    codex.model.on("get to work", codex.shell(gate.call.input["command"]), Text("finished"))
    terminal.submit("get to work")
    gate.wait()
    event = post.send(thread, "news in mid-turn")
    assert post.hub.receipt(event, wait=0.5)["state"] == "stored"
    terminal.press("Escape")
    post.wait_delivered(event)
    assert codex.times_given("news in mid-turn") == 1

    assert post.sessions()[thread]["title"].startswith("project ")  # Not Codex's made-up title.
    terminal.submit("/rename reviewer")
    post.wait_for_session(session_id=thread, title="reviewer")

    task = {"task_name": "helper", "message": "help", "fork_turns": "none"}
    codex.model.on("use a helper", Call("collaboration.spawn_agent", task), Text("started"))
    codex.model.on("Task name: /root/helper", codex.call("envoy_read"), Text("helped"))
    terminal.submit("use a helper")
    codex.model.wait_for("a subagent has no inbox")
    assert post.hub.sessions().keys() == {thread}

    post.wait_for_session(activity="idle")
    [rollout] = codex.config.parent.glob(f"sessions/*/*/*/*{thread}.jsonl")
    shutil.copy(rollout.rename(sandbox.tmp / "moved"), rollout)  # Codex writes on in the other.
    event = post.send(thread, "news with no evidence")
    eventually(lambda: "does not show it" in post.sessions()[thread].get("note", ""))
    assert post.state(event) == "stored"


def test_permission_prompts_are_listed_and_answered_elsewhere(sandbox, codex, post):
    terminal = codex.open()
    outside = {"sandbox_permissions": "require_escalated", "justification": "It is outside"}
    check_commands(
        sandbox, post, codex, terminal, lambda path: codex.shell(f"touch {path}", **outside)
    )
    added = sandbox.project / ".codex" / "notes"  # Its sandbox keeps this folder read-only.
    patch = f"*** Begin Patch\n*** Add File: {added}\n+a new line\n*** End Patch"
    edit = Call("exec", {"code": f"text(await tools.apply_patch({patch!r}))"})
    answer(post, prompted(post, codex, terminal, edit, "a new line"), "allow")
    eventually(added.exists)
    post.wait_for_session(activity="idle")
    terminal.submit("/quit")  # Having listed its prompts, we do not keep the thread loaded.
    eventually(lambda: not post.sessions())


def test_outside_the_daemon_a_terminal_is_asked_to_read_and_exec_is_never_queued_for(codex, post):
    codex.daemon = "none"
    codex.model.on("Call envoy_read", codex.call("envoy_read"), Text("read"))
    terminal, thread = open_session(codex, post, "--no-daemon")
    terminal.submit("good morning")
    codex.model.wait_for("good morning")
    post.wait_delivered(post.send(thread, "some news"))
    assert codex.times_given("some news") == 1
    terminal.submit("/quit")
    eventually(lambda: thread not in post.sessions() and not terminal.running())

    event = post.send(thread, "news for a script")
    codex.model.on("look for mail", codex.call("envoy_read", wait=10), Text("read"))
    argv = [codex.path, "exec", "--skip-git-repo-check", "resume", thread, "look for mail"]
    done = codex.sandbox.run(argv)
    assert done.returncode == 0, done.stderr
    post.wait_delivered(event)
    assert codex.times_given("news for a script") == 1


def test_a_thread_that_would_outlive_its_terminal_is_not_woken(codex, post):
    codex.config.write_text(codex.config.read_text().replace("thread_unload_delay_secs = 0", ""))
    codex.open()
    row = eventually(
        lambda: next((r for r in post.sessions().values() if "setup" in r.get("note", "")), None)
    )
    assert not row["wakeable"]
    assert post.hub.receipt(post.send(row["session_id"], "some news"), wait=1)["state"] == "stored"
    assert not codex.turns()


@pytest.mark.parametrize("cause", ["no Python", "no Envoy"])
def test_codex_starts_though_the_server_cannot(sandbox, cause):
    codex = Codex(sandbox).connect()
    if cause == "no Envoy":
        starter = codex.config.parent / "envoy" / "start.sh"
        starter.write_text(starter.read_text().replace("/bin/claude-envoy", "/gone"))
    terminal = codex.open(env={"ENVOY_PYTHON": "gone"})
    terminal.submit("good morning")
    codex.model.wait_for("good morning")
    assert terminal.running()
