"""Routes that fail in ways which the real Claude Code cannot be made to, played by a stand-in."""

import json
import socket
import time

from envoy_channel.hosts.claude_code.routes.waker import FAILING
from support.claude_standin import ClaudeStandin
from support.sandbox import eventually


def test_an_unreadable_transcript_is_reported_and_nothing_is_repeated(sandbox, post):
    claude = ClaudeStandin(sandbox, "one").start()
    post.wait_for_session(route="hooks")
    event = post.send("one", "first news")
    context = claude.wake()
    claude.transcript.write_text(f"another format: {context!r}\n")
    claude.end_turn()
    eventually(lambda: "transcript" in claude.server.call("envoy_status").get("note", ""))
    post.send("one", "second news")
    assert "first news" not in claude.wake()
    assert post.state(event) == "stored"

    claude.answer(context)
    post.wait_delivered(event)
    assert not claude.server.shown


def test_retries_back_off_and_senders_learn_that_waking_fails(sandbox, post):
    claude = ClaudeStandin(sandbox, "one").start()
    post.wait_for_session(route="hooks", wakeable=True)
    event, began = post.send("one", "blocked news"), time.monotonic()
    for _ in range(FAILING):
        assert "blocked news" in claude.wake()
        claude.write("system", preventContinuation=True)
    assert time.monotonic() - began >= 0.5 + 1 + 2
    assert "being retried" in post.wait_for_session(wakeable=False)["note"]
    claude.answer(claude.hook("UserPromptSubmit", prompt="hello"))
    post.wait_delivered(event)
    post.wait_for_session(wakeable=True)


def test_a_bell_that_nobody_answers_is_followed_by_the_inbox_socket(sandbox, post):
    with socket.socket(socket.AF_UNIX) as inbox:
        inbox.bind(path := str(sandbox.tmp / "inbox"))
        inbox.listen()
        inbox.settimeout(30)
        env = {"CLAUDE_CODE_MESSAGING_SOCKET": path, "CLAUDE_CODE_MESSAGING_TOKEN": "made-up"}
        claude = ClaudeStandin(sandbox, "one", env=env).start()
        post.wait_for_session(route="hooks")
        post.send("one", "some news")
        eventually((claude.folder / "v1.wake").exists)
        with inbox.accept()[0] as caller:
            auth, wake_up = map(json.loads, caller.makefile())
    assert auth == {"type": "auth", "token": "made-up"}
    assert not (claude.folder / "v1.wake").exists()
    assert "some news" not in str(wake_up)
    assert "some news" in claude.hook("UserPromptSubmit", prompt=wake_up["message"]["content"])


def test_the_socket_of_the_session_that_started_ours_is_not_used(sandbox, post):
    env = {"CLAUDE_PID": "77", "CLAUDE_CODE_MESSAGING_SOCKET": sandbox.tmp / "77.sock"}
    assert not ClaudeStandin(sandbox, "one", env=env).server.call("envoy_status")["wakeable"]


def test_mail_that_clear_cuts_off_comes_again_and_answered_mail_does_not(sandbox, post):
    claude = ClaudeStandin(sandbox, "one").start()
    post.wait_for_session(route="hooks")
    answered = post.send("one", "answered news")
    claude.answer(claude.wake())
    cut_off = post.send("one", "cut-off news")
    assert "cut-off news" in claude.wake()
    claude.start("two", source="clear")
    post.wait_for_session(session_id="two")
    claude.end_turn()
    context = claude.wake()
    assert "cut-off news" in context
    assert "answered news" not in context
    claude.answer(context)
    post.wait_delivered(answered, cut_off)


def test_an_old_answer_in_a_transcript_that_has_moved_confirms_nothing(sandbox, post):
    claude = ClaudeStandin(sandbox, "one").start()
    claude.answer()
    post.wait_for_session(route="hooks")
    event = post.send("one", "some news")
    attachment = {"type": "hook_additional_context", "content": [claude.wake()]}
    claude.write("attachment", attachment=attachment)
    claude.write("assistant", isApiErrorMessage=True)
    eventually(lambda: "API error" in claude.server.call("envoy_status").get("note", ""))
    elsewhere = sandbox.folder("home/.claude/projects/worktree") / "one.jsonl"
    claude.transcript = claude.transcript.rename(elsewhere)
    claude.hook("UserPromptSubmit", prompt="hello")
    assert post.hub.receipt(event, wait=2)["state"] == "stored"
    claude.answer()
    post.wait_delivered(event)
