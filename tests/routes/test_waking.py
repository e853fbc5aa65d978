"""Mail reaches the real Claude Code, started with no channel flag."""

import re
import shutil
from subprocess import DEVNULL, PIPE

import pytest

from support.claude import TOOL
from support.model_standin import Call, Text
from support.sandbox import eventually

WAIT_FOR_GO = "touch running; until [ -e go ]; do sleep 0.05; done; echo ran to its end"


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_an_idle_session_wakes_before_its_first_prompt_and_every_time(
    claude, post, open_session, route
):
    terminal, session = open_session()
    row = post.wait_for_session(activity="idle", route=route, wakeable=True)
    assert row["capabilities"] == ["aside", "steer"]
    for number in range(20):
        event = post.send(session, f"wake {number}.")
        claude.model.wait_for(f"wake {number}.")
        post.wait_delivered(event)
    assert re.findall(r"wake (\d+)\.", claude.context(session)) == [str(n) for n in range(20)]
    assert len(claude.turns(session)) == 20
    assert "not your user's words" in claude.turns(session)[0].new_text
    assert 'mail from agent: "wake 19."' in terminal.screen()


def test_a_session_that_reads_a_stream_is_woken_and_still_exits(sandbox, claude, post):
    formats = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
    process = sandbox.start(claude.argv("-p", *formats), stdin=PIPE, stdout=DEVNULL)
    session = post.wait_for_session(route="hooks", wakeable=True)["session_id"]
    post.wait_delivered(post.send(session, "some news"))
    assert claude.context(session).count("some news") == 1
    process.stdin.close()
    assert process.wait(30) == 0


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_a_half_typed_prompt_survives_and_quiet_mail_comes_with_it(claude, post, open_session):
    terminal, session = open_session()
    terminal.type("half a thought")
    post.wait_delivered(post.send(session, "loud news"))
    post.wait_for_session(activity="idle")
    eventually(lambda: not list(claude.data.glob("sessions/*/v1.mail")))
    quiet = post.send(session, "quiet news", urgency="low")
    claude.wait_until_mail_is_offered()
    terminal.submit(", finished")
    assert "quiet news" in claude.model.wait_for("half a thought, finished").new_text
    post.wait_delivered(quiet)
    assert len(claude.turns(session)) == 2


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_mail_comes_with_the_result_of_a_long_command(sandbox, claude, post, open_session):
    claude.model.on("work", Call("Bash", {"command": WAIT_FOR_GO}), Text("finished"))
    terminal, session = open_session("--allowedTools", "Bash")
    terminal.submit("work")
    eventually((sandbox.project / "running").exists)
    post.wait_for_session(activity="busy")
    event = post.send(session, "news in mid-turn")
    claude.wait_until_mail_is_offered()
    assert post.state(event) == "stored"
    (sandbox.project / "go").touch()
    assert "ran to its end" in claude.model.wait_for("news in mid-turn").new_text
    post.wait_delivered(event)
    assert claude.context(session).count("news in mid-turn") == 1


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_a_burst_is_shown_once_and_in_order(claude, post, open_session):
    _, session = open_session()
    # Each emoji counts twice towards the limit on what a hook may add.
    post.wait_delivered(*[post.send(session, f"burst {n}. {'🎉' * 300}") for n in range(20)])
    assert re.findall(r"burst (\d+)\.", claude.context(session)) == [str(n) for n in range(20)]


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_mail_waits_behind_a_permission_dialog(sandbox, claude, post, open_session):
    claude.model.on("work", Call("Bash", {"command": "touch approved"}), Text("finished"))
    terminal, session = open_session()
    terminal.submit("work")
    post.wait_for_session(activity="dialog")
    event = post.send(session, "news behind a dialog")
    assert post.hub.receipt(event, wait=1)["state"] == "stored"
    assert not (sandbox.project / "approved").exists()
    terminal.wait_for_screen("Do you want to proceed?")
    eventually(lambda: (sandbox.project / "approved").exists() or terminal.press("1"))
    post.wait_delivered(event)
    assert claude.context(session).count("news behind a dialog") == 1


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_a_subagent_takes_none_of_its_parents_mail(sandbox, claude, post, open_session):
    job = {"description": "job", "prompt": "the subagent's job", "subagent_type": "general-purpose"}
    claude.model.on("delegate", Call("Agent", job), Text("delegated"))
    claude.model.on(
        "the subagent's job",
        Call("Bash", {"command": WAIT_FOR_GO}),
        Call(TOOL + "envoy_read"),
        Text("job done"),
    )
    terminal, session = open_session("--allowedTools", f"Bash Agent {TOOL}envoy_read")
    terminal.submit("delegate")
    eventually((sandbox.project / "running").exists)
    post.wait_delivered(post.send(session, "loud news"))
    quiet = post.send(session, "quiet news", urgency="low")
    claude.wait_until_mail_is_offered()
    (sandbox.project / "go").touch()
    subagent = claude.model.wait_for("Only the main conversation may read")
    assert "ran to its end" in str(subagent.body["messages"])
    assert not re.search("(loud|quiet) news", str(subagent.body["messages"]))
    assert "job done" in claude.model.wait_for("quiet news").new_text
    post.wait_delivered(quiet)


@pytest.mark.parametrize("route", ["hooks"])
def test_the_bell_rings_after_a_hook_on_a_change_of_folder(sandbox, claude, post, open_session):
    (sandbox.project / "sub").mkdir()
    theirs = {"type": "command", "command": f"touch {sandbox.tmp}/moved"}
    claude.configure(hooks={"CwdChanged": [{"hooks": [theirs]}]})
    claude.model.on("move", Call("Bash", {"command": "cd sub && true"}), Text("moved"))
    terminal, session = open_session("--allowedTools", "Bash")
    terminal.submit("move")
    eventually((sandbox.tmp / "moved").exists)
    terminal.wait_for_screen("moved")
    post.wait_for_session(activity="idle")
    post.send(session, "news after cd")
    assert "task-notification" in claude.model.wait_for("news after cd").new_text


@pytest.mark.parametrize("route", ["hooks"])
def test_a_session_whose_bell_was_deleted_is_still_woken(claude, post, open_session):
    _, session = open_session()
    [bells] = claude.data.glob("sessions/*/bells")
    shutil.rmtree(bells)
    for text in ("first news", "second news"):
        post.wait_delivered(post.send(session, text))
        assert claude.context(session).count(text) == 1


def test_with_hooks_disabled_the_model_is_asked_to_read_its_mail(claude, post, open_session):
    claude.configure(disableAllHooks=True)
    claude.model.on("call envoy_read", Call(TOOL + "envoy_read"), Text("read"))
    _, session = open_session("--allowedTools", TOOL + "envoy_read", on="envoy_read")
    assert "hooks are not running" in post.wait_for_session(route="envoy_read")["note"]
    post.wait_delivered(post.send(session, "news without hooks"))
    assert claude.context(session).count("news without hooks") == 1


@pytest.mark.parametrize("route", ["mod", "hooks"])
def test_another_route_takes_over_from_a_channel_that_is_ignored(claude, post, open_session, route):
    flag = ("--dangerously-load-development-channels", "plugin:claude-envoy@inline")
    _, session = open_session(*flag, on="channel")
    assert post.wait_for_session(route="channel")["capabilities"] == ["aside"]
    post.wait_delivered(*[post.send(session, f"news {n}.") for n in range(3)])
    assert re.findall(r"news (\d)\.", claude.context(session)) == ["0", "1", "2"]
    row = post.wait_for_session(route=route)
    assert route == "mod" or "ignores the channel" in row["note"]


def test_mail_stays_pending_while_the_person_refuses_it(claude, post, open_session):
    claude.configure(crossSessionInbound="refuse")
    claude.model.on("look", Call(TOOL + "envoy_read"), Text("looked"))
    terminal, session = open_session("--allowedTools", TOOL + "envoy_read", on="off")
    row = post.wait_for_session(route="off", wakeable=False, capabilities=[])
    assert "crossSessionInbound" in row["note"]
    event = post.send(session, "unwanted news")
    terminal.submit("look")
    claude.model.wait_for("mail stays pending")
    assert "unwanted news" not in claude.context(session)
    assert post.state(event) == "stored"
    claude.configure(crossSessionInbound="accept")
    post.wait_delivered(event)


def test_two_sessions_talk_until_the_brake_stops_them(claude, post, open_session):
    ids = {}
    for name in ("left", "right"):
        terminal, ids[name] = open_session("--name", name, "--allowedTools", TOOL + "envoy_send")
    for heard, target, said in (("ping!", "right", "pong!"), ("pong!", "left", "ping!")):
        send = Call(TOOL + "envoy_send", {"session_id": ids[target], "message": said})
        claude.model.on(heard, send, Text("sent"))
        claude.model.interrupts.add(heard)
    terminal.submit("pong!")
    for session in ids.values():
        eventually(
            lambda session=session: (
                "wake nobody until" in "".join(r.new_text for r in claude.turns(session))
            ),
            100,
        )
        assert 'from=\\"script\\"' not in claude.context(session)
