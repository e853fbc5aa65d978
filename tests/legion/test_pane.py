"""The server as a process in a pane, with the test in Claude Code's place."""

import json
import signal

import pytest

from support.installed import SHIM
from support.legion_bridge import InboxStandin
from support.legion_daemon import BOOT_TOKEN, DROP, HANG, PROXY_PAGE, SECRET
from support.legion_launch import Launch
from support.sandbox import eventually
from support.server import Server, ToolFailed

# The server signals its parent to end the pane, so it gets a shell of its own as that parent.
UNDER_A_PARENT = ["/bin/sh", "-c", '"$0" server; exit', SHIM]
COMPLETE = {"op": "handoff_complete", "summary": "Done."}


class Pane(Launch):
    def __init__(self, sandbox, hub):
        super().__init__(sandbox, hub, role="implementer", phase="implementing")
        self.inbox = sandbox.keep(InboxStandin(sandbox))
        sandbox.env["LEGION_CLAUDE_INBOX"] = self.inbox.path
        self.transcript = sandbox.folder("claude-config/projects/-app") / f"{self.id}.jsonl"
        self.transcript.touch()

    def start(self, **env):
        self.server = Server(self.sandbox, self.id, env=env, argv=UNDER_A_PARENT)
        return self.server

    def boot(self, **env):
        self.start(**env)
        self.logged("[legion] ready as the implementer of OPS-1")
        return self.server

    def logged(self, text):
        eventually(lambda: text in self.server.log.read_text(), 40)
        return self.server.log.read_text()

    def hook(self, event, **texts):
        return self.server.call("legion_phase_hook", event=event, **texts)

    def take(self, line):
        self.hook("UserPromptSubmit", prompt=line.content)
        line.take()

    def ended(self):
        """Why the server ended the pane."""
        assert self.server.process.wait(40) == -signal.SIGTERM
        log = self.logged("ending the pane")
        assert SECRET not in log
        assert BOOT_TOKEN not in log
        return log

    def tools(self):
        return [tool["name"] for tool in self.server.request("tools/list")["result"]["tools"]]


@pytest.fixture
def pane(sandbox, hub):
    return Pane(sandbox, hub)


def test_boot_waits_for_the_transcript_then_claims_and_reports_ready(pane, hub, sandbox):
    pane.transcript.unlink()
    pane.transcript.mkdir()
    server = pane.start(ENVOY_HEARTBEAT_MS=100).ready()
    assert pane.tools()[-2:] == ["legion", "legion_phase_hook"]
    with pytest.raises(ToolFailed, match="no Legion claim"):
        server.call("legion", op="read_record")
    assert pane.hook("UserPromptSubmit", prompt="/rename Legion") == {}
    assert (pane.daemon.requests, pane.stall_file.exists()) == ([], False)

    at_ready = []
    pane.daemon.on_ready = lambda: at_ready.append(
        (
            hub.get(f"/v1/roles/{pane.role}").json()["holder"],
            server.call("legion", op="read_record"),
        )
    )
    pane.transcript.rmdir()
    pane.transcript.touch()
    pane.logged("ready as the implementer")
    assert at_ready == [(pane.id, {"record": pane.daemon.record})]
    assert pane.daemon.bodies("/claims/register") == [
        {
            "bootToken": BOOT_TOKEN,
            "sessionId": pane.id,
            "ompSessionFile": str(pane.transcript),
            "agentId": pane.id,
            "pluginContract": 50,
        }
    ]
    row = hub.sessions()[pane.id]
    assert (row["capabilities"], row["title"]) == (["aside", "steer"], "Legion implementer · OPS-1")

    pane.daemon.fail("/claims/ready", (409, {"error": "Not now."}))
    lapse = {"session_id": pane.id, "topics": [f"notifications.role.{pane.role}"]}
    hub.post("/v1/interests/unsubscribe", lapse)
    pane.logged("regained the role, but could not report ready")
    hub.post("/v1/interests/unsubscribe", lapse)
    eventually(lambda: len(at_ready) == 2)
    assert server.stop() == 0
    files = [path for path in sandbox.root.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def test_in_a_pod_the_transcript_counts_once_the_launcher_has_saved_it(pane, sandbox):
    saved = sandbox.folder("claude-config/projects/-other") / pane.transcript.name
    saved.touch()
    server = pane.start(LEGION_CLAUDE_SESSION_ID=pane.id).ready()
    with pytest.raises(ToolFailed, match="no Legion claim"):
        server.call("legion", op="read_record")
    saved.with_suffix(".jsonl.legion-saved").touch()
    (registration,) = eventually(lambda: pane.daemon.bodies("/claims/register"))
    assert registration["ompSessionFile"] == str(saved)


def test_a_refused_registration_ends_the_pane_and_names_the_contract_setting(pane):
    pane.start(ENVOY_LEGION_CONTRACT=46)
    log = pane.ended()
    assert "409: this daemon speaks 50" in log
    assert "ENVOY_LEGION_CONTRACT" in log


def test_a_role_held_by_a_live_session_ends_the_pane_and_names_the_holder(pane):
    holder = pane.give_role(pane.role)
    pane.start()
    assert holder.id in pane.ended()
    assert pane.daemon.routes() == ["/claims/register"]


def test_a_refused_ready_ends_the_pane(pane):
    pane.daemon.fail("/claims/ready", (403, {"error": f"{SECRET} is stale"}))
    pane.start()
    assert "[secret] is stale" in pane.ended()


@pytest.mark.parametrize("off", ["envoy", "inbound"])
def test_a_pane_that_can_get_no_mail_ends_without_a_claim(pane, off):
    if off == "envoy":
        (pane.config / "envoy.json").write_text('{"envoy":{"enabled":false}}')
    pane.start(ENVOY_NATS_URL=None, **({"ENVOY_URL": None} if off == "envoy" else {}))
    pane.ended()
    assert pane.daemon.requests == []


@pytest.mark.parametrize("fault", [DROP, (200, {"secret": SECRET})], ids=["away", "malformed"])
def test_any_other_failure_to_register_is_left_to_the_daemon(pane, fault):
    pane.daemon.fail("/claims/register", fault)
    server = pane.start()
    assert SECRET not in pane.logged("could not register")
    with pytest.raises(ToolFailed, match=r"no Legion claim: .*/claims/register"):
        server.call("legion", op="read_record")
    assert (server.stop(), pane.daemon.routes()) == (0, ["/claims/register"])


def test_a_bad_launch_is_named_by_the_log_and_the_tool(pane):
    server = pane.start(LEGION_DAEMON_URL=None)
    pane.logged("LEGION_DAEMON_URL is not set")
    with pytest.raises(ToolFailed, match="LEGION_DAEMON_URL is not set"):
        server.call("legion", op="read_record")
    assert pane.hook("Stop") == {}
    assert server.stop() == 0


def test_a_message_is_delivered_only_when_the_bridge_answers_for_it(pane, hub):
    server = pane.boot()
    sent = hub.send(pane.id, "Is it pushed?")
    line = pane.inbox.next_line()
    assert (line.id, "Is it pushed?" in line.content) == (sent["event_id"], True)
    later = hub.send(pane.id, "Second.")
    pane.inbox.hang_up()
    again = pane.inbox.next_line()
    assert (again.id, again.content) == (line.id, line.content)
    assert hub.receipt(line.id)["state"] == "stored"
    pane.take(again)
    assert hub.receipt(line.id, wait=20)["state"] == "delivered"
    assert not pane.stall_file.exists(), "a delivery is no assignment"

    assert pane.inbox.next_line().id == later["event_id"]
    server.stop()
    assert server.shown == []
    pane.boot()
    pane.take(pane.inbox.next_line())
    assert hub.receipt(later["event_id"], wait=20)["state"] == "delivered"
    assert [line.id for line in pane.inbox.lines[2:]] == [later["event_id"]] * 2


def test_a_message_refused_three_times_gives_way_to_a_notice(pane, hub):
    pane.start(LEGION_BOOT_TOKEN_FILE=None, LEGION_BOOT_TOKEN=None).ready()
    assert "legion" not in pane.tools()
    sent = hub.send(pane.id, "Summary\nThe body")
    hub.send(pane.id, "The next one")
    for _ in range(3):
        line = pane.inbox.next_line()
        assert "The body" in line.content
        line.refuse()
    notice = pane.inbox.next_line()
    assert "not shown" in notice.content
    assert hub.receipt(sent["event_id"])["state"] == "stored"
    notice.take()
    assert "The next one" in pane.inbox.next_line().content
    assert hub.receipt(sent["event_id"], wait=20)["state"] == "delivered"


def test_a_worker_with_no_inbox_gets_its_mail_on_the_channel(pane, hub):
    server = pane.boot(LEGION_CLAUDE_INBOX=None)
    hub.send(pane.id, "By the channel")
    server.wait_for("By the channel")
    assert server.call("legion", op="read_record") == {"record": pane.daemon.record}


def test_a_server_restarted_in_mid_phase_keeps_its_count_and_tells_the_architect(pane, sandbox):
    architect = pane.give_role(f"legion-{pane.project}-ops-100-architect")
    sandbox.env.update(LEGION_STALL_REMINDER_MS="0", LEGION_STALL_RESUME_MS="0")
    heard = architect.connection.subscribe(f"notifications.agent.{architect.id}")
    pane.boot()
    pane.hook("UserPromptSubmit", prompt="Implement OPS-1.")
    assert pane.hook("Stop", lastAssistantMessage="Hm.")["decision"] == "block"
    assert pane.hook("Stop", lastAssistantMessage="All done, I think.") == {}
    pane.take(pane.inbox.next_line())
    assert pane.stall == ("open", 2)

    (server,) = (p for p in sandbox.processes() if p.ppid() == pane.server.process.pid)
    server.kill()
    pane.boot()
    pane.take(pane.inbox.next_line())
    assert pane.stall == ("open", 3)
    (report,) = eventually(lambda: [json.loads(message.data) for message in heard])
    assert report["source_session"] == pane.id
    assert json.loads(report["payload"]) == {
        "issue": "OPS-1",
        "role": "implementer",
        "phase": "implementing",
        "reminders": 3,
        "lastMessage": "All done, I think.",
    }


def test_cancelling_the_call_ends_the_wait_for_the_daemon(pane):
    server = pane.boot()
    pane.daemon.record["phase"] = "done"
    pane.daemon.fail("/grants", PROXY_PAGE, PROXY_PAGE)
    params = {"name": "legion", "arguments": COMPLETE}
    server.write({"id": "first", "method": "tools/call", "params": params})
    pane.logged("trying handoff_complete again")
    server.write({"method": "notifications/cancelled", "params": {"requestId": "first"}})
    # This call waits out more pauses than the first would have needed to complete.
    pane.daemon.fail("/handoff/complete", PROXY_PAGE, PROXY_PAGE)
    assert server.call("legion", **COMPLETE | {"summary": "Second."}) == {}
    assert {body["summary"] for body in pane.daemon.bodies("/handoff/complete")} == {"Second."}


def test_a_rebuilt_workspace_is_announced_and_a_silent_daemon_holds_back_no_reminder(pane):
    pane.boot(LEGION_WORKSPACE_RECREATED="true", LEGION_WORKSPACE_RESTORED="true")
    notice = pane.inbox.next_line()
    assert ("legion/OPS-1" in notice.content, "put back" in notice.content) == (True, True)
    pane.take(notice)
    assert pane.stall == ("closed", 0)
    pane.daemon.fail("/state", HANG)
    pane.hook("UserPromptSubmit", prompt="Implement OPS-1.")
    assert pane.hook("Stop")["decision"] == "block"


def test_an_ordinary_session_has_none_of_this(sandbox):
    argv = sandbox.command("launch")
    argv.insert(1, "-v")
    server = Server(sandbox, "plain", env={"ENVOY_URL": "not a URL"}, argv=argv)
    with pytest.raises(ToolFailed, match="Unsupported"):
        server.call("legion", op="read_record")
    assert "legion" not in {
        tool["name"] for tool in server.request("tools/list")["result"]["tools"]
    }
    imports = server.log.read_text()
    assert "import 'envoy_channel.session'" in imports
    assert "envoy_channel.hosts.legion" not in imports
