"""A day's work as the README describes it: the installed plugin, three real sessions and a seat."""

import contextlib
import json
import re
import subprocess

import httpx
import psutil
import pytest

from envoy_channel.cli import allowance
from support import installed, webhook_payloads
from support.claude import TOOL, Claude
from support.installed import SHIM
from support.marketplace import PLUGIN, Marketplace, manage
from support.model_standin import Call, Text
from support.person import at_terminal
from support.sandbox import eventually, free_port


class Day:
    def __init__(self, sandbox):
        installed.set_up(sandbox)
        self.sandbox, self.claude = sandbox, Claude(sandbox, plugin=None)
        manage(self.claude, "marketplace", "add", Marketplace(sandbox).folder)
        manage(self.claude, "install", PLUGIN)
        allowance.grant(str(self.claude.config / "settings.json"))  # A yes to `setup`.
        who = ["-c", "user.name=Developer", "-c", "user.email=user@example.com"]
        sandbox.run(["git", "init"]).check_returncode()
        sandbox.run(["git", *who, "commit", "--allow-empty", "-mStart"]).check_returncode()

    def type(self, *arguments):
        done = at_terminal(self.sandbox, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *arguments):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return self.sandbox.start([SHIM, *arguments], **output)

    def session(self, title, **wanted):
        """Its row, once it runs and has nothing left to do."""
        wanted = {"title": title, "activity": "idle", "pending": 0, **wanted}.items()

        def find():
            rows = json.loads(self.type("sessions", "--json"))
            return next((row for row in rows if wanted <= row.items()), None)

        return eventually(find, 60)

    def have(self, terminal, prompt, *calls):
        self.claude.model.on(prompt, *calls, Text(f"finished {prompt}"))
        terminal.submit(prompt)
        terminal.wait_for_screen(f"finished {prompt}")

    def lose_power(self):
        """Everything is stopped first, so that nothing sees the rest go and tidies up."""
        while processes := self.sandbox.processes():
            for end in (psutil.Process.suspend, psutil.Process.kill):
                for process in processes:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        end(process)

    def reader_of(self, text):
        return self.claude.model.wait_for(text, 60).session_id


@pytest.mark.timeout(300)
def test_a_days_mail_reaches_the_right_sessions_once(sandbox):
    day = Day(sandbox)
    builder, reviewer, tester = (
        day.claude.open("-n", n) for n in ("builder", "reviewer", "tester")
    )
    ids = {name: day.session(name)["session_id"] for name in ("builder", "reviewer", "tester")}

    pull_request = webhook_payloads.REPO + "pr.7.>"
    day.have(reviewer, "take the role", Call(TOOL + "envoy_role_set", {"role": "review"}))
    day.have(tester, "watch", Call(TOOL + "envoy_subscribe", {"topics": ["team.ci"]}))
    day.have(
        builder,
        "open the pull request",
        Call(TOOL + "envoy_subscribe", {"topics": [pull_request]}),
        Call(
            TOOL + "envoy_publish",
            {"topic": "notifications.role.review", "message": "Look it over"},
        ),
        Call("Bash", {"command": 'dispatch ask --question "Ship today?" --option Friday'}),
    )
    assert day.reader_of("\nLook it over\n") == ids["reviewer"]
    reviewer.wait_for_screen('mail from builder on role.review: "Look it over"')
    day.type("answer", json.loads(day.type("asks", "--json"))[0]["id"], "Friday", "--note", "noon")
    assert day.reader_of("note: noon") == ids["builder"]

    port = free_port()
    secret = re.search(
        r"secret in (.*)", day.start("webhooks", "--port", str(port)).stdout.readline()
    )
    with open(secret[1]) as file:
        review = webhook_payloads.review("Please rename it")
        signed = webhook_payloads.from_github("pull_request_review", review, secret=file.read())
    httpx.post(f"http://127.0.0.1:{port}/webhook/github", **signed).raise_for_status()
    assert day.reader_of("Please rename it") == ids["builder"]

    seat = day.start("seat", "--role", "fixer", "--from", ids["builder"])
    assert "holds the role fixer" in seat.stdout.readline()
    day.claude.model.on("mend the date test", Text("The dates are mended."))
    order = {"topic": "notifications.role.fixer", "message": "mend the date test"}
    day.have(builder, "hand it over", Call(TOOL + "envoy_publish", order))
    assert day.reader_of("The dates are mended.") == ids["builder"]

    day.session("reviewer")
    reviewer.submit("/clear")
    eventually(lambda: day.session("reviewer")["session_id"] != ids["reviewer"])
    old, ids["reviewer"] = ids["reviewer"], day.session("reviewer", roles=["review"])["session_id"]
    day.type("hub", "stop")
    day.type("send", old, "to the old id", "--wait")
    assert day.reader_of("to the old id") == ids["reviewer"]

    for name in ids:
        day.session(name)
    day.lose_power()
    assert "next session of that name" in day.type("send", "builder", "good morning")
    day.type("publish", "role.review", "one more review")
    day.type("publish", "team.ci", "the night's build")
    texts = {
        "builder": "good morning",
        "reviewer": "one more review",
        "tester": "the night's build",
    }
    for name, text in texts.items():
        day.claude.open("--resume", ids[name])
        assert day.reader_of(text) == ids[name]
        day.session(name)

    assert 'topic="team.ci"' in day.claude.model.wait_for(texts["tester"]).new_text
    shown = [request.new_text for request in day.claude.turns()]
    for text in (
        "\nLook it over\n",
        "to the old id",
        "body: Please rename it",
        *texts.values(),
    ):
        assert sum(text in new for new in shown) == 1, text
