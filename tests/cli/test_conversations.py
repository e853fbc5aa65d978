"""Names, replies, `wait` and `cancel` from the command line, on one hub with real servers."""

import re

import pytest

from support.command_line import CommandLine
from support.hub import Hub
from support.person import at_terminal
from support.sandbox import ROOT, Sandbox, eventually
from support.server import Server


class Team(CommandLine):
    def __init__(self, sandbox):
        super().__init__(sandbox)
        notifier = sandbox.bin / "notify-send"
        notifier.write_text('#!/bin/sh\necho "$@" >> "$TMPDIR/notifications"\n')
        notifier.chmod(0o700)
        self.web = sandbox.folder("web")
        sandbox.run(["git", "init", "-qb", "trunk"]).check_returncode()
        self.builder = self.session("id-1", "builder")
        self.tester = self.session("id-2", "tester")
        self.outsider = self.session("id-3", "builder", self.web)

    def session(self, session_id, name, folder=None):
        env = {"ENVOY_SESSION_TITLE": name, "CLAUDE_PROJECT_DIR": folder or self.sandbox.project}
        return Server(self.sandbox, session_id, env=env).ready()


@pytest.fixture(scope="module")
def team():
    with Sandbox() as sandbox:
        yield Team(sandbox)


def test_a_name_means_the_session_in_this_project(team):
    assert team.json("send", "Builder", "hi")["recipient"] == "id-1"
    assert team.json("send", "builder", "hi", cwd=team.web)["recipient"] == "id-3"
    assert team.json("send", "builder@web", "hi")["recipient"] == "id-3"
    typo = team.run("send", "buidler,tester", "never sent")
    assert (typo.returncode, "builder" in typo.stderr) == (1, True)
    assert not team.tester.cards("never sent")
    rows = [line.split("\t") for line in team.run("sessions").stdout.splitlines()]
    listed = {row[0]: dict(zip(rows[0], row, strict=True)) for row in rows[1:]}
    wanted = {"NAME": "builder", "PROJECT": "project", "BRANCH": "trunk"}
    assert wanted.items() <= listed["id-1"].items()
    assert listed["id-3"]["FOLDER"] == str(team.web)


def test_several_recipients_each_get_a_copy_and_a_receipt(team):
    copies = team.json("send", "builder, tester", "to both", "--wait")
    assert [(c["recipient"], c["receipt"]["state"]) for c in copies] == [
        ("id-1", "delivered"),
        ("id-2", "delivered"),
    ]
    said = team.run("send", "--all", "stop", "now", env={"ENVOY_SESSION_ID": "id-1"}).stdout
    assert re.fullmatch(r"Sent \S+ to tester.*\n", said)
    assert team.tester.wait_for("stop now") and not team.outsider.cards("stop now")


def test_a_script_is_answered_and_only_the_answer_is_printed(team):
    asking = team.start("send", "builder", "which branch?", "--reply", "--timeout", "60")
    asked = team.builder.wait_for("which branch?")["meta"]["event_id"]
    answering = ("send", "--in-reply-to", asked[:8], "trunk\nand no other")
    team.json(*answering, env={"ENVOY_SESSION_ID": "id-1"})
    assert (asking.communicate(timeout=30)[0], asking.returncode) == ("trunk\nand no other\n", 0)
    unanswered = team.run("send", "builder", "anyone?", "--reply", "--timeout", "0.2")
    assert (unanswered.returncode, unanswered.stdout) == (3, "")


def test_mail_to_a_closed_name_can_be_cancelled_until_its_next_session_has_it(team):
    team.session("id-4", "reviewer").stop()
    assert "is not running" in team.run("wait", "reviewer").stderr
    said = team.run("send", "reviewer", "kept").stdout
    assert "closed" in said and "next session of that name" in said
    asking = team.start("send", "reviewer", "withdrawn", "--reply")
    withdrawn = asking.stderr.readline().split()[1]
    assert "in time" in team.run("cancel", withdrawn[:8]).stdout
    assert "was cancelled" in asking.communicate(timeout=30)[1] and asking.returncode == 1
    assert team.run("wait", "reviewer", "--timeout", "0.3").returncode == 3

    waiting = team.start("wait", "reviewer")
    successor = team.session("id-5", "reviewer")
    assert waiting.communicate(timeout=30)[0] == "" and waiting.returncode == 0
    assert successor.cards("kept") and not successor.cards("withdrawn")
    late = team.run("cancel", said.split()[1])
    assert (late.returncode, "too late" in late.stderr) == (1, True)


def test_mail_to_the_person_is_announced_and_listed_until_they_have_seen_it(team):
    sent = team.tester.call("envoy_send", to="person", message="the tests pass\nall of them")
    shown = team.sandbox.tmp / "notifications"
    eventually(lambda: shown.exists() and "1 new message" in shown.read_text())
    listing = "tester · .* a message for you\n    \\| the tests pass\n    \\| all of them\n"
    assert re.search(listing, team.run("asks").stdout), sent
    assert re.search(listing, at_terminal(team.sandbox, "asks").stdout)
    eventually(lambda: team.run("asks").stdout == "Nothing is waiting for you.\n")


def test_what_is_piped_in_beside_text_is_sent_or_said_not_to_be(team):
    forgotten = team.run("send", "builder", "look at this", input="the log\n")
    assert "not sent" in forgotten.stderr
    assert team.run("send", "builder", "just this").stderr == ""
    sent = team.json("send", "builder", "look", "here", "-", input="the log\n")
    assert team.run("show", sent["event_id"]).stdout == "look here\n\nthe log"


def test_a_role_is_spelled_alike_for_send_and_publish(team):
    assert "for its next holder" in team.run("send", "role:deployer", "one").stdout
    assert "for the next holder" in team.run("publish", "role:deployer", "two").stdout


def test_a_wait_says_that_quiet_mail_keeps_it_waiting(team):
    Hub(team.sandbox).receiver("id-9", answers=(), presence={"activity": "idle", "wakeable": True})
    team.json("send", "id-9", "no hurry", "--urgency", "LOW")
    done = team.run("wait", "id-9", "--timeout", "3")
    assert (done.returncode, "idle, with 1 pending message" in done.stderr) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["sned"], "Did you mean 'send'?"),
        (["help", "send"], "Usage: claude-envoy send"),
        (["send", "builder", "- a bullet"], "Put -- before text"),
        (["wait", "builder", "--timeout", "10m"], "a number of seconds"),
        (["cancel", "9b0"], "first 8 characters"),
    ],
)
def test_a_slip_is_answered_with_what_to_type(team, arguments, advice):
    done = team.run(*arguments)
    assert advice in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ('cd /; "$@" send zzz hi', "`claude-envoy sessions --all` lists"),
        ('"$@" send builder <&-', "The message is empty"),
        ('mkdir gone; cd gone; rmdir ../gone; "$@" log builder', "folder has been deleted"),
    ],
)
def test_a_failure_names_its_cause_whatever_the_shell_has_left(team, script, cause):
    assert (
        cause in team.sandbox.run(["sh", "-c", script, "sh", *team.sandbox.command("cli")]).stderr
    )


def test_bash_completes_commands_and_names(team):
    script = f"""PATH={ROOT}/bin:$PATH; eval "$(claude-envoy completion bash)"
        COMP_WORDS=(claude-envoy "$@"); COMP_CWORD=$#
        _claude_envoy_completion claude-envoy; echo "${{COMPREPLY[*]}}" """

    def offered(*words):
        return team.sandbox.run(["bash", "-c", script, "bash", *words]).stdout.split()

    assert offered("can") == ["cancel"]
    assert offered("send", "tester,bu") == ["tester,builder", "tester,builder@web"]
    assert offered("wait", "te") == ["tester"]


@pytest.mark.parametrize(
    "arguments",
    [("send", "a,b", "hi"), ("send", "a", "hi", "--reply"), ("wait", "a"), ("cancel", "12345678")],
)
def test_legions_listener_is_said_to_lack_it(sandbox, legion_listener, arguments):
    done = sandbox.run(sandbox.command("cli", *arguments), env=legion_listener.env)
    assert (done.returncode, "Nothing was done" in done.stderr) == (1, True)
