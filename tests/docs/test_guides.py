"""The tutorial and the recipes, typed as they are printed, with the real Claude Code."""

import itertools
import re

import pytest

from envoy_channel.cli import allowance
from support.claude import TOOL, Claude, Terminal
from support.driving import write
from support.github_standin import REPO, GitHubStandin
from support.installed import SHIM
from support.marketplace import Marketplace
from support.model_standin import Call, Text
from support.sandbox import ROOT, eventually


class Reader:
    """A person who follows a page, one fenced block after another."""

    def __init__(self, sandbox, page):
        self._sandbox = sandbox
        self._numbers = itertools.count()
        self.blocks = re.findall(r"(?ms)^```\w+\n(.*?)\n```", (ROOT / "docs" / page).read_text())

    def next_block(self):
        return self.blocks.pop(0)

    def start(self, commands, folder=None):
        """Run `commands` in a new terminal, which stays open and shows their exit status."""
        script = self._sandbox.tmp / f"block-{next(self._numbers)}.sh"
        script.write_text(commands)
        window = 'cd "$0"; bash -e "$1"; echo "Exit status $?."; read _'
        folder = folder or self._sandbox.project
        return Terminal(self._sandbox, ["sh", "-c", window, str(folder), str(script)])

    def run(self, commands=None):
        """What the next block prints. It must succeed."""
        return finish(self.start(commands or self.next_block()))

    def wait_until_idle(self, *names):
        for name in names:
            argv = [SHIM, "wait", name, "--timeout", "60"]
            eventually(lambda argv=argv: self._sandbox.run(argv).returncode == 0, 60)


def finish(terminal):
    screen = terminal.wait_for_screen("Exit status")
    assert "Exit status 0." in screen, screen
    return screen


def answer_setup(terminal, yes_to):
    terminal.answer_questions(yes_to=yes_to)
    finish(terminal)


def send(**arguments):
    return Call(TOOL + "envoy_send", arguments)


def commit(sandbox):
    for arguments in (
        ["init", "--initial-branch", "fix"],
        ["add", "--all"],
        ["-c", "user.name=Developer", "-c", "user.email=user@example.com", "commit", "-mStart"],
    ):
        sandbox.run(["git", *arguments]).check_returncode()


@pytest.mark.timeout(240)
def test_the_tutorial(sandbox):
    model = Claude(sandbox, plugin=None).model
    sandbox.env["PATH"] = f"{sandbox.home}/.local/bin:{sandbox.env['PATH']}"
    sandbox.env["BROWSER"] = "true"
    reader = Reader(sandbox, "tutorial.md")

    install = reader.next_block()
    assert install in (ROOT / "README.md").read_text()
    answer_setup(reader.start(install, Marketplace(sandbox).folder), ("Allow these", ".local/bin"))

    builder, reviewer = reader.start(reader.next_block()), reader.start(reader.next_block())
    reader.wait_until_idle("builder", "reviewer")
    assert "Delivered." in reader.run()
    first_reviewer = model.wait_for("Read the README").session_id

    model.on("Ask reviewer what", send(to="reviewer", message="What is unclear?"), Text("Asked."))
    model.on("What is unclear?", send(to="builder", message="The ports."), Text("Answered."))
    builder.submit(reader.next_block())
    builders_id = model.wait_for("The ports.", 60).session_id

    reader.wait_until_idle("reviewer")
    reviewer.submit("/exit")
    finish(reviewer)
    assert "for the next session of that name" in reader.run()
    reader.start(reader.next_block())
    new_reviewer = model.wait_for("check the install steps", 60).session_id
    assert len({builders_id, first_reviewer, new_reviewer}) == 3

    ask = {"question": "When do we release?", "options": ["Today", "Friday"]}
    model.on("Use envoy_ask", Call(TOOL + "envoy_ask", ask), Text("Waiting for you."))
    builder.submit(reader.next_block())
    builder.wait_for_screen("Waiting for you.")
    listing = reader.run()
    assert "When do we release?" in listing
    model.on("When do we release?", Text("Friday it is."))
    reader.run(reader.next_block().replace("ID", re.search(r"\b[0-9a-f]{8}\b", listing)[0]))
    builder.wait_for_screen("Friday it is.")

    history = reader.run()
    for shown in ("What is unclear?", "The ports.", "check the install steps", "http://127.0.0.1"):
        assert shown in history
    assert reader.blocks == []


@pytest.mark.timeout(240)
def test_the_recipes(sandbox):
    claude = Claude(sandbox)
    model = claude.model
    allowance.grant(str(claude.config / "settings.json"))
    (sandbox.bin / "claude-envoy").symlink_to(SHIM)
    tests = sandbox.project / "run-tests"
    tests.write_text("#!/bin/sh\n")
    tests.chmod(0o755)
    commit(sandbox)
    tests.write_text("#!/bin/sh\necho FAILED test_leap_year; exit 1\n")
    sandbox.run(["git", "remote", "add", "origin", f"git@github.com:{REPO}.git"])
    repository = sandbox.keep(GitHubStandin(sandbox)).repo
    repository.open(7, branch="fix")
    lint = repository.start_check(7, "lint")
    builder = Terminal(sandbox, claude.argv("-n", "builder"))
    reviewer = Terminal(sandbox, claude.argv("-n", "reviewer"))
    reader = Reader(sandbox, "recipes.md")
    reader.wait_until_idle("builder", "reviewer")

    request = send(to="reviewer", message="Please review fix", expects_reply="required")
    model.on("Ask reviewer to review", request, Text("Asked."))
    model.on("Please review fix", Text("One test is missing."))
    builder.submit(reader.next_block())
    model.wait_for("One test is missing.", 60)
    model.on("+echo FAILED", Text("That always fails."))
    assert "That always fails." in reader.run()

    follow = Call(TOOL + "envoy_subscribe", {"topics": ["this branch"]})
    model.on("Follow this branch", follow, Text("Following."))
    builder.submit(reader.next_block())
    builder.wait_for_screen("Following.")
    repository.end_check(lint, "failure", b"Line too long\n")  # A poll finds it; see the end.
    reader.run()
    model.wait_for("\nFAILED test_leap_year", 60)

    model.on("Which branch is ready?", Text("fix"))
    assert "The builder says: fix" in reader.run()
    model.on("Write your findings", Text("Written.", delay=1))
    reader.run()
    assert "Written." in reviewer.screen()

    model.on("Fix the failing date test", write("dates.py"), Text("Fixed the dates."))
    model.on("Document the export command", write("export.md"), Text("Wrote the page."))
    seat = reader.start(reader.next_block())
    seat.wait_for_screen("holds the role")
    reader.run()
    eventually(lambda: sandbox.run([SHIM, "log", "--json"]).stdout.count("Outcome: pass") == 2, 60)
    report = reader.run()
    for shown in ("Fixed the dates.", "Wrote the page.", "  envoy/fix-the", "  envoy/document-the"):
        assert shown in report

    assert "Line too long" in model.wait_for("(lint failed)", 60).new_text
    assert reader.blocks == []


def test_plan_mode_asks_before_an_allowed_send(sandbox):
    claude = Claude(sandbox)
    allowance.grant(str(claude.config / "settings.json"))
    claude.model.on("Report", send(to="person", message="Done planning"), Text("Reported."))
    planner = claude.open("--permission-mode", "plan")
    planner.submit("Report")
    assert "Done planning" in planner.wait_for_screen("Do you want to proceed?")
