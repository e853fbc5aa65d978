"""The Dispatch hooks, `dispatch` and the skills in the real Claude Code."""

import json
import uuid

import pytest
import yaml

from support.claude import Claude
from support.dispatch_standin import DispatchStandin
from support.model_standin import Call, Text
from support.sandbox import ROOT, eventually

SKILLS = [
    "agent-secrets",
    "asd-ste100",
    "dispatch",
    "dispatch-first",
    "dispatch-writing-specs",
    "envoy",
    "outside-message",
    "plain-words",
]
ALLOWED = ("--allowedTools", "Bash(dispatch:*) Agent Skill")


@pytest.fixture
def claude(sandbox):
    return Claude(sandbox)


@pytest.fixture
def dispatch(sandbox, claude):
    """Named only in Claude Code's own folder, with a token that takes a command."""
    standin = sandbox.keep(DispatchStandin())
    section = {"serverUrl": standin.url, "token": f"!echo {standin.token}"}
    (claude.config / "envoy.json").write_text(json.dumps({"dispatch": section}))
    return standin


def post(text):
    return Call("Bash", {"command": f"dispatch message --issue OPS-1 --body {text}"})


def author_of(dispatch, text):
    def find():
        return [r.actor["id"] for r in dispatch.writes() if (r.body or {}).get("body") == text]

    return eventually(find, 60)[0]


def test_a_session_and_its_subagent_get_the_context_and_act_as_the_session(claude, dispatch):
    session = str(uuid.uuid4())
    dispatch.world.write_to(session, "ANSWER-ONE")
    dispatch.world.add_ask("OPS-1", "STILL-OPEN?", session=session)
    task = {"description": "Post", "prompt": "SUBTASK", "subagent_type": "general-purpose"}
    claude.model.on("BEGIN", post("parent"), Call("Agent", task), Text("done"))
    claude.model.on("SUBTASK", post("child"), Text("done"))
    claude.print("BEGIN", "--session-id", session, *ALLOWED)

    start, subagent = (claude.model.wait_for(text).new_text for text in ("BEGIN", "SUBTASK"))
    assert "STILL-OPEN?" in start
    for context in (start, subagent):
        assert "ANSWER-ONE" in context
        assert "# Look in Dispatch first" in context
    assert [author_of(dispatch, text) for text in ("parent", "child")] == [session, session]

    dispatch.world.write_to(session, "ANSWER-TWO")
    claude.print("AGAIN", "--resume", session)
    assert "ANSWER-TWO" in claude.model.wait_for("AGAIN").new_text


def test_answers_follow_a_compaction_and_dispatch_follows_a_clear(claude, dispatch):
    terminal = claude.open(*ALLOWED)
    terminal.submit("FIRST")
    session = claude.model.wait_for("FIRST").session_id
    terminal.wait_for_screen("● ok")
    dispatch.world.write_to(session, "WHILE-WORKING")
    terminal.submit("/compact")
    terminal.wait_for_screen("Compacted")
    terminal.submit("SECOND")
    assert "WHILE-WORKING" in json.dumps(claude.model.wait_for("SECOND").body["messages"])

    terminal.submit("/clear")
    eventually(lambda: len({call for call in dispatch.calls() if "/answers" in call}) == 2, 60)
    claude.model.on("THIRD", post("cleared"), Text("done"))
    terminal.submit("THIRD")
    request = claude.model.wait_for("THIRD")
    assert author_of(dispatch, "cleared") == request.session_id != session
    assert "WHILE-WORKING" not in request.new_text


def test_all_eight_skills_are_offered_and_load(claude, dispatch):
    assert sorted(path.name for path in (ROOT / "skills").iterdir()) == SKILLS
    calls = [Call("Skill", {"skill": f"claude-envoy:{name}"}) for name in SKILLS]
    claude.model.on("LOAD", *calls, Text("done"))
    claude.print("LOAD", *ALLOWED)
    offered, *loaded = (turn.new_text for turn in claude.turns())
    for name, shown in zip(SKILLS, loaded, strict=True):
        _, front, body = (ROOT / "skills" / name / "SKILL.md").read_text().split("---\n", 2)
        about = yaml.safe_load(front)
        assert about["name"] == name
        assert f"claude-envoy:{name}: {about['description']}" in offered
        assert body.strip() in shown
