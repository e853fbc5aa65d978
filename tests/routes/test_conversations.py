"""Mail follows the real Claude Code from one conversation to the next."""

import json
import re
from subprocess import PIPE

import pytest

from envoy_channel.dispatch.state import SessionFolder
from support.claude import TOOL
from support.model_standin import Call, Text
from support.sandbox import ROOT, eventually
from support.server import Server


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_mail_crosses_compact_clear_and_resume_within_a_session(claude, post, open_session):
    terminal, first = open_session()
    post.wait_delivered(post.send(first, "oldest news"))
    terminal.submit("/compact")
    terminal.wait_for_screen("Compacted")
    post.wait_delivered(post.send(first, "news after compact"))

    waiting = post.send(first, "news that waited", urgency="low")
    terminal.submit("/clear")
    [second] = eventually(lambda: post.sessions().keys() - {first})
    post.wait_delivered(post.send(first, "news to the old id"), waiting)
    post.wait_delivered(post.send(second, "news to the new id"))
    context = claude.context(second)
    for text in ("news that waited", "news to the old id", "news to the new id"):
        assert context.count(text) == 1
    assert "oldest news" not in context
    assert "news after compact" not in context

    terminal.submit(f"/resume {first}")
    eventually(lambda: post.sessions().keys() == {first})
    others = post.send(second, "news for the other conversation")
    post.wait_delivered(post.send(first, "news after resume"))
    assert post.state(others) == "stored"
    assert "news that waited" not in claude.context(first)


def test_a_reopened_session_gets_what_waited_and_a_fork_does_not(claude, post, open_session):
    terminal, session = open_session()
    post.wait_delivered(post.send(session, "oldest news"))
    for number, arguments in enumerate((["--continue"], ["--resume", session])):
        terminal.exit()
        eventually(lambda: not post.sessions())
        event = post.send(session, f"news {number} that waited")
        terminal, reopened = open_session(*arguments)
        assert reopened == session
        post.wait_delivered(event)
        assert claude.context(session).count(f"news {number} that waited") == 1
    assert claude.context(session).count("oldest news") == 1

    terminal.exit()
    eventually(lambda: not post.sessions())
    event = post.send(session, "news for the original")
    _, fork = open_session("--resume", session, "--fork-session")
    post.wait_delivered(post.send(fork, "news for the fork"))
    assert post.state(event) == "stored"
    assert post.hub.sessions().keys() == {session, fork}


def test_the_title_follows_name_and_rename(sandbox, post, open_session):
    terminal, session = open_session("--name", 'the "first" name')
    post.wait_for_session(title='the "first" name')
    terminal.submit("/rename second name")
    post.wait_for_session(title="second name")
    eventually(lambda: SessionFolder(sandbox.env, session).title() == "second name")


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_the_host_tells_its_name_its_folder_and_a_turns_last_words(
    sandbox, claude, post, open_session
):
    (sandbox.project / "sub").mkdir()
    asker = Server(sandbox, "asker").ready()
    open_session("--name", "reviewer")
    terminal, session = open_session("--name", "reviewer", "--allowedTools", "Bash")
    renamed = re.search(r"reviewer-[a-z-]+", terminal.wait_for_screen("reviewer-"))[0]
    post.wait_for_session(session_id=session, name=renamed)
    claude.model.on("which way", Call("Bash", {"command": "cd sub && true"}), Text("Go left."))
    asker.call("envoy_send", session_id=session, message="which way", expects_reply="required")
    assert asker.wait_for("Go left.")
    assert f"Your Envoy name is {renamed}." in claude.model.wait_for("which way").new_text
    post.wait_for_session(session_id=session, name=renamed, dir=str(sandbox.project / "sub"))
    post.wait_for_session(session_id=session, activity="idle")
    terminal.submit("/rename critic")
    eventually(lambda: list(claude.data.glob(f"sessions/{terminal.pid}*/v1.name")))
    terminal.submit("who are you")
    assert "Your Envoy name is critic." in claude.model.wait_for("who are you").new_text


@pytest.mark.parametrize("env", [{}, {"ENVOY_SESSION_ID": "pinned"}])
def test_a_child_claude_is_a_session_of_its_own(sandbox, claude, post, open_session, env):
    child = f"claude -p 'the errand' --plugin-dir '{ROOT}' --allowedTools {TOOL}envoy_whoami"
    wait = "touch running; until [ -e go ]; do sleep 0.05; done"
    claude.model.on("start a child", Call("Bash", {"command": f"{wait}; {child}"}), Text("back"))
    claude.model.on("the errand", Call(TOOL + "envoy_whoami"), Text("errand done"))
    terminal, parent = open_session("--allowedTools", "Bash", env=env)
    assert parent == env.get("ENVOY_SESSION_ID", parent)
    terminal.submit("start a child")
    eventually((sandbox.project / "running").exists)
    event = post.send(parent, "news for the parent")
    (sandbox.project / "go").touch()
    assert "errand done" in claude.model.wait_for("news for the parent", 60).new_text
    child_id = claude.model.wait_for("the errand").session_id
    assert json.loads(claude.turns(child_id)[-1].new_text)["session_id"] == child_id
    assert "news for the parent" not in claude.context(child_id)
    post.wait_delivered(event)


def test_print_mode_takes_mail_with_a_tool_result_and_leaves_the_rest(sandbox, claude, post):
    wait = "touch running; until [ -e go ]; do sleep 0.05; done"
    claude.model.on("work", Call("Bash", {"command": wait}), Text("the result", delay=1.5))
    process = sandbox.start(claude.argv("-p", "work", "--allowedTools", "Bash"), stdout=PIPE)
    row = post.wait_for_session(route="hooks", wakeable=False, capabilities=[])
    session = row["session_id"]
    eventually((sandbox.project / "running").exists)
    taken = post.send(session, "news in time")
    claude.wait_until_mail_is_offered()
    (sandbox.project / "go").touch()
    claude.model.wait_for("news in time")
    left = post.send(session, "news too late")
    assert process.communicate(timeout=60)[0] == b"the result\n"
    post.wait_delivered(taken)
    assert (post.state(left), len(claude.turns(session))) == ("stored", 2)


@pytest.mark.parametrize("case", ["no server", "switched off", "first install"])
def test_the_person_sees_no_hook_error(sandbox, claude, case):
    arguments, env = ["--allowedTools", "Bash"], {}
    if case == "no server":
        arguments.append("--strict-mcp-config")
    elif case == "switched off":
        (claude.config / "envoy.json").write_text('{"envoy": {"enabled": false}}')
    else:  # An installer that never finishes.
        (sandbox.bin / "uv").write_text("#!/bin/sh\nexec sleep 100\n")
        (sandbox.bin / "uv").chmod(0o700)
        (sandbox.bin / "python3").symlink_to(sandbox.env["ENVOY_PYTHON"])
        env = {"ENVOY_PYTHON": None}
    claude.model.on("work", Call("Bash", {"command": "true"}), Text("finished"))
    terminal = claude.open(*arguments, env=env)
    terminal.submit("work")
    session = claude.model.wait_for("work").session_id
    eventually(lambda: "turn_duration" in str(claude.transcript(session)))
    attachments = [row["attachment"] for row in claude.transcript(session) if "attachment" in row]
    assert not [a for a in attachments if "error" in a["type"] or "cancelled" in a["type"]]
    assert "hook" not in terminal.screen().lower()
    [record] = claude.data.glob("sessions/*/v1.start")
    assert json.loads(record.read_text())["session_id"] == session
