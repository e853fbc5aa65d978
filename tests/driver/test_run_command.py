"""`claude-envoy run`, as a process, on the real Claude Code and the local hub."""

import json
import re
import sys

import pytest

from support.driving import Gate, bash, write
from support.model_standin import Call, Text
from support.sandbox import ROOT, eventually
from support.server import Server

SESSION = r"Envoy session (\S+)"


def test_a_task_ends_on_its_own_branch_and_the_checkout_is_untouched(desk):
    (desk.project / "README").write_text("the person's unsaved work\n")
    cache = bash("mkdir .pytest_cache; echo '*' > .pytest_cache/.gitignore")
    steps = (write("notes.txt"), bash("echo more >> README"), cache)
    desk.model.on("Add notes", *steps, Text("\x1b[2JDone."))
    done = desk.cli("run", "--model", "haiku", "--effort", "high", "Add notes")
    assert done.returncode == 0, done.stderr
    branch = desk.git("branch", "--list", "envoy/add-notes-*")
    assert done.stdout == (
        f"\\x1b[2JDone.\n\nOutcome: pass\nBranch: {branch}\n"
        "Changed: 2 files\n  M README\n  A notes.txt\nCost: $0.00\n"
    )
    assert "  Bash echo more >> README\n" in done.stderr
    assert "without your uncommitted changes" in done.stderr
    assert desk.git("show", f"{branch}:README") == "first\nmore"
    assert desk.git("log", "-1", "--format=%s", branch) == "Add notes"
    assert desk.git("status", "--porcelain", "--branch") == "## main\n M README"
    assert len(desk.git("worktree", "list").splitlines()) == 1
    body = desk.claude.turns()[0].body
    assert ("haiku" in body["model"], body["output_config"]["effort"]) == (True, "high")
    assert desk.children() == []


def test_mail_lands_in_the_running_turn_once_even_with_the_plugin_installed(desk):
    with_plugin = desk.sandbox.bin / "claude-with-plugin"
    with_plugin.write_text(
        f'#!/bin/sh\ncase $1 in auth|--version) ;; *) set -- "$@" --plugin-dir="{ROOT}";; esac\n'
        'exec claude "$@"\n'
    )
    with_plugin.chmod(0o755)
    lead, gate = Server(desk.sandbox, "lead").ready(), Gate(desk.sandbox)
    reply = Call("mcp__host__envoy_send", {"session_id": "lead", "message": "REPLY"})
    desk.model.on("GO!", gate.call, bash("command -v dispatch"), reply, Text("done"))
    env = {"ENVOY_CLAUDE_BIN": with_plugin, "ENABLE_TOOL_SEARCH": "false"}
    run = desk.start("run", "--approve", "all", "--json", "GO!", env=env)
    gate.wait()
    session = run.wait_for(SESSION)
    eventually(lambda: session in desk.sessions())
    sent = [desk.send(session, "FIRST @README")]
    desk.wait_queued(2)
    sent.append(desk.send(session, "SECOND", urgency="low"))
    desk.wait_queued(3)
    assert [desk.receipt(event_id) for event_id in sent] == ["stored", "stored"]
    assert sorted(desk.sessions()) == sorted(["lead", session])
    gate.open()
    assert run.finish() == 0, run.err
    assert [desk.receipt(event_id, wait=10) for event_id in sent] == ["delivered", "delivered"]
    assert (desk.heard("FIRST @README"), desk.heard("SECOND")) == (1, 1)
    assert desk.heard(f"{ROOT}/bin/dispatch") == 1  # So the plugin was loaded.
    offered = [tool["name"] for tool in desk.claude.turns()[-1].body["tools"]]
    assert [name for name in offered if name.endswith("envoy_send")] == ["mcp__host__envoy_send"]
    assert "SECOND" in desk.claude.turns()[1].new_text
    assert lead.wait_for("REPLY")["meta"]["from_session"] == session
    result = json.loads(run.out)
    assert (result["outcome"], result["answer"], result["session_id"]) == ("pass", "done", session)
    assert desk.sessions() == ["lead"]


@pytest.mark.parametrize(
    ("end", "status", "outcome", "reason"),
    [
        (lambda desk, run: run.ctrl_c(), 130, "budget", "It was stopped."),
        (lambda desk, run: desk.kill_claude(), 1, "crashed", "killed by signal 9"),
    ],
    ids=["ctrl-c", "crash"],
)
def test_a_task_that_is_cut_off_keeps_its_work_and_its_mail_and_leaves_no_process(
    desk, end, status, outcome, reason
):
    gate = Gate(desk.sandbox)
    desk.model.on("GO!", write("half"), gate.call)
    run = desk.start("run", "--approve", "all", "--json", "GO!")
    gate.wait()
    session = run.wait_for(SESSION)
    eventually(lambda: session in desk.sessions())
    untaken = desk.send(session, "MAIL")
    desk.wait_queued(2)
    end(desk, run)
    assert run.finish() == status, run.err
    result = json.loads(run.out)
    assert (result["outcome"], result["changes"]) == (outcome, [{"status": "A", "path": "half"}])
    assert reason in result["reason"]
    assert (result["cost_usd"] is None) == (outcome == "crashed")
    assert desk.git("show", f"{result['branch']}:half") == "x"
    assert desk.receipt(untaken) == "stored"
    eventually(lambda: desk.children() == [])


@pytest.mark.parametrize("stage", ["checkout", "start"])
def test_ctrl_c_before_the_task_begins_ends_it_at_once_and_leaves_nothing(desk, stage):
    gate = Gate(desk.sandbox)
    hang = gate.call.input["command"]
    slow = desk.sandbox.bin / "slow"
    slow.write_text(f'#!/bin/sh\ncase $1 in auth|--version) exec claude "$@";; esac\n{hang}\n')
    slow.chmod(0o755)
    if stage == "checkout":
        (desk.project / ".git" / "info" / "attributes").write_text("* filter=slow\n")
        desk.git("config", "filter.slow.smudge", hang)
    run = desk.start("run", "GO!", env={"ENVOY_CLAUDE_BIN": slow})
    gate.wait()
    run.ctrl_c()
    assert run.process.wait(20) == 130, run.err
    assert desk.git("branch", "--list", "envoy/*") == ""
    assert len(desk.git("worktree", "list").splitlines()) == 1
    eventually(lambda: desk.children() == [])


def test_each_missing_precondition_is_one_clear_line_and_nothing_is_left(desk):
    def refusal(*arguments, **options):
        done = desk.cli(*arguments, **options)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
        return done.stderr

    assert "the brief is empty" in refusal("run", " ")
    assert "not an allow rule" in refusal("run", "--allow", "make test", "GO!")
    assert "is not in a git repository" in refusal("run", "GO!", cwd=desk.sandbox.tmp)
    desk.git("init", "-q", desk.sandbox.data)
    assert "no commit to branch from" in refusal("run", "GO!", cwd=desk.sandbox.data)

    (desk.claude.config / "settings.json").unlink()
    commands = [("run", "GO!"), ("chat",), ("seat", "--role", "r", "--from", "lead")]
    for command in commands:
        assert "not signed in: run `claude`" in refusal(*command, env={"ANTHROPIC_API_KEY": None})
    desk.claude.path.unlink()  # The SDK's own copy is still there, and must not be used.
    for command in (*commands, ("run", "--toolless", "GO!")):
        assert "Claude Code was not found" in refusal(*command)
    assert "  chat " in desk.cli("--help").stdout
    assert (desk.git("branch", "--list", "envoy/*"), desk.children()) == ("", [])


def test_a_task_runs_with_envoy_switched_off_and_from_a_subfolder(desk):
    (desk.claude.config / "envoy.json").write_text('{"envoy": {"enabled": false}}')
    desk.model.on("GO!", write("here"))
    done = desk.cli(
        "run", "--json", "-", input="\ufeffGO!\r\n", cwd=desk.sandbox.folder("project/a")
    )
    assert json.loads(done.stdout)["changes"] == [{"status": "A", "path": "a/here"}]
    assert desk.sandbox.processes() == []


def test_the_example_in_the_docs_runs(desk):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)
    desk.model.on(
        "ticket 7", Call("mcp__host__ticket", {"number": 7}), write("NOTES"), Text("Done.")
    )
    done = desk.sandbox.run([sys.executable, "-c", example], env={"PYTHONPATH": ROOT / "src"})
    assert (done.stdout.splitlines()[-1:], done.stderr) == (["Done."], "")
    assert desk.heard("Ticket 7: ") == 1 and (desk.project / "NOTES").exists()


def test_a_toolless_job_needs_no_repository(desk):
    done = desk.cli("run", "--toolless", "--json", "a title, please", cwd=desk.sandbox.tmp)
    assert json.loads(done.stdout)["answer"] == "ok"
    assert desk.claude.turns() == []
