"""The real Claude Code under the daemon's command line, behind the bridge's stand-in."""

import json
import shutil
import signal

import pytest

from envoy_channel.hosts.legion import notices, staging
from support.claude import Claude
from support.dispatch_standin import DispatchStandin
from support.legion_bridge import BridgeStandin
from support.legion_launch import Launch
from support.model_standin import Call, Text
from support.sandbox import ROOT, eventually

REMINDER = notices.REMINDER[:60]


class Pane(Launch):
    def __init__(self, sandbox, hub):
        self.claude = Claude(sandbox, plugin=None)
        super().__init__(sandbox, hub)
        self.model = self.claude.model
        self.dispatch = sandbox.keep(DispatchStandin())
        sandbox.env.update(self.dispatch.env)
        self.root = self._staged_plugin()
        self.stalls = []
        """The reminder's saved state at each request to the model."""
        self.on_request = lambda: None
        self._answer, self.model.answer = self.model.answer, self._watched_answer

    def _watched_answer(self, request):
        if request.body.get("tools"):
            self.stalls.append(self.stall)
            self.on_request()
        return self._answer(request)

    def _staged_plugin(self):
        root, source = self.sandbox.folder("plugin"), self.sandbox.folder("legion")
        staged = shutil.ignore_patterns("skills", "agents")
        shutil.copytree(ROOT / "legion", root / "legion", ignore=staged)
        for part in (".claude-plugin", "bin", "hooks", "skills"):
            shutil.copytree(ROOT / part, root / part)
        shutil.copy(ROOT / ".mcp.json", root)
        (root / "src").symlink_to(ROOT / "src")
        front = "---\nname: {}\ndescription: For the test.\n{}---\nText.\n"
        skill = self.sandbox.folder("legion/skills/legion-worker") / "SKILL.md"
        skill.write_text(front.format("legion-worker", ""))
        agent = self.sandbox.folder("legion/agents") / "oracle.md"
        agent.write_text(front.format("oracle", 'model: ["@oracle"]\ntools: read, glob\n'))
        staging.stage(source, root)
        return root

    def start(self, *, resume=False, **env):
        server = {
            "command": str(self.root / staging.SHIM),
            "args": [str(self.root / "dist/envoy-channel.js")],
            "env": {"CLAUDE_PLUGIN_DATA": str(self.config / "envoy-plugin-data")},
        }
        (mcp := self.config / "mcp.json").write_text(json.dumps({"mcpServers": {"legion": server}}))
        argv = self.claude.argv(
            *("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
            # Claude Code refuses the daemon's bypassPermissions to root.
            *("--replay-user-messages", "--allowedTools", "Bash mcp__legion__legion"),
            *("--strict-mcp-config", "--mcp-config", mcp),
            *("--plugin-dir", self.root, "--plugin-dir", self.root / "legion"),
            *("--resume" if resume else "--session-id", self.id),
            *("--append-system-prompt", "You are a Legion worker."),
        )
        first = None if resume else "/rename Legion tester · OPS-1"
        self.bridge = BridgeStandin(self.sandbox, argv, env=env, first=first)
        return self.bridge

    def heard(self, text):
        return [turn for turn in self.claude.turns() if text in turn.new_text]

    def results(self):
        return [event["result"] for event in list(self.bridge.events) if event["type"] == "result"]


@pytest.fixture
def pane(sandbox, hub):
    return Pane(sandbox, hub)


def test_one_whole_phase(pane, hub, sandbox):
    gate = sandbox.project / "gate"
    complete = {"op": "handoff_complete", "summary": "All pass.", "verdict": "pass"}
    work = Call("Bash", {"command": "touch started; until [ -e gate ]; do sleep 0.05; done"})
    pane.model.on("Test OPS-1.", work, Text("WAITING for a word"))
    pane.model.on("Mind the edge case", Text("Minded."))
    pane.model.on(REMINDER, Text("Still thinking."))
    write = "dispatch handoff-write --issue OPS-1 --phase test --body '{}'"
    finish = (Call("Bash", {"command": write}), Call("mcp__legion__legion", complete))

    def finish_at_the_timed_reminder():
        if pane.stall == ("open", 2):
            pane.model.on(REMINDER, *finish)

    pane.on_request = finish_at_the_timed_reminder
    pane.daemon.on_ready = lambda: pane.bridge.assign("Test OPS-1.")
    bridge = pane.start(LEGION_STALL_REMINDER_MS=100)

    eventually((sandbox.project / "started").exists, 60)
    assert pane.stall == ("open", 0)
    sent = hub.send(pane.id, "Mind the edge case: ${prompt} é 😀 \n\n")
    bridge.inbox.next_line()
    assert hub.receipt(sent["event_id"])["state"] == "stored"
    gate.touch()
    assert hub.receipt(sent["event_id"], wait=30)["state"] == "delivered"

    (completion,) = eventually(lambda: pane.daemon.bodies("/handoff/complete"), 60)
    (handoff,) = pane.dispatch.world.handoffs.values()
    assert handoff["author"]["id"] == pane.id
    assert (completion["handoffId"], completion["verdict"]) == (handoff["id"], "pass")
    eventually(lambda: len(pane.results()) == 4 and bridge.idle, 60)
    # The delivery's step was blocked once, so "Minded." ended no step.
    assert pane.results()[1:] == ["WAITING for a word", "Still thinking.", "ok"]
    # The hook's own calls left the count to climb, and the model's call zeroed it.
    assert [count for _, count in pane.stalls] == [0, 0, 0, 1, 2, 0, 0]
    assert pane.stall == ("closed", 0)

    # Silence: mail still arrives, but opens no phase and draws no reminder.
    hub.send(pane.id, "Thank you.\n" + "A long message. " * 20_000)
    pane.model.wait_for("Thank you.")
    eventually(lambda: len(pane.results()) == 5, 60)
    assert pane.stall == ("closed", 0)
    assert (len(bridge.inbox.lines), len(pane.heard(REMINDER))) == (3, 2)
    assert len(pane.heard("Mind the edge case")) == 1
    assert {turn.session_id for turn in pane.claude.turns()} == {pane.id}
    started = next(event for event in bridge.events if event.get("subtype") == "init")
    assert [server["name"] for server in started["mcp_servers"]] == ["legion"]
    assert "legion:legion-worker" in started["skills"]
    assert "legion:oracle" in started["agents"]


def test_a_failed_turn_and_a_failed_tool_call_reach_the_reminder_across_a_relaunch(pane):
    working = pane.model.RequestHandlerClass

    class Failing(working):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self._error(400, "invalid_request_error", "The model is out of order")

    pane.model.RequestHandlerClass = Failing
    pane.daemon.on_ready = lambda: pane.bridge.assign("Test OPS-1.")
    first = pane.start()
    eventually(lambda: len(pane.results()) == 2, 60)
    eventually(lambda: "out of order" in pane.stall_file.read_text())
    assert pane.stall == ("open", 0)
    first.process.terminate()
    first.process.wait(30)

    pane.model.RequestHandlerClass = working
    pane.model.on(REMINDER, Call("Bash", {"command": "exit 3"}), Text("WAITING for a fix"))
    pane.daemon.on_ready = lambda: None
    pane.start(resume=True, LEGION_STALL_RESUME_MS=0)
    assert eventually(pane.results, 60) == ["WAITING for a fix"]
    assert [*pane.stalls, pane.stall] == [("open", 1), ("open", 0), ("waiting", 0)]


def test_ending_the_pane_ends_claude_code_itself(pane):
    bridge = pane.start(ENVOY_LEGION_CONTRACT=1)
    assert bridge.process.wait(60) in (-signal.SIGTERM, 128 + signal.SIGTERM)
    assert pane.daemon.routes() == ["/claims/register"]


def test_a_delivery_attaches_no_file_and_runs_no_command(pane, hub, sandbox):
    (sandbox.project / "private.txt").write_text("only for the worker")
    pane.stall_file.write_text('{"state":"closed","count":0}')
    pane.start()
    eventually(lambda: pane.daemon.bodies("/claims/ready"), 60)
    mentions = " ".join(f"{before}@private.txt" for before in " \n\t\u00a0\u3002\ufeff(\\")
    text = f'/clear {mentions} @"private.txt" but not user@example.com or jj -r @- here'
    hub.send(pane.id, text)
    request = pane.model.wait_for("but not user@example.com or jj -r @- here")
    assert "only for the worker" not in request.new_text
    assert pane.stall == ("closed", 0)


def test_claude_code_accepts_the_staged_plugin(pane, sandbox):
    done = sandbox.run([pane.claude.path, "plugin", "validate", "--strict", pane.root / "legion"])
    assert done.returncode == 0, done.stdout + done.stderr
