"""The conversation library, on the real Claude Code."""

import asyncio
import base64
import json
import re
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from envoy_channel.driver import conversation, running
from envoy_channel.driver.conversation import Conversation
from envoy_channel.driver.errors import DriverError, NotReady
from envoy_channel.driver.permissions import allow_all
from envoy_channel.driver.records import HostTool, Message, Progress, Said, Started, Step
from support.driving import PICTURE, Gate, bash, write
from support.model_standin import Call, Text

pytestmark = pytest.mark.anyio


def user(text):
    return Message("user", text)


def assistant(text):
    return Message("assistant", text)


async def cancel(call):
    call.cancel()
    await asyncio.gather(call, return_exceptions=True)


async def until(check):
    async with asyncio.timeout(30):
        while not check():
            await asyncio.sleep(0.01)


async def test_a_note_follows_the_persons_message_and_is_not_taken_for_their_words(workspace):
    (workspace.project / "private.txt").write_text("NOT-ASKED-FOR")
    history = [user("hello")]
    async with Conversation(options=workspace.options(host="studio")) as chat:
        history.append(assistant((await chat.turn(history)).text))
        await chat.turn([*history, user("MY-WORDS"), Message("note", "HOST-WORDS @private.txt")])
    sent = workspace.model.wait_for("MY-WORDS").new_text
    assert "MY-WORDS\n\nA note from studio" in sent
    assert "not the person's words:\n> HOST-WORDS" in sent
    assert (workspace.heard("hello"), workspace.heard("NOT-ASKED-FOR")) == (1, 0)


async def test_context_fill_is_the_last_calls_input_and_not_the_sum(workspace, monkeypatch):
    answer = workspace.model.answer
    usage = {"input_tokens": 10_000, "cache_read_input_tokens": 40_000, "output_tokens": 5}
    monkeypatch.setattr(
        workspace.model, "answer", lambda request: {**answer(request), "usage": usage}
    )
    workspace.model.on("GO!", bash("true"), bash("true"), bash("true"), Text("done"))
    async with Conversation(
        options=workspace.options(approve=allow_all, model="claude-haiku-4-5")
    ) as c:
        done = await c.turn([user("GO!")])
    assert (done.text, done.context_tokens, done.output_tokens) == ("done", 50_000, 20)
    assert (done.context_window, done.billed) == (200_000, True)
    assert (
        len(workspace.model.requests) == len(workspace.claude.turns()) == 4
    )  # Nothing was compacted.


async def test_a_steer_joins_the_running_turn_once_and_there_is_one_answer(workspace, monkeypatch):
    monkeypatch.setattr(conversation, "PARK_SECONDS", 60)
    monkeypatch.setattr(running, "PULSE_SECONDS", 0.05)
    gate = Gate(workspace.sandbox)
    workspace.model.on("GO!", gate.call, write("first"), write("second"), Text("both"))
    history = [user("GO!")]
    async with Conversation(options=workspace.options(approve=allow_all)) as chat:
        opening = []
        call = asyncio.create_task(chat.turn(history, opening.append))
        await gate.reached()
        await until(lambda: any(isinstance(event, Progress) for event in opening))
        history.append(user("STEER"))
        for _ in ("with the steer", "with nothing new"):
            await cancel(call)
            events = []
            call = asyncio.create_task(chat.turn(history, events.append))
            await asyncio.sleep(0)
            assert events[0] == Progress("Claude Code is working")
        gate.open()
        done = await call
        assert not chat.busy
    steps = [event for event in events if isinstance(event, Step)]
    assert [(s.name, s.is_error) for s in steps] == [("bash", False), *[("write", False)] * 2]
    assert (done.text, workspace.heard("STEER")) == ("both", 1)
    assert (workspace.project / "first").exists() and (workspace.project / "second").exists()
    kinds = [
        row.get("attachment", {}).get("type")
        for row in workspace.claude.transcript(done.session_id)
    ]
    assert kinds.count("queued_command") == 1


async def test_a_steer_during_the_final_answer_gives_one_answer_the_later(workspace, monkeypatch):
    released, answer = threading.Event(), workspace.model.answer
    monkeypatch.setattr(
        workspace.model, "answer", lambda request: released.wait(30) and answer(request)
    )
    workspace.model.on("GO!", Text("early"))
    workspace.model.on("STEER", Text("late"))
    events = []
    async with Conversation(options=workspace.options()) as chat:
        call = asyncio.create_task(chat.turn([user("GO!")]))
        await until(workspace.claude.turns)
        await cancel(call)
        call = asyncio.create_task(chat.turn([user("GO!"), user("STEER")], events.append))
        await until(lambda: events)
        released.set()
        assert (await call).text == "late"
    assert Said("early") in events


async def test_a_turn_that_nobody_adopts_is_stopped_and_a_withdrawn_steer_goes_again(
    workspace, monkeypatch
):
    gate = Gate(workspace.sandbox)
    workspace.model.on("GO!", gate.call, Text("went on"))
    history, events = [user("GO!"), user("STEER")], []
    async with Conversation(options=workspace.options(approve=allow_all)) as chat:
        call = asyncio.create_task(chat.turn(history[:1]))
        await gate.reached()
        await cancel(call)
        call = asyncio.create_task(chat.turn(history, events.append))
        await until(lambda: events)
        monkeypatch.setattr(conversation, "PARK_SECONDS", 0.01)
        await cancel(call)
        await until(lambda: not chat.busy and "sleep" not in workspace.children())
        assert len(workspace.claude.turns()) == 1
        await chat.turn([*history, user("AGAIN")])
    assert [workspace.heard(text) for text in ("GO!", "STEER", "AGAIN")] == [1, 1, 1]


async def test_a_new_process_resumes_and_a_lost_transcript_is_replaced_by_the_history(workspace):
    history = [user("the word is PELICAN"), assistant("ok"), user("which word?")]
    async with Conversation("talk", workspace.options()) as chat:
        first = await chat.turn(history[:1])
        with pytest.raises(DriverError, match="already open"):
            await Conversation("talk", workspace.options()).__aenter__()
    async with Conversation("talk", workspace.options()) as chat:
        assert (await chat.turn(history)).session_id == first.session_id
        with pytest.raises(DriverError, match="nothing new"):
            await chat.turn([*history, assistant("ok")])
    assert workspace.heard("PELICAN") == 1
    assert "PELICAN" not in workspace.model.wait_for("which word?").new_text

    shutil.rmtree(workspace.claude.config / "projects")
    async with Conversation("talk", workspace.options()) as chat:
        third = await chat.turn([*history, assistant("ok"), user("once more")])
    assert third.session_id != first.session_id
    assert "User:\n> the word is PELICAN" in workspace.model.wait_for("once more").new_text
    assert workspace.children() == []


async def test_it_is_told_what_another_model_said_but_never_its_own_steps(workspace):
    workspace.model.on(
        "GO!", bash("echo OWN-$((6*7))"), Call("Read", {"file_path": "README"}), Text("A1")
    )
    history, events = [user("GO!")], []
    async with Conversation(options=workspace.options(approve=allow_all)) as chat:
        done = await chat.turn(history, events.append)
        shell, read = steps = [event for event in events if isinstance(event, Step)]
        history += [*steps, assistant(done.text), user("ELSEWHERE"), assistant("OTHER-MODEL")]
        await chat.turn([*history, user("BACK")])
    assert (shell.name, shell.arguments) == ("bash", {"command": "echo OWN-$((6*7))"})
    assert (shell.output, read.name) == ("OWN-42", "read")
    assert read.arguments["path"].endswith("README")
    assert Started(shell.id, "Bash", "echo OWN-$((6*7))") in events
    assert shell.id.startswith("claude_code_toolu_")
    sent = workspace.model.wait_for("BACK").new_text
    assert sent.index("> ELSEWHERE") < sent.index("Assistant:\n> OTHER-MODEL") < sent.index("BACK")
    assert "OWN-42" not in sent and "A1" not in sent


async def test_host_tools_run_once_each_in_the_host_and_the_turn_goes_on(workspace):
    calls, events = [], []

    async def add(call):
        calls.append(call)
        return f"SUM={call.arguments['a'] + 1}"

    async def fail(call):
        calls.append(call)
        raise ValueError("NO-LUCK")

    tools = [
        HostTool("add", "Adds", add),
        HostTool("fail", "Fails", fail),
        HostTool("bash", "", add),
    ]
    workspace.model.on(
        "GO!", Call("mcp__host__add", {"a": 1}), Call("mcp__host__fail"), Text("done")
    )
    env = workspace.sandbox.environment({"ENABLE_TOOL_SEARCH": "false"})
    async with Conversation(options=workspace.options(tools=tools, env=env)) as chat:
        assert (await chat.turn([user("GO!")], events.append)).text == "done"
    assert [call.name for call in calls] == ["add", "fail"]
    assert [call.id for call in calls] == [event.id for event in events]
    assert workspace.heard("SUM=2") == 1
    assert workspace.model.wait_for("NO-LUCK").new_blocks[0]["is_error"]
    offered = {tool["name"] for tool in workspace.claude.turns()[0].body["tools"]}
    assert {name for name in offered if "host" in name} == {"mcp__host__add", "mcp__host__fail"}


async def test_a_skill_in_the_hosts_folder_loads_and_commands_carry_the_identity(workspace):
    skill = workspace.project / ".studio" / "skills" / "greet"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Greets\n---\nSKILL-BODY\n")
    workspace.model.on(
        "GO!", Call("Skill", {"skill": "studio:greet"}), bash("echo I=$ENVOY_SESSION_ID")
    )
    async with Conversation("talk-7", workspace.options(host="studio", approve=allow_all)) as chat:
        await chat.turn([user("GO!")])
    assert (workspace.heard("SKILL-BODY"), workspace.heard("I=talk-7")) == (1, 1)


async def test_options_change_within_one_session_and_pictures_come_first(workspace):
    data = base64.b64encode(PICTURE).decode()
    pictures = ["https://example.com/a.png", f"data:image/png;base64,{data}"]
    history = [Message("user", "ONE", pictures)]
    options = workspace.options(model="claude-code/opus", effort="low", instructions="BE-BRIEF")
    async with Conversation(options=options) as chat:
        first = await chat.turn(history)
        await chat.configure(replace(chat.options, model="anthropic/claude-sonnet-4.5"))
        await chat.turn(history := [*history, assistant("ok"), user("TWO")])
        await chat.configure(replace(chat.options, effort="high", instructions="BE-THOROUGH"))
        last = await chat.turn([*history, assistant("ok"), user("THREE")])
    bodies = [workspace.model.wait_for(text).body for text in ("ONE", "TWO", "THREE")]
    assert [body["model"].split("-")[1] for body in bodies] == ["opus", "sonnet", "sonnet"]
    assert [body["output_config"]["effort"] for body in bodies] == ["low", "low", "high"]
    told = [re.findall("BE-[A-Z]+", json.dumps(body["system"])) for body in bodies]
    assert told == [["BE-BRIEF"], ["BE-BRIEF"], ["BE-THOROUGH"]]
    assert first.session_id == last.session_id
    blocks = workspace.model.wait_for("ONE").new_blocks
    (image,) = [n for n, block in enumerate(blocks) if block["type"] == "image"]
    assert blocks[image + 1]["text"].startswith("ONE")
    assert "example.com/a.png" not in json.dumps(blocks)


async def test_a_question_is_granted_denied_or_left_unanswered_which_is_no(workspace):
    async def approve(question):
        if "silent" in question.input["command"]:
            await asyncio.Event().wait()
        return "granted" in question.input["command"]

    names = ("granted", "denied", "silent", "ruled")
    workspace.model.on("GO!", *(bash(f"git tag {name}") for name in names), Text("done"))
    options = workspace.options(
        approve=approve, approval_seconds=0.1, allow=["Bash(git tag ruled)"]
    )
    async with Conversation(options=options) as chat:
        await chat.turn([user("GO!")])
    assert workspace.git("tag").split() == ["granted", "ruled"]
    assert (workspace.heard("it was not approved"), workspace.heard("nobody answered")) == (1, 1)


async def test_a_rewind_puts_edits_back_after_a_restart_and_names_what_it_cannot_undo(workspace):
    readme = workspace.project / "README"
    edit = Call("Edit", {"file_path": str(readme), "old_string": "first", "new_string": "second"})
    workspace.model.on("KEEP!", write("kept"), Text("ok"))
    workspace.model.on(
        "GO!", Call("Read", {"file_path": str(readme)}), edit, write("new"), bash("touch by-shell")
    )
    history = [user("KEEP!"), assistant("ok"), user("GO!"), assistant("ok"), user("NEXT")]
    async with Conversation("talk", workspace.options()) as chat:
        await chat.turn(history[:1])
        await chat.turn(history[:3])
    assert readme.read_text() == "second\n"
    (workspace.project / "kept").write_text("the person's own change")
    async with Conversation("talk", workspace.options()) as chat:
        with pytest.raises(DriverError, match="2 turns to rewind"):
            await chat.rewind(3)
        rewound = await chat.rewind()
        await chat.turn(history)
    assert readme.read_text() == "first\n"
    assert {path.name for path in workspace.project.iterdir()} == {
        ".git",
        "README",
        "kept",
        "by-shell",
    }
    assert [path.rpartition("/")[2] for path in rewound.restored] == ["README", "kept", "new"]
    assert (
        Path(f"{rewound.backup}{workspace.project}/kept").read_text() == "the person's own change"
    )
    assert rewound.not_undone == ["Bash touch by-shell"]
    assert "were undone" in workspace.model.wait_for("NEXT").new_text


async def test_a_background_subagent_starts_a_turn_and_a_rewind_does_not_claim_its_edits(workspace):
    gate = Gate(workspace.sandbox)
    agent = Call("Agent", {"description": "help", "prompt": "SUB!"})
    workspace.model.on("GO!", agent, Text("launched"))
    workspace.model.on("SUB!", gate.call, write("theirs"), Text("over"))
    history, events = [user("GO!")], []
    async with Conversation(options=workspace.options(approve=allow_all)) as chat:
        history.append(assistant((await chat.turn(history)).text))
        gate.open()
        await chat.wait_unprompted()
        assert (await chat.turn(history, events.append)).text == "ok"
        rewound = await chat.rewind()
    assert [e.by_subagent for e in events if isinstance(e, Step) and e.name == "write"] == [True]
    assert (workspace.project / "theirs").exists()
    assert rewound.restored == []
    assert rewound.not_undone[-1] == "Write theirs (by a subagent)"


async def test_a_child_that_dies_is_reported_leaves_nothing_and_is_replaced(workspace):
    gate = Gate(workspace.sandbox)
    workspace.model.on("GO!", gate.call)
    async with Conversation(options=workspace.options(approve=allow_all)) as chat:
        call = asyncio.create_task(chat.turn([user("GO!")]))
        await gate.reached()
        mail = asyncio.create_task(chat.deliver("MAIL"))
        await asyncio.sleep(0)
        workspace.kill_claude()
        crashed = await call
        assert (crashed.ending, await mail) == ("crashed", False)
        assert "killed by signal 9" in crashed.text
        await until(lambda: workspace.children() == [])
        workspace.model.on("GO!", Text("ok"))
        assert (await chat.turn([user("GO!"), user("AGAIN")])).ending == "answered"
    assert (workspace.heard("GO!"), workspace.heard("AGAIN")) == (1, 1)


async def test_a_missing_folder_is_named(workspace):
    with pytest.raises(NotReady, match="/gone does not exist"):
        await Conversation(
            options=workspace.options(folder=str(workspace.project / "gone"))
        ).__aenter__()


async def test_a_call_that_waits_for_approval_is_not_said_to_be_running(workspace, monkeypatch):
    monkeypatch.setattr(running, "PULSE_SECONDS", 0.05)
    workspace.model.on("GO!", bash("git tag wanted"))
    events = []

    async def approve(question):
        await until(lambda: "Bash waits for approval" in str(events))
        return True

    async with Conversation(options=workspace.options(approve=approve)) as chat:
        await chat.turn([user("GO!")], events.append)
    assert workspace.git("tag") == "wanted"
