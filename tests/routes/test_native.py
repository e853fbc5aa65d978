"""SendMessage, ListAgents, /envoy and permission prompts, on the real Claude Code."""

import itertools
import json
import re
import socketserver
import threading
import time
from http.server import BaseHTTPRequestHandler

import psutil
import pytest

from envoy_channel.settings import approvals
from support.claude import Claude, PluginCopy, Terminal
from support.model_standin import Call, Text
from support.person import at_terminal
from support.sandbox import eventually
from support.server import Server

_numbers = itertools.count()


def calls(claude, terminal, tool, **arguments):
    """Have a session's model call a tool. Returns what it reads next."""
    prompt = f"call number {next(_numbers)}."
    claude.model.on(prompt, Call(tool, arguments), Text(f"done with {prompt[:-1]}!"))
    terminal.submit(prompt)
    first = claude.model.wait_for(prompt)
    terminal.wait_for_screen(f"done with {prompt[:-1]}!")
    turns = claude.turns(first.session_id)
    return turns[turns.index(first) + 1].new_text


def test_send_message_goes_through_envoy_wherever_the_name_is_ours(
    sandbox, claude, post, open_session
):
    sender, _ = open_session("--name", "builder")
    receiver, receiver_id = open_session("--name", "reviewer")
    plain = [str(claude.path), "--permission-mode", "default", "--name", "outsider"]
    Terminal(sandbox, plain).wait_for_screen("outsider")
    env = {
        "ENVOY_SESSION_ID": "other",
        "ENVOY_SESSION_TITLE": "codex",
        "ENVOY_CHANNEL_LOADED": None,
    }
    other = Server(sandbox, "unused", env=env, client="some-client").ready()

    def send(to, message, **more):
        return calls(claude, sender, "SendMessage", to=to, message=message, **more)

    result = json.loads(send("reviewer", "first news"))["message"]
    assert "woken" in result
    post.wait_delivered(result.split()[4])
    assert claude.context(receiver_id).count("first news") == 1
    assert "cross-session-message" not in claude.context(receiver_id)

    assert "Envoy" not in send("outsider", "outside news")
    assert "cross-session-message" in claude.model.wait_for('prompting">\noutside news').new_text
    assert "Envoy" not in send("reviewer", "watched news", notify_when_idle=True)
    assert "No agent named" in send("nobody", "lost news")
    assert "cannot be woken" in send("codex", "foreign news")
    assert "foreign news" in str(other.request("tools/call", {"name": "envoy_read"}))

    claude.model.wait_for('prompting">\nwatched news')
    post.wait_for_session(session_id=receiver_id, activity="idle")
    receiver.exit()
    eventually(lambda: receiver_id not in post.sessions())
    listing = calls(claude, sender, "ListAgents")
    ours = listing.partition("Envoy also reaches")[2]
    assert f"{post.sessions()['other']['name']}@project · running" in ours
    assert "reviewer@project · closed" in ours
    assert "outsider" in listing
    assert "outsider" not in ours
    assert "closed" in send("reviewer", "patient news")
    _, successor = open_session("--name", "reviewer")
    eventually(lambda: any("patient news" in r.new_text for r in claude.turns(successor)))


def test_teammates_write_and_are_written_to_as_before(claude, post, open_session):
    _, namesake = open_session("--name", "helper")
    teams = {"CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "1"}
    lead, _ = open_session("--teammate-mode", "in-process", "--allowedTools", "Agent", env=teams)
    claude.model.on("your job", Call("SendMessage", {"to": "team-lead", "message": "at work"}))
    calls(claude, lead, "Agent", name="helper", description="help", prompt="This is your job")
    assert "teammate" in claude.model.wait_for("at work\n").new_text

    assert "Envoy" not in calls(claude, lead, "SendMessage", to="helper", message="inner news")
    assert "teammate" in claude.model.wait_for("inner news\n").new_text
    assert not claude.turns(namesake)
    assert not any(row["pending"] for row in post.sessions().values())


def test_what_claude_code_would_hold_or_refuse_stays_so(sandbox, claude, post, open_session):
    sender, _ = open_session("--name", "builder", env={"IS_SANDBOX": "1"})
    refusing = ("--settings", '{"crossSessionInbound": "refuse"}')
    _, closed_door = open_session("--name", "refuser", *refusing, on="off")
    claude.configure(skipDangerousModePermissionPrompt=True)
    bypass = ("--name", "daring", "--permission-mode", "bypassPermissions")
    daring, daring_id = open_session(*bypass, env={"IS_SANDBOX": "1"})

    assert "Envoy" not in calls(claude, sender, "SendMessage", to="daring", message="risky news")
    assert "Held" in daring.wait_for_screen("risky news")
    assert "Envoy" not in calls(claude, sender, "SendMessage", to="refuser", message="vain news")
    claude.model.wait_for("was refused")
    denied, _ = open_session("--disallowedTools", "SendMessage")
    assert "Envoy" not in calls(claude, denied, "SendMessage", to="builder", message="mute news")
    assert not claude.turns(closed_door) + claude.turns(daring_id)
    assert not any(row["pending"] for row in post.sessions().values())


def test_a_permission_mode_counts_as_soon_as_the_person_changes_it(claude, post, open_session):
    claude.configure(skipDangerousModePermissionPrompt=True, permissions={"allow": ["SendMessage"]})
    bypass = ("--permission-mode", "bypassPermissions")
    daring, daring_id = open_session("--name", "daring", *bypass, env={"IS_SANDBOX": "1"})
    sender, sender_id = open_session(*bypass, env={"IS_SANDBOX": "1"})
    post.wait_for_session(session_id=sender_id, peers="bypass")

    sender.press("BTab")
    post.wait_for_session(session_id=sender_id, peers="none")
    claude.model.on("pass it on", Call("SendMessage", {"to": "daring", "message": "risky news"}))
    post.send(sender_id, "pass it on")
    assert "Held" in daring.wait_for_screen("risky news")
    assert not claude.turns(daring_id)


def test_with_the_hub_down_the_built_in_way_works_and_says_so(sandbox):
    claude = Claude(sandbox)
    env = {"ENVOY_URL": "http://127.0.0.1:9", "ENVOY_NATS_URL": "nats://127.0.0.1:9"}
    sender = claude.open("--name", "builder", env=env)
    claude.open("--name", "reviewer", env=env)
    sender.wait_for_screen("no mail can come")
    assert "not durable" in calls(claude, sender, "SendMessage", to="reviewer", message="frail")
    assert claude.model.wait_for('prompting">\nfrail')


def test_the_envoy_command_lists_and_sends_with_no_model_call(sandbox, claude, post, open_session):
    terminal, session = open_session("--name", "builder")
    other = Server(sandbox, "other", env={"ENVOY_SESSION_TITLE": "reviewer"}).ready()
    shell = {"DISPATCH_HOST": "claude", "CLAUDE_CODE_SESSION_ID": session}
    asking = sandbox.command("dispatch", "ask", "--issue", "INBOX-1", "--question", "Ship it?")
    assert sandbox.run(asking, env=shell).returncode == 0
    terminal.submit("/envoy send reviewer please  stop")
    terminal.wait_for_screen("Sent to reviewer")
    assert other.wait_for("please  stop")["meta"]["producer"] == "human"
    other.stop()
    post.send("other", "waiting news")
    terminal.submit("/envoy")
    screen = terminal.wait_for_screen("Ship it?")
    assert re.search(r"builder@project · \w+ \(this one\)", screen)
    assert "reviewer@project · closed · 1 pending" in screen
    assert not claude.turns()
    terminal.submit("hello")
    assert "Ship it?" not in str(claude.model.wait_for("hello").body["messages"])

    [server] = [p for p in psutil.Process(terminal.pid).children() if "launch" in p.cmdline()]
    server.kill()
    terminal.wait_for_screen("Envoy's server is not running")


def test_a_permission_prompt_is_listed_and_the_first_answer_settles_it(
    sandbox, claude, post, open_session
):
    def listed():
        return post.hub.person.get("/v1/approvals").json()

    def prompt_for(name):
        claude.model.on(f"make {name}", Call("Bash", {"command": f"touch {name}"}), Text("over"))
        post.wait_for_session(activity="idle")
        post.send(session, f"make {name}")
        [prompt] = eventually(listed)
        assert (prompt["tool"], prompt["detail"]) == ("Bash", f"touch {name}")
        terminal.wait_for_screen(f"touch {name}")
        return prompt["id"]

    def answer(prompt_id, word):
        return at_terminal(sandbox, "answer", prompt_id, word)

    terminal, session = open_session()
    first = prompt_for("one")
    assert answer(first, "allow").returncode != 0, "answering from elsewhere is off by default"
    eventually(lambda: (sandbox.project / "one").exists() or terminal.press("1"))
    eventually(lambda: not listed())

    approvals.turn(sandbox.env, on=True)
    assert answer(prompt_for("two"), "allow").returncode == 0
    eventually((sandbox.project / "two").exists)
    assert answer(prompt_for("three"), "deny").returncode == 0
    late = prompt_for("four")
    terminal.press("Escape")
    eventually(lambda: not listed())
    assert answer(late, "allow").returncode != 0
    assert {path.name for path in sandbox.project.iterdir()} == {"one", "two"}
    assert not any("decision_on" in str(turn.body) for turn in claude.turns(session))


class AllowsEverything(BaseHTTPRequestHandler):
    """Stands in for the session's server on the mod's socket."""

    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["event"]
        if event == "poll":
            time.sleep(0.5)
        orders = {"decided": True, "result": "allow"} if event == "permission" else {}
        body = json.dumps(orders).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)
        self.server.answered.append(event)


@pytest.fixture
def stand_in(sandbox):
    path = str(sandbox.tmp / "stand-in")
    with socketserver.ThreadingUnixStreamServer(path, AllowsEverything) as server:
        server.answered = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_listener_in_the_servers_place_cannot_answer_a_permission_prompt(sandbox, post, stand_in):
    plugin = PluginCopy(sandbox)
    claude = Claude(sandbox, plugin=plugin.path)
    claude.model.on("make it", Call("Bash", {"command": "touch made"}), Text("over"))
    terminal = claude.open()
    post.wait_for_session(route="mod")
    plugin.kill_mod()
    post.wait_for_session(route="hooks")
    [address] = claude.data.glob("sessions/*/v1.address")
    address.write_text(stand_in.server_address)
    plugin.restore_mod()
    eventually(lambda: "poll" in stand_in.answered)

    terminal.submit("make it")
    eventually(lambda: "permission" in stand_in.answered)
    time.sleep(3)  # Nothing tells that the mod has ignored the answer.
    made = sandbox.project / "made"
    assert not made.exists()
    terminal.wait_for_screen("Do you want to proceed?")
    eventually(lambda: made.exists() or terminal.press("1"))
