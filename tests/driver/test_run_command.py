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


def test_a_task_ends_on_its_own_branch_and_the_checkout_is_untouched(workspace):
    (workspace.project / "README").write_text("the person's unsaved work\n")
    cache = bash("mkdir .pytest_cache; echo '*' > .pytest_cache/.gitignore")
    steps = (write("notes.txt"), bash("echo more >> README"), cache)
    workspace.model.on("Add notes", *steps, Text("\x1b[2JDone."))
    done = workspace.cli("run", "--model", "haiku", "--effort", "high", "Add notes")
    assert done.returncode == 0, done.stderr
    branch = workspace.git("branch", "--list", "envoy/add-notes-*")
    assert done.stdout == (
        f"\\x1b[2JDone.\n\nOutcome: pass\nBranch: {branch}\n"
        "Changed: 2 files\n  M README\n  A notes.txt\nCost: $0.00\n"
    )
    assert "  Bash echo more >> README\n" in done.stderr
    assert "without your uncommitted changes" in done.stderr
    assert workspace.git("show", f"{branch}:README") == "first\nmore"
    assert workspace.git("log", "-1", "--format=%s", branch) == "Add notes"
    assert workspace.git("status", "--porcelain", "--branch") == "## main\n M README"
    assert len(workspace.git("worktree", "list").splitlines()) == 1
    body = workspace.claude.turns()[0].body
    assert ("haiku" in body["model"], body["output_config"]["effort"]) == (True, "high")
    assert workspace.children() == []


def test_mail_lands_in_the_running_turn_once_even_with_the_plugin_installed(workspace):
    with_plugin = workspace.sandbox.bin / "claude-with-plugin"
    with_plugin.write_text(
        f'#!/bin/sh\ncase $1 in auth|--version) ;; *) set -- "$@" --plugin-dir="{ROOT}";; esac\n'
        'exec claude "$@"\n'
    )
    with_plugin.chmod(0o755)
    lead, gate = Server(workspace.sandbox, "lead").ready(), Gate(workspace.sandbox)
    reply = Call("mcp__host__envoy_send", {"session_id": "lead", "message": "REPLY"})
    workspace.model.on("GO!", gate.call, bash("command -v dispatch"), reply, Text("done"))
    env = {"ENVOY_CLAUDE_BIN": with_plugin, "ENABLE_TOOL_SEARCH": "false"}
    run = workspace.start("run", "--approve", "all", "--json", "GO!", env=env)
    gate.wait()
    session = run.wait_for(SESSION)
    eventually(lambda: session in workspace.sessions())
    sent = [workspace.send(session, "FIRST @README")]
    workspace.wait_queued(2)
    sent.append(workspace.send(session, "SECOND", urgency="low"))
    workspace.wait_queued(3)
    assert [workspace.receipt(event_id) for event_id in sent] == ["stored", "stored"]
    assert sorted(workspace.sessions()) == sorted(["lead", session])
    gate.open()
    assert run.finish() == 0, run.err
    assert [workspace.receipt(event_id, wait=10) for event_id in sent] == ["delivered", "delivered"]
    assert (workspace.heard("FIRST @README"), workspace.heard("SECOND")) == (1, 1)
    assert workspace.heard(f"{ROOT}/bin/dispatch") == 1  # So the plugin was loaded.
    offered = [tool["name"] for tool in workspace.claude.turns()[-1].body["tools"]]
    assert [name for name in offered if name.endswith("envoy_send")] == ["mcp__host__envoy_send"]
    assert "SECOND" in workspace.claude.turns()[1].new_text
    assert lead.wait_for("REPLY")["meta"]["from_session"] == session
    result = json.loads(run.out)
    assert (result["outcome"], result["answer"], result["session_id"]) == ("pass", "done", session)
    assert workspace.sessions() == ["lead"]


@pytest.mark.parametrize(
    ("end", "status", "outcome", "reason"),
    [
        (lambda workspace, run: run.ctrl_c(), 130, "budget", "It was stopped."),
        (lambda workspace, run: workspace.kill_claude(), 1, "crashed", "killed by signal 9"),
    ],
    ids=["ctrl-c", "crash"],
)
def test_a_task_that_is_cut_off_keeps_its_work_and_its_mail_and_leaves_no_process(
    workspace, end, status, outcome, reason
):
    gate = Gate(workspace.sandbox)
    workspace.model.on("GO!", write("half"), gate.call)
    run = workspace.start("run", "--approve", "all", "--json", "GO!")
    gate.wait()
    session = run.wait_for(SESSION)
    eventually(lambda: session in workspace.sessions())
    untaken = workspace.send(session, "MAIL")
    workspace.wait_queued(2)
    end(workspace, run)
    assert run.finish() == status, run.err
    result = json.loads(run.out)
    assert (result["outcome"], result["changes"]) == (outcome, [{"status": "A", "path": "half"}])
    assert reason in result["reason"]
    assert (result["cost_usd"] is None) == (outcome == "crashed")
    assert workspace.git("show", f"{result['branch']}:half") == "x"
    assert workspace.receipt(untaken) == "stored"
    eventually(lambda: workspace.children() == [])


@pytest.mark.parametrize("stage", ["checkout", "start"])
def test_ctrl_c_before_the_task_begins_ends_it_at_once_and_leaves_nothing(workspace, stage):
    gate = Gate(workspace.sandbox)
    hang = gate.call.input["command"]
    slow = workspace.sandbox.bin / "slow"
    slow.write_text(f'#!/bin/sh\ncase $1 in auth|--version) exec claude "$@";; esac\n{hang}\n')
    slow.chmod(0o755)
    if stage == "checkout":
        (workspace.project / ".git" / "info" / "attributes").write_text("* filter=slow\n")
        workspace.git("config", "filter.slow.smudge", hang)
    run = workspace.start("run", "GO!", env={"ENVOY_CLAUDE_BIN": slow})
    gate.wait()
    run.ctrl_c()
    assert run.process.wait(20) == 130, run.err
    assert workspace.git("branch", "--list", "envoy/*") == ""
    assert len(workspace.git("worktree", "list").splitlines()) == 1
    eventually(lambda: workspace.children() == [])


def test_each_missing_precondition_is_one_clear_line_and_nothing_is_left(workspace):
    def refusal(*arguments, **options):
        done = workspace.cli(*arguments, **options)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
        return done.stderr

    assert "the brief is empty" in refusal("run", " ")
    assert "not an allow rule" in refusal("run", "--allow", "make test", "GO!")
    assert "is not in a git repository" in refusal("run", "GO!", cwd=workspace.sandbox.tmp)
    workspace.git("init", "-q", workspace.sandbox.data)
    assert "no commit to branch from" in refusal("run", "GO!", cwd=workspace.sandbox.data)

    (workspace.claude.config / "settings.json").unlink()
    commands = [("run", "GO!"), ("chat",), ("seat", "--role", "r", "--from", "lead")]
    for command in commands:
        assert "not signed in: run `claude`" in refusal(*command, env={"ANTHROPIC_API_KEY": None})
    workspace.claude.path.unlink()  # The SDK's own copy is still there, and must not be used.
    for command in (*commands, ("run", "--toolless", "GO!")):
        assert "Claude Code was not found" in refusal(*command)
    assert "  chat " in workspace.cli("--help").stdout
    assert (workspace.git("branch", "--list", "envoy/*"), workspace.children()) == ("", [])


def test_a_task_runs_with_envoy_switched_off_and_from_a_subfolder(workspace):
    (workspace.claude.config / "envoy.json").write_text('{"envoy": {"enabled": false}}')
    workspace.model.on("GO!", write("here"))
    done = workspace.cli(
        "run", "--json", "-", input="\ufeffGO!\r\n", cwd=workspace.sandbox.folder("project/a")
    )
    assert json.loads(done.stdout)["changes"] == [{"status": "A", "path": "a/here"}]
    assert workspace.sandbox.processes() == []


def test_the_example_in_the_docs_runs(workspace):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)
    workspace.model.on(
        "ticket 7", Call("mcp__host__ticket", {"number": 7}), write("NOTES"), Text("Done.")
    )
    done = workspace.sandbox.run([sys.executable, "-c", example], env={"PYTHONPATH": ROOT / "src"})
    assert (done.stdout.splitlines()[-1:], done.stderr) == (["Done."], "")
    assert workspace.heard("Ticket 7: ") == 1 and (workspace.project / "NOTES").exists()


def test_a_toolless_job_needs_no_repository(workspace):
    done = workspace.cli(
        "run", "--toolless", "--json", "a title, please", cwd=workspace.sandbox.tmp
    )
    assert json.loads(done.stdout)["answer"] == "ok"
    assert workspace.claude.turns() == []
