"""Reading files and making requests is never enough to act as the person."""

import json
import os
import re
import shutil
import socket
import sys

import pytest

from support.asks import ask, dispatch, read_ask
from support.hub import Client, Hub
from support.person import at_terminal
from support.sandbox import ROOT

YES = {"text": "yes", "expected_edited_at": None}


def words_on_disk(sandbox):
    stored = (path for path in sandbox.home.rglob("*") if path.is_file())
    text = b" ".join(path.read_bytes() for path in stored if "jetstream" not in path.parts)
    return {word.decode() for word in re.findall(rb"[\w-]{12,}", text)}


def test_nothing_on_disk_answers_an_ask_signs_in_or_writes_to_the_bus(sandbox):
    hub = Hub(sandbox)
    route = f"/asks/{ask(hub, 'May I?')}/answer"
    assert hub.person.get("/api/v1/whoami").json()["kind"] == "user"
    assert at_terminal(sandbox, "open", env={"BROWSER": "true"}).returncode == 0
    words = words_on_disk(sandbox)
    assert {hub.token, hub.nats_seed} <= words
    for word in words:
        bearer = {"Authorization": f"Bearer {word}"}
        for prefix in ("/api/v1", "/page/api"):
            assert hub.http.post(prefix + route, json=YES, headers=bearer).status_code in (401, 403)
        assert hub.post("/page/key", {"code": word[:200]}).status_code == 401
    assert {word for word in words if re.fullmatch("SU[A-Z2-7]{56}", word)} == {hub.nats_seed}


def test_the_token_that_an_earlier_release_left_opens_nothing(sandbox):
    (sandbox.folder(sandbox.state / "hub") / "person-token").write_text("p" * 64)
    assert Client(sandbox, Hub(sandbox).url, "p" * 64).get("/v1/sessions").status_code == 401


@pytest.mark.parametrize("agent", ["claude", "codex", "a marked shell"])
def test_a_terminal_and_clean_variables_do_not_make_an_agents_command_the_persons(hub, agent):
    sandbox = hub.sandbox
    question = ask(hub, "May I?")
    receiver = hub.receiver()
    under = ["env", "CLAUDECODE=1", "sh"]
    if agent.isalpha():
        under = [shutil.copy("/bin/sh", sandbox.folder("agents") / agent)]
    under += ["-c", 'env -u CLAUDECODE "$@"; exit', "sh"]
    for words in (["answer", question, "yes"], ["hub", "person-token"]):
        done = at_terminal(sandbox, *words, under=under)
        assert (done.returncode, done.stdout) == (1, "")
        assert "runs under an agent" in done.stderr
    assert read_ask(hub, question)["state"] == "open"
    at_terminal(sandbox, "send", receiver.id, "approved", under=under)
    assert receiver.wait_for("approved").envelope["source"] == "agent"


def test_the_socket_tells_nothing_to_a_caller_with_no_terminal(hub):
    with open(os.devnull) as no_terminal:
        for attached in ([], [no_terminal.fileno()]):
            with socket.socket(socket.AF_UNIX) as caller:
                caller.connect(str(hub.sandbox.state / "hub" / "person.sock"))
                socket.send_fds(caller, [b"command-token"], attached)
                assert json.loads(caller.recv(1000)) == {"refused": "this command has no terminal"}


SERVER = """
import os, socket, sys
from envoy_channel.net import servers
from envoy_channel.person import typed
listening = socket.create_server(sys.argv[1], family=socket.AF_UNIX)
print(flush=True)
print(typed.send_token(os.environ, servers.for_mail(os.environ), listening.accept()[0]))
"""
AGENT = """
import fcntl, os, socket, subprocess, sys, termios
python, server, address, how = sys.argv[1:5]
os.setsid()
fcntl.ioctl(os.open(os.ttyname(os.openpty()[1]), os.O_RDWR), termios.TIOCSCTTY, 0)
env = {**os.environ, **({"CLAUDE_CODE_CHILD_SESSION": "1"} if how == "in a shell" else {})}
child = subprocess.Popen([python, "-c", server, address], env=env, stdout=subprocess.PIPE)
child.stdout.readline()
if how == "by another process" and os.fork():
    os.wait()
    os._exit(0)
(connection := socket.socket(socket.AF_UNIX)).connect(address)
print(child.stdout.read().decode(), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize("how", ["typed", "in a shell", "by another process"])
def test_what_is_typed_at_an_agents_prompt_can_be_sent_as_the_person_and_no_more(hub, how):
    sandbox = hub.sandbox
    named_claude = ["bash", "-c", 'exec -a claude "$@"', "bash", sys.executable]
    address = sandbox.tmp / how.replace(" ", "-")
    agent = [*named_claude, "-c", AGENT, sys.executable, SERVER, address, how]
    done = at_terminal(sandbox, under=agent, env={"PYTHONPATH": ROOT / "src"})
    if how != "typed":
        assert (done.stdout.strip(), "NotThePerson" in done.stderr) == ("", True)
        return
    assert done.stdout.strip(), done.stderr
    typist = Client(sandbox, hub.url, done.stdout.strip())
    assert typist.send(hub.receiver().id, "go on", source="human")["source"] == "human"
    assert typist.post(f"/api/v1/asks/{ask(hub, 'May I?')}/answer", YES).status_code == 401


def test_a_scripts_token_outlasts_a_restart_and_ends_when_revoked(sandbox):
    hub = Hub(sandbox)
    script = Client(sandbox, hub.url, at_terminal(sandbox, "hub", "person-token").stdout.strip())
    hub.stop()
    hub.start()
    assert script.post(f"/api/v1/asks/{ask(hub, 'May I?')}/answer", YES).status_code == 200
    assert at_terminal(sandbox, "hub", "person-token", "--revoke").stdout == "Revoked 1 token.\n"
    assert script.get("/v1/sessions").status_code == 401


def test_a_checkouts_server_is_used_only_while_the_person_accepts_it(hub, sandbox):
    def name_server(url):
        settings = {"dispatch": {"serverUrl": url, "token": hub.token}}
        (sandbox.folder("project/.envoy") / "envoy.json").write_text(json.dumps(settings))

    def refused():
        argv = sandbox.command("dispatch", "ask", "--issue", "INBOX-1", "--question", "Secret?")
        env = {"DISPATCH_HOST": "claude", "CLAUDE_CODE_SESSION_ID": "asker"}
        done = sandbox.run(argv, env=env)
        return done.returncode != 0 and "claude-envoy accept" in done.stdout + done.stderr

    name_server(hub.url)
    assert refused()
    assert sandbox.run(sandbox.command("cli", "accept"), input="y\n").returncode == 1
    assert hub.url in at_terminal(sandbox, "accept", typed="n\n").stderr
    assert refused()
    assert "Secret?" not in hub.get("/api/v1/inbox").text

    assert at_terminal(sandbox, "accept", typed="y\n").returncode == 0
    dispatch(sandbox, "asker", "ask", "--issue", "INBOX-1", "--question", "Accepted?")
    assert "Accepted?" in hub.get("/api/v1/inbox").text
    name_server(hub.url.replace("127.0.0.1", "localhost"))
    assert refused()
    name_server(hub.url)
    sandbox.run(sandbox.command("cli", "accept", "--undo"))
    assert refused()
