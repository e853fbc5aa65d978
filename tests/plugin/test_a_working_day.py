"""A working day by names: two projects, worktrees, a script and a search, on real sessions."""

import json
import re

import pytest

from envoy_channel.cli import allowance
from support.claude import TOOL, Claude, Terminal
from support.model_standin import Call, Text
from support.person import at_terminal
from support.sandbox import eventually


class Day:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.claude = Claude(sandbox)
        self.model = self.claude.model
        allowance.grant(str(self.claude.config / "settings.json"))  # A yes to `setup`.
        self.api = self.repository("api")
        self.web = self.repository("web")
        self.worktree = sandbox.root / "api-fix"
        self.git(self.api, "worktree", "add", "-qb", "fix", self.worktree)
        trusted = {str(path): {"hasTrustDialogAccepted": True} for path in (self.api, self.web)}
        (self.claude.config / ".claude.json").write_text(json.dumps({"projects": trusted}))

    def git(self, folder, *arguments):
        who = ["-c", "user.name=Developer", "-c", "user.email=user@example.com"]
        self.sandbox.run(["git", *who, *arguments], cwd=folder).check_returncode()

    def repository(self, name):
        folder = self.sandbox.folder(name)
        self.git(folder, "init", "-qb", "main")
        self.git(folder, "commit", "--allow-empty", "-qmStart")
        return folder

    def script(self, *arguments):
        """A command with no terminal, in the project `api`."""
        done = self.sandbox.run(self.sandbox.command("cli", *arguments), cwd=self.api, timeout=90)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def type(self, *arguments):
        done = at_terminal(self.sandbox, *arguments, cwd=self.api)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def open(self, name, folder):
        """`claude -n NAME` in `folder`. Its `row` is what `sessions` lists."""
        there = ["sh", "-c", 'cd "$0" && exec "$@"', str(folder)]
        terminal = Terminal(self.sandbox, [*there, *self.claude.argv("-n", name)])

        def listed():
            rows = json.loads(self.script("sessions", "--json"))
            wanted = {"name": name, "dir": str(folder), "wakeable": True}.items()
            return next((row for row in rows if wanted <= row.items()), None)

        terminal.row = eventually(listed, 60)
        terminal.id = terminal.row["session_id"]
        return terminal

    def readers_of(self, text):
        """The sessions whose model was given `text`, once for each time."""
        return [turn.session_id for turn in self.claude.turns() if text in turn.new_text]


@pytest.mark.timeout(300)
def test_a_working_day(sandbox):
    day = Day(sandbox)
    builder = day.open("builder", day.api)
    first = day.open("reviewer", day.api)

    # A first send by name takes one model call.
    send = Call(TOOL + "envoy_send", {"to": "reviewer", "message": "Look at the parser"})
    day.model.on("get a review", send, Text("Asked."))
    builder.submit("get a review")
    assert day.model.wait_for("Look at the parser", 60).session_id == first.id
    assert send.tool in [tool["name"] for tool in day.claude.turns(builder.id)[0].body["tools"]]

    # The reviewer is closed. Its mail is not for the other project's.
    day.script("wait", "reviewer", "--timeout", "60")
    first.exit()
    other = day.open("reviewer", day.web)
    assert "closed" in day.type("send", "reviewer", "Then check the lexer")
    mistake = re.search(r"Sent (\S+)", day.type("send", "reviewer", "Delete the tests"))[1]
    assert "in time" in day.type("cancel", mistake)
    day.type("send", "reviewer@web", "Check the footer", "--wait")

    # A new reviewer, in a worktree, gets what waited.
    second = day.open("reviewer", day.worktree)
    assert (second.row["project"], second.row["branch"]) == ("api", "fix")
    assert day.model.wait_for("Then check the lexer", 60).session_id == second.id

    # A script's question is answered, though the model only speaks.
    day.model.on("which branch?", Text("We are on main."))
    answer = day.script("send", "builder", "which branch?", "--reply", "--timeout", "60")
    assert answer == "We are on main.\n"

    day.type("send", "--all", "Stop: the build is red", "--wait")
    day.type("hub", "stop")
    found = eventually(lambda: json.loads(day.type("log", "--grep", "lexer", "--json")))
    assert day.type("show", found[0]["event_id"]).strip() == "Then check the lexer"

    assert day.readers_of("Look at the parser") == [first.id]
    assert day.readers_of("Then check the lexer") == [second.id]
    assert day.readers_of("Check the footer") == [other.id]
    assert day.readers_of("Delete the tests") == []
    assert sorted(day.readers_of("Stop: the build is red")) == sorted([builder.id, second.id])
