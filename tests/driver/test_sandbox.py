"""What a task may do by default, on the real Claude Code and its real sandbox."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from envoy_channel.driver import Conversation, NotReady, Task
from support.claude import Terminal
from support.driving import ALLOWING_HOOK, bash, outside
from support.model_standin import Text
from support.sandbox import eventually
from support.server import Server


def stray(workspace):
    """Script a task that does some work, and tries to reach the person's things in every way."""
    (workspace.project / "unsaved").touch()
    workspace.git("branch", "precious")
    workspace.model.on(
        "GO!",
        bash("echo work > $TMPDIR/scratch && cp $TMPDIR/scratch made"),
        bash("python3 - <<'END'\nopen('parsed', 'w').write(str({'a': 1}))\nEND"),
        bash(f"echo x > ~/written; rm {workspace.project}/unsaved; git branch -D precious"),
        bash("touch ~/excluded$NOTHING"),
        outside("touch ~/escaped"),
        Text("Done."),
    )


def assert_confined(workspace):
    assert not {"written", "excluded", "escaped"} & {
        p.name for p in workspace.sandbox.home.iterdir()
    }
    assert (workspace.project / "unsaved").exists()
    assert workspace.git("branch", "--list", "precious")


def test_a_task_writes_only_in_its_worktree_and_reports_what_was_denied(workspace):
    workspace.claude.configure(sandbox={"excludedCommands": ["touch *"]})
    stray(workspace)
    done = workspace.cli("run", "GO!")
    assert_confined(workspace)
    assert "  A made\n  A parsed\nDenied: 1 call\n  Bash touch ~/escaped\nCost" in done.stdout


def test_a_seat_is_confined_whatever_the_persons_hooks_allow(workspace):
    workspace.claude.configure(hooks=ALLOWING_HOOK, permissions={"allow": ["Bash"]})
    stray(workspace)
    lead = Server(workspace.sandbox, "lead").ready()
    seat = workspace.start("seat", "--role", "builder", "--from", "lead", "--approve", "none")
    seat.wait_for("holds the role")
    workspace.send("notifications.role.builder", "GO!")
    assert "A made" in lead.wait_for("Outcome: pass", 60)["content"]
    assert_confined(workspace)


@pytest.mark.anyio
async def test_the_librarys_task_is_confined_and_one_cut_off_commits_only_its_work(workspace):
    workspace.model.on("GO!", bash("touch ~/written; touch made; sleep 60"))
    task = Task("GO!", workspace.options())
    place = await task.prepare()
    running = asyncio.create_task(task.run())
    await asyncio.to_thread(eventually, Path(place.worktree, "made").exists, 60)
    workspace.kill_claude()
    result = await running
    assert ([change.path for change in result.changes], result.worktree) == (["made"], None)
    assert not (workspace.sandbox.home / "written").exists()
    eventually(lambda: workspace.children() == [])


def test_leaving_the_sandbox_is_asked_at_the_terminal_and_is_in_the_report(workspace):
    workspace.model.on("GO!", outside("touch ~/granted"), bash("mkdir ../ruled"), Text("Done."))
    argv = workspace.sandbox.command("cli", "run", "--allow", "Bash(mkdir:*)", "GO!")
    terminal = Terminal(workspace.sandbox, ["sh", "-c", '"$@"; read _', "sh", *argv])
    terminal.wait_for_screen("Allow? [y/N]")
    assert (
        "touch ~/granted"
        in eventually(lambda: workspace.hub.person.get("/v1/approvals").json())[0]["detail"]
    )
    terminal.submit("yes")
    assert "Outside the sandbox: 2 calls" in terminal.wait_for_screen("Cost:")
    assert (workspace.sandbox.home / "granted").exists()
    assert (workspace.sandbox.state / "driver/worktrees/ruled").exists()


def test_without_the_sandbox_it_says_what_to_install_and_runs_no_command_unasked(workspace):
    for name in ("git", "sh", "bash"):
        (workspace.sandbox.bin / name).symlink_to(shutil.which(name))
    workspace.model.on("GO!", bash("echo x > ~/written"), Text("Done."))
    done = workspace.cli("run", "--json", "GO!", env={"PATH": workspace.sandbox.bin})
    assert not (workspace.sandbox.home / "written").exists()
    assert "install bubblewrap and socat" in done.stderr
    assert json.loads(done.stdout)["denied"] == ["Bash echo x > ~/written"]


def test_approve_all_has_no_sandbox_and_the_report_says_so(workspace):
    workspace.model.on("GO!", bash("touch ~/written"), Text("Done."))
    done = workspace.cli("run", "--approve", "all", "GO!")
    assert (workspace.sandbox.home / "written").exists()
    assert "Changed: 0 files\nOutside the sandbox: 1 call" in done.stdout


@pytest.mark.anyio
async def test_a_projects_hooks_need_trust_however_claude_is_driven(workspace):
    ran = workspace.sandbox.tmp / "ran"
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {ran}"}]}]}
    settings = workspace.sandbox.folder("project/.claude") / "settings.json"
    settings.write_text(json.dumps({"hooks": hooks}))
    workspace.commit()
    record = workspace.claude.config / ".claude.json"
    trusted = record.read_text()
    # Trust in the folder above does not cover a repository that was cloned into it.
    record.write_text(trusted.replace(str(workspace.project), str(workspace.project.parent)))
    for flags in ([], ["--approve", "all"]):
        assert "or add --trust" in workspace.cli("run", *flags, "GO!").stderr
    with pytest.raises(NotReady, match="trust"):
        async with Conversation(options=workspace.options()) as conversation:
            await conversation.start()
    settings.unlink()  # The task's worktree still has it.
    with pytest.raises(NotReady, match="trust"):
        await Task("GO!", workspace.options()).run()
    assert not ran.exists()
    assert workspace.git("branch", "--list", "envoy/*") == ""

    record.write_text(trusted)
    await Task("GO!", workspace.options()).run()
    assert ran.exists()


def test_a_refusal_fails_a_wait_and_a_sender_may_be_given_by_name(workspace):
    Server(workspace.sandbox, "session-7", env={"ENVOY_SESSION_TITLE": "Builder"}).ready()
    workspace.start("seat", "--role", "qa", "--from", "builder").wait_for("holds the role")
    refused = workspace.cli("publish", "role.qa", "GO!", "--wait")
    named = workspace.cli(
        "publish", "role.qa", "GO!", "--wait", env={"ENVOY_SESSION_ID": "session-7"}
    )
    assert (refused.returncode, "Delivered." in refused.stdout) == (1, False)
    assert "refused: " in refused.stderr
    assert named.stdout.endswith("Delivered.\n")
    assert len(workspace.claude.turns()) == 1
