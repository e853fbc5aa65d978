"""A hook's answer is no proof: mail that the real Claude Code drops is offered again, once."""

import sys
from subprocess import DEVNULL, PIPE

import pytest

from support.claude import TOOL
from support.model_standin import Call, Text
from support.sandbox import eventually


@pytest.mark.parametrize("route", ["hooks"])
def test_mail_in_a_hook_that_times_out_comes_again(sandbox, claude, post, open_session):
    python = sandbox.bin / "slow-once"
    python.write_text(f"""#!/bin/sh
case "$*" in *deliver*)
    mkdir {sandbox.tmp}/slowed 2>/dev/null && "{sys.executable}" "$@" && exec sleep 20
esac
exec "{sys.executable}" "$@"
""")
    python.chmod(0o700)
    _, session = open_session(env={"ENVOY_PYTHON": python})
    post.wait_delivered(post.send(session, "late news"))
    assert "hook_cancelled" in str(claude.transcript(session))
    assert "late news" not in claude.turns(session)[0].new_text
    assert claude.context(session).count("late news") == 1


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_mail_on_a_prompt_that_another_hook_blocks_stays_pending(
    sandbox, claude, post, open_session
):
    theirs = {"type": "command", "command": "[ -e allow ] || { echo not now >&2; exit 2; }"}
    claude.configure(hooks={"UserPromptSubmit": [{"hooks": [theirs]}]})
    _, session = open_session()
    events = [post.send(session, text) for text in ("first news", "second news")]
    eventually(lambda: str(claude.transcript(session)).count("operation blocked by hook") >= 2)
    assert [post.state(event) for event in events] == ["stored", "stored"]
    assert not claude.turns(session)
    (sandbox.project / "allow").touch()
    post.wait_delivered(*events)
    context = claude.context(session)
    assert (context.count("first news"), context.count("second news")) == (1, 1)
    assert context.index("first news") < context.index("second news")


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_mail_on_a_prompt_that_esc_takes_back_comes_again(claude, post, open_session):
    claude.model.on("think", Text("too late", delay=60))
    terminal, session = open_session()
    event = post.send(session, "quiet news", urgency="low")
    claude.wait_until_mail_is_offered()
    terminal.submit("think")
    claude.model.wait_for("quiet news")
    post.wait_for_session(activity="busy")
    terminal.press("Escape")
    post.wait_for_session(activity="idle")
    claude.wait_until_mail_is_offered()
    assert post.state(event) == "stored"
    terminal.press("C-u")
    terminal.submit("something else")
    post.wait_delivered(event)
    assert claude.context(session).count("quiet news") == 1


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_mail_in_a_turn_that_esc_cuts_short_is_read_with_the_next(claude, post, open_session):
    claude.model.on("go on", Text("going"))
    claude.model.on("loud news", Text("too late", delay=60))
    terminal, session = open_session()
    event = post.send(session, "loud news")
    claude.model.wait_for("loud news")
    terminal.press("Escape")
    terminal.wait_for_screen("Interrupted")
    assert post.state(event) == "stored"
    terminal.submit("go on")
    post.wait_delivered(event)
    assert claude.context(session).count("loud news") == 1


@pytest.mark.parametrize("route", ["mod", "hooks", "envoy_read"])
def test_a_session_is_woken_again_after_an_api_error(claude, post, open_session, route):
    read = TOOL + "envoy_read"
    if route == "envoy_read":
        claude.configure(disableAllHooks=True)
        claude.model.on("call envoy_read", Call(read), Text("read"))
    claude.model.fail_on = "unlucky news"
    _, session = open_session("--allowedTools", read, env={"CLAUDE_CODE_MAX_RETRIES": "0"})
    event = post.send(session, "unlucky news")
    eventually(lambda: "API error" in post.sessions()[session].get("note", ""), 60)
    assert post.state(event) == "stored"
    claude.model.fail_on = None
    post.wait_delivered(event)
    assert claude.context(session).count("unlucky news") == 1
    assert ("API error ended your last turn" in claude.context(session)) == (route != "envoy_read")
    eventually(lambda: "API error" not in post.sessions()[session].get("note", ""))


def test_mail_that_a_killed_session_had_not_answered_comes_again(
    sandbox, claude, post, open_session
):
    claude.model.on("fatal news", Text("too late", delay=60))
    terminal, session = open_session()
    post.wait_delivered(post.send(session, "earlier news"))
    event = post.send(session, "fatal news")
    claude.model.wait_for("fatal news")
    terminal.kill()
    eventually(lambda: session not in post.sessions())
    assert post.state(event) == "stored"
    claude.model.on("fatal news", Text("read"))
    open_session("--resume", session)
    post.wait_delivered(event)
    assert event[:8] in claude.turns(session)[-1].new_text
    assert claude.context(session).count("earlier news") == 1


@pytest.mark.parametrize("first_mail", [True, False])
@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_mail_survives_a_prompt_that_is_typed_ahead_and_edited(
    sandbox, claude, post, open_session, first_mail
):
    wait = Call("Bash", {"command": "touch running; until [ -e go ]; do sleep 0.05; done"})
    claude.model.on("get to work", wait, Text("finished"))
    terminal, session = open_session("--allowedTools", "Bash")
    if not first_mail:
        post.wait_delivered(post.send(session, "earlier news"))
        post.wait_for_session(activity="idle")
    terminal.submit("get to work")
    eventually((sandbox.project / "running").exists)
    event = post.send(session, "urgent news", urgency="blocking")
    claude.wait_until_mail_is_offered()
    terminal.submit("typed ahead")
    eventually(lambda: "typed ahead" in str(claude.transcript(session)))
    terminal.press("Up")
    eventually(lambda: "popAll" in str(claude.transcript(session)))
    terminal.submit(", and edited")
    eventually(lambda: "and edited" in str(claude.transcript(session)))
    (sandbox.project / "go").touch()
    with_the_result = claude.model.wait_for("and edited")
    assert "urgent news" in with_the_result.new_text
    post.wait_delivered(event)
    assert claude.context(session).count("urgent news") == 1


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_mail_that_only_the_summariser_saw_comes_again(claude, post, open_session):
    terminal, session = open_session(env={"CLAUDE_CODE_MAX_RETRIES": "0"})
    post.wait_delivered(post.send(session, "earlier news"))
    claude.model.fail_on = "unlucky news"
    event = post.send(session, "unlucky news")
    terminal.wait_for_screen("API Error")
    claude.model.fail_on = None
    terminal.submit("/compact")
    terminal.wait_for_screen("Compacted")
    terminal.submit("go on")
    post.wait_delivered(event)
    assert claude.context(session).count("unlucky news") == 1


@pytest.mark.parametrize("route", ["hooks"])
def test_receipts_follow_a_transcript_that_moves(sandbox, claude, post, open_session):
    commit = "git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first"
    sandbox.run(["sh", "-c", commit])
    claude.model.on("move along", Call("EnterWorktree", {"name": "other"}), Text("moved"))
    _, session = open_session("--allowedTools", "EnterWorktree")
    event = post.send(session, "move along")
    assert post.hub.receipt(event, wait=8)["state"] == "delivered"
    eventually(lambda: list(claude.config.glob("projects/*other/*.jsonl")))
    post.wait_delivered(post.send(session, "news in the worktree"))
    assert claude.context(session).count("news in the worktree") == 1


def test_mail_is_confirmed_where_no_transcript_is_kept(sandbox, claude, post):
    formats = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
    argv = claude.argv("-p", "--no-session-persistence", *formats)
    sandbox.start(argv, stdin=PIPE, stdout=DEVNULL, env={"CLAUDE_CODE_MAX_RETRIES": "0"})
    session = post.wait_for_session(wakeable=True)["session_id"]
    claude.model.fail_on = "unlucky news"
    event = post.send(session, "unlucky news")
    claude.model.wait_for("unlucky news")
    assert post.hub.receipt(event, wait=1)["state"] == "stored"
    claude.model.fail_on = None
    post.wait_delivered(event)
    assert not claude.transcript(session)
