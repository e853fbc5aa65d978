"""What the person and senders are told about a real Claude Code that can take no mail."""

import shlex

import psutil

from support.claude import Terminal
from support.claude_standin import ClaudeStandin
from support.sandbox import eventually
from support.server import Server


def send(sandbox, session):
    done = sandbox.run(sandbox.command("cli", "send", session, "some news"))
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_a_session_under_ctrl_z_is_listed_as_suspended(sandbox, claude, post):
    shell = Terminal(sandbox, ["bash", "--norc"])
    shell.press(shlex.join(claude.argv()), "Enter")
    session = post.wait_for_session(activity="idle", wakeable=True)["session_id"]
    shell.wait_for_screen("❯")  # noqa: RUF001
    shell.press("C-z")
    post.wait_for_session(activity="suspended", wakeable=False)
    assert "`fg`" in send(sandbox, session)
    shell.press("fg", "Enter")
    claude.model.wait_for("some news")
    post.wait_for_session(activity="idle", wakeable=True)


def test_both_sides_learn_that_a_server_was_killed(sandbox, claude, post, open_session):
    terminal, session = open_session()
    post.wait_delivered(post.send(session, "earlier news"))
    [server] = [p for p in psutil.Process(terminal.pid).children() if "launch" in p.cmdline()]
    server.kill()
    eventually(lambda: session not in post.sessions())
    assert "/mcp" in send(sandbox, session)
    other = Server(sandbox, "other").ready()
    assert "/mcp" in other.call("envoy_send", session_id=session, message="more")["message"]
    terminal.submit("good morning")
    assert "/mcp" in terminal.wait_for_screen("Envoy is receiving no mail", 20)


def test_only_a_conversation_that_began_is_said_to_be_resumable(sandbox, post, open_session):
    for begun in (False, True):
        terminal, session = open_session()
        if begun:
            post.wait_delivered(post.send(session, "earlier news"))
        terminal.exit()
        eventually(lambda: not post.sessions())
        assert ("claude --resume" in send(sandbox, session)) == begun


def test_a_typo_in_the_settings_lifts_no_refusal(sandbox, post):
    settings = sandbox.folder("home/.claude") / "settings.json"
    settings.write_text('{"crossSessionInbound": "refuse"}')
    running = ClaudeStandin(sandbox, "running").start()
    post.wait_for_session(route="off")
    post.send("running", "unwanted news")
    typos = ['{"crossSessionInbound": "refuse",}', '{"crossSessionInbound": "refuze"}', '{"cross']
    for number, typo in enumerate(typos):
        settings.write_text(typo)
        later = ClaudeStandin(sandbox, f"later-{number}").start()
        assert later.server.call("envoy_status")["route"] == "off"
        assert running.hook("UserPromptSubmit", prompt="hello") is None
    settings.write_text("{}")
    assert "unwanted news" in running.wake()
