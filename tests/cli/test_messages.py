"""`send`, `publish`, `sessions` and `tail`, against one local hub and real servers."""

import json
import os
import uuid

import pytest
from rich.cells import cell_len

from envoy_channel.cli.waiting import obstacle
from support.claude import Terminal
from support.command_line import CommandLine
from support.person import at_terminal
from support.sandbox import Sandbox, eventually, free_port
from support.server import Server


class Shell(CommandLine):
    def __init__(self, sandbox):
        super().__init__(sandbox)
        self.reviewer = self.session("rev-1", "Reviewer")

    def session(self, name, title):
        return Server(self.sandbox, name, env={"ENVOY_SESSION_TITLE": title}).ready()


@pytest.fixture(scope="module")
def shell():
    with Sandbox() as sandbox:
        yield Shell(sandbox)


def test_a_message_sent_by_title_is_waited_for_until_it_is_shown(shell):
    sent = shell.json("send", "reviewer", "look", "here", "--wait", "--urgency", "high")
    assert sent["receipt"]["state"] == "delivered"
    meta = shell.reviewer.wait_for("look here")["meta"]
    assert (meta["event_id"], meta["urgency"]) == (sent["event_id"], "high")


def test_mail_to_a_stopped_session_waits_where_both_sides_see_it(shell):
    shell.session("away-1", "Away").stop()
    assert "away-1" not in shell.run("sessions").stdout
    assert "away-1" in shell.run("sessions", "--all").stdout

    timed_out = shell.run("send", "away", "first", "--timeout", "0.1")
    assert timed_out.returncode == 3
    assert "closed; the message waits for up to 30 days" in timed_out.stdout
    assert "Waiting: the session is stopped" in timed_out.stderr
    rows = {row["session_id"]: row for row in shell.json("sessions")}
    assert (rows["away-1"]["activity"], rows["away-1"]["pending"]) == ("stopped", 1)
    assert rows["rev-1"]["wakeable"] is True

    waiting = shell.start("send", "away", "second", "--wait")
    assert "Sent" in waiting.stdout.readline()
    shell.session("away-1", "Away").wait_for("second")
    assert (waiting.wait(30), waiting.stdout.read()) == (0, "Delivered.\n")


@pytest.mark.parametrize(
    ("session", "urgency", "cause"),
    [
        (None, "med", "no session holds the role"),
        ({"activity": "dialog", "wakeable": True}, "low", "shows a dialog"),
        ({"activity": "idle", "wakeable": False, "note": "hooks are off"}, "med", "hooks are off"),
        ({"activity": "busy", "wakeable": True}, "med", "busy"),
        ({"activity": "idle", "wakeable": True}, "low", "low urgency"),
    ],
)
def test_a_wait_names_what_holds_the_message_up(session, urgency, cause):
    assert cause in obstacle(session, {"urgency": urgency})


def test_sessions_are_listed_by_name_whichever_was_heard_last(shell):
    for title in ("b", "c", "A"):
        shell.session(f"sorted-{title}", title)
    rows = shell.json("sessions")
    assert [row["title"] for row in rows if "sorted" in row["session_id"]] == ["A", "b", "c"]


def test_a_wait_outlasts_a_restart_of_the_hub(sandbox):
    shell = Shell(sandbox)
    shell.reviewer.stop()
    waiting = shell.start("send", "reviewer", "hello", "--wait")
    assert "Sent" in waiting.stdout.readline()
    shell.run("hub", "stop").check_returncode()
    shell.session("rev-1", "Reviewer")
    assert (waiting.wait(60), waiting.stdout.read()) == (0, "Delivered.\n")


def test_a_repeat_under_one_key_is_stored_once(shell):
    again = ("send", "rev-1", "only once", "--key", str(uuid.uuid4()).upper())
    shell.json(*again)
    assert "Already sent" in shell.run(*again).stdout


def test_a_byte_that_is_not_utf8_is_replaced_and_the_rest_is_sent(shell):
    piped = shell.json("send", "rev-1", input=b"FAIL caf\xe9")
    typed = shell.json("send", "rev-1", os.fsdecode(b"FAIL caf\xe9"))
    assert piped["payload_summary"] == typed["payload_summary"] == "FAIL caf\ufffd"


def test_a_patch_is_sent_byte_for_byte(shell):
    patch = "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-old\r\n+new\r\n"
    assert shell.json("send", "rev-1", input=patch.encode())["payload"] == patch


def test_stdin_saved_on_windows_gives_the_same_message(shell):
    plain, windows = (
        shell.json("send", "rev-1", input=data)
        for data in ("né\nline\n".encode(), "né\r\nline\r\n\r\n".encode("utf-8-sig"))
    )
    assert plain["payload"] == windows["payload"] == "né\nline"


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (("send", "nobody", "hi"), b"", "no session is called 'nobody'"),
        (("send", str(uuid.UUID(int=1)), "hi"), b"", "no session is called"),
        (("send", "rev-1"), b" \n", "The message is empty"),
        (("send", "rev-1"), b"x" * 2**21, "bytes"),
        (("send", "rev-1"), b"x" * (2**24 + 1), "more than 16 MiB"),
        (("send", "rev-1", "hi", "--timeout", "nan"), b"", "--timeout"),
        (("publish", "team.*", "hi"), b"", "no wildcard"),
        (("publish", "team.ci", "hi", "--wait"), b"", "only a role"),
        (("send", "role.qa", "hi"), b"", "write role:qa"),
        (("tail", "a..b"), b"", "not a valid topic"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(shell, arguments, stdin, cause):
    done = shell.run(*arguments, input=stdin)
    assert done.returncode in (1, 2)
    assert cause in done.stderr.decode()
    assert b"Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("env", "source"),
    [({}, "human"), ({"CLAUDECODE": "1", "CLAUDE_CODE_SESSION_ID": "agent-7"}, "agent")],
)
def test_only_a_person_at_a_terminal_sends_as_one(shell, env, source):
    at_terminal(shell.sandbox, "send", "rev-1", f"typed as {source}", env=env)
    meta = shell.reviewer.wait_for(f"typed as {source}")["meta"]
    assert (meta["producer"], meta.get("from_session")) == (
        source,
        env.get("CLAUDE_CODE_SESSION_ID"),
    )
    assert shell.json("send", "rev-1", "from a script")["source"] == "agent"


def test_publish_reaches_a_role_and_tail_prints_each_message_once_as_text(shell):
    shell.reviewer.call("envoy_role_set", role="qa")
    tail = shell.start("tail", "team.>", "team.builds", "agent.*", "--count", "3")
    assert "Watching" in tail.stderr.readline()
    shell.json("publish", "team.builds", "red \x1b[31m alert")
    to_role = shell.run("publish", "notifications.role.qa", "for the role", "--wait")
    assert to_role.stdout.endswith("held by rev-1.\nDelivered.\n")
    shell.json("send", "rev-1", "the last")
    lines = tail.communicate(timeout=30)[0].splitlines()
    assert sorted(line.split("  ")[-1] for line in lines) == [
        "for the role",
        r"red \x1b[31m alert",
        "the last",
    ]
    assert shell.reviewer.wait_for("the last")  # Watching took nothing.


def test_tail_with_no_topic_shows_a_message_but_not_its_relay(shell):
    tail = shell.start("tail", "--json", "--count", "2")
    assert "Watching" in tail.stderr.readline()
    sent = [shell.json("send", "rev-1", text, "--wait")["event_id"] for text in ("one", "two")]
    lines = tail.communicate(timeout=30)[0].splitlines()
    assert [json.loads(line)["envelope"]["event_id"] for line in lines] == sent


def test_a_title_stays_text_in_the_table_at_a_terminal(shell):
    session_id = str(uuid.uuid4())
    shell.session(session_id, "[red]x[/]:smile:" + "幅" * 30)
    terminal = Terminal(
        shell.sandbox, ["sh", "-c", '"$@"; read _', "sh", *shell.sandbox.command("cli", "sessions")]
    )
    assert eventually(lambda: "[red]x[/]:smile:" in terminal.screen())
    top, *rows = terminal.screen().splitlines()
    [row] = (row for row in rows if row.startswith(f"{session_id[:8]} "))
    assert cell_len(row[: row.index("…") + len("…  ")]) == top.index("STATE")


@pytest.mark.parametrize("arguments", [("send", "s", "hi"), ("sessions",), ("tail",)])
def test_a_deployment_that_is_down_is_named_and_no_hub_starts(sandbox, arguments):
    address = f"127.0.0.1:{free_port()}"
    env = {"ENVOY_URL": f"http://{address}", "ENVOY_NATS_URL": f"nats://user:hunter2@{address}"}
    done = sandbox.run(sandbox.command("cli", *arguments), env=env)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert address in line
    assert "hunter2" not in line
    assert not (sandbox.state / "hub").exists()
