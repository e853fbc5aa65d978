"""From nothing to a team, with the commands alone."""

import base64
import json
import re
import shutil
import subprocess
import time

import trustme

from support.asks import ask, dispatch
from support.claude import Claude
from support.hub import Client, Hub
from support.network import Network
from support.person import at_terminal
from support.sandbox import ROOT, Sandbox, eventually, free_port, program
from support.server import Server
from support.sessions import Hosted
from support.team import Member, cli, code_of, invite, quick_invite, start_team


def session(machine, name, **env):
    return Server(machine, f"{name}-id", env={"ENVOY_SESSION_TITLE": name, **env}).ready()


def test_two_members_on_their_own_networks_exchange_a_message_and_its_reply_by_name(sandbox):
    network = Network(sandbox)
    server, anns, bobs = (network.machine() for _ in range(3))
    start_team(server, f"https://{server.address}:9020")
    assert "round trip" in cli(anns, "join", invite(server, "Ann")).stdout
    cli(bobs, "join", input=f"\ufeff'{invite(server, 'bob')}'\r\n")
    builder = session(anns, "builder")
    reviewer = session(bobs, "reviewer")

    assert "\tbob:reviewer\t" in cli(anns, "sessions").stdout
    assert "write bob:person" in cli(anns, "send", "Bob", "hello", status=1).stderr
    cli(anns, "wait", "ann:builder", "--timeout", "10")
    sent = builder.call("envoy_send", to="bob:reviewer", message="Is it ready?")
    assert "member: ann" in reviewer.wait_for("Is it ready?")["content"]
    reviewer.call("envoy_send", to="ann:builder", message="LGTM", in_reply_to=sent["event_id"])
    assert "member: bob" in builder.wait_for("LGTM")["content"]

    listening = server.run([program("ss"), "-Hltn"]).stdout
    assert re.findall(r"(?<!127\.0\.0\.1):(\d+) ", listening) == ["9020"]
    assert re.findall(r"(?m)^(ann|bob)\t", cli(server, "team", "members").stdout) == ["ann", "bob"]
    cli(server, "team", "revoke", "bob")
    eventually(lambda: "was revoked" in (reviewer.call("envoy_status").get("problem") or ""), 10)
    assert "was revoked" in cli(bobs, "sessions", status=1).stderr


def test_the_person_key_is_on_no_disk_and_is_typed_again_after_a_restart(team, sandbox):
    joined = at_terminal(sandbox, "join", quick_invite(team.sandbox, "cai"))
    assert joined.returncode == 0, joined.stderr
    (key,) = re.findall(r"envoy-person-\w+", joined.screen)
    token = json.loads((sandbox.home / ".config/legion/envoy.json").read_text())["envoy"]["token"]
    assert key not in joined.stdout + joined.stderr
    for root, secrets in ((sandbox.home, [key]), (team.sandbox.home, [key, token])):
        stored = b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())
        assert [secret for secret in secrets if secret.encode() in stored] == []

    asker = session(sandbox, "asker")

    def answer(text, **options):
        dispatch(sandbox, asker.id, "ask", "--question", f"{text}?")
        (*_, ask) = json.loads(cli(sandbox, "asks", "--json").stdout)
        return at_terminal(sandbox, "answer", ask["id"], text, "--json", **options)

    assert json.loads(answer("first").stdout)["answer"]["user"] == "cai"
    asker.wait_for("first")
    agent = [shutil.copy("/bin/sh", sandbox.tmp / "claude"), "-c", '"$@"; exit', "sh"]
    assert "only a person" in answer("by the agent", under=agent).stderr

    (holder,) = (each for each in sandbox.processes() if "person-key" in each.cmdline())
    holder.kill()
    holder.wait()
    assert "team sign-in" in answer("locked").stderr
    assert at_terminal(sandbox, "team", "sign-in", password=token).returncode == 1
    assert "as cai" in at_terminal(sandbox, "team", "sign-in", password=key).stdout
    assert answer("again").returncode == 0


def test_what_a_member_types_in_claude_code_is_sent_as_them_once_they_have_signed_in(team, sandbox):
    reviewer = team.enrol("bob").receiver(name="reviewer")
    claude = Claude(sandbox)
    assert at_terminal(sandbox, "join", quick_invite(team.sandbox, "fay")).returncode == 0
    terminal = claude.open("--name", "builder")
    eventually(lambda: any(row.get("route") == "mod" for row in reviewer.hub.sessions().values()))
    terminal.submit("/envoy send bob:reviewer please stop")
    terminal.wait_for_screen("Sent to bob:reviewer")
    envelope = reviewer.wait_for("please stop").envelope
    assert (envelope["source"], envelope["from_address"]) == ("human", "fay:person")

    (sandbox.state / "person-key.sock").unlink()  # As after a restart.
    terminal.submit("/envoy send bob:reviewer too late")
    terminal.wait_for_screen("team sign-in")
    assert reviewer.settled() == ["please stop"]


def test_joining_takes_closed_sessions_mail_along_as_its_senders_wrote_it(team, sandbox):
    local = Hub(sandbox)
    builder, reviewer = session(sandbox, "builder"), session(sandbox, "reviewer")
    reviewer.stop()
    text = "Please review\nthe second line"
    builder.call("envoy_send", to="reviewer", message=text, urgency="high")
    local.person.send("reviewer", "from the person", source="human")
    slow = Hosted(sandbox, "slow-id", {}, paced=True, deliver=False).ready()
    local.send("slow-id", "in its spool")
    slow.do(slow.mailbox.set_aside, eventually(lambda: slow.do(slow.mailbox.take, 9000)))
    assert (sandbox.state / "spool" / "slow-id.sqlite").exists()
    slow.stop()
    local.send("person", "for the person")
    ask(local, "Still open?")

    joined = at_terminal(sandbox, "join", quick_invite(team.sandbox, "gil"), typed="\n")
    assert "Moved 3 pending messages" in joined.stdout, joined.stdout + joined.stderr
    assert "keeps 1 message and 1 open ask" in joined.stdout
    builder.call("envoy_send", to="reviewer", message="sent before a restart")
    builder.stop()
    assert "Moved 1 pending message" in cli(sandbox, "team", "move-mail").stdout

    successor = Server(sandbox, "new-id", env={"ENVOY_SESSION_TITLE": "reviewer"})
    successor.wait_for("sent before a restart")
    card = successor.wait_for("the second line")["meta"]
    assert (card["producer"], card["urgency"]) == ("agent", "high")
    assert successor.wait_for("from the person")["meta"]["producer"] == "human"
    successor.call("envoy_send", message="LGTM", in_reply_to=card["event_id"])
    session(sandbox, "builder").wait_for("LGTM")
    slow = Server(sandbox, "slow-id")
    cli(sandbox, "send", "slow-id", "the last")
    slow.wait_for("the last")
    assert len(slow.cards("in its spool")) == 1
    assert slow.call("envoy_status")["pending"] == 0


def test_joining_keeps_earlier_settings_and_can_be_undone(team, sandbox):
    local = Hub(sandbox)
    local.register("away-id", title="away")
    local.delete("/v1/sessions/away-id")
    local.send("away-id", "there and back")
    local.person.send("away-id", "no script may speak for the person", source="human")
    dotfile = sandbox.folder("dotfiles") / "envoy.json"
    dotfile.write_text('{"$schema": "mine"}')
    settings = sandbox.folder("home/.config/legion") / "envoy.json"
    settings.symlink_to(dotfile)

    said = cli(sandbox, "join", quick_invite(team.sandbox, "dee"), "--machine", "CI job").stdout
    assert "machine ci-job" in said
    assert ("Moved 1" in said, "keeps 1 message" in said) == (True, True)
    assert dotfile.read_text() == '{"$schema": "mine"}'
    member = Member(sandbox, team.url, json.loads(settings.read_text())["envoy"]["token"])
    member.register("elsewhere")
    member.delete("/v1/sessions/elsewhere")
    member.send("elsewhere", "for another machine")
    assert "may speak" in cli(sandbox, "log", "--pending", env={"ENVOY_LOCAL_HUB": "1"}).stdout

    left = cli(sandbox, "join", "--undo")
    assert ("Moved 1 pending message back" in left.stdout, left.stderr) == (True, "")
    assert settings.readlink() == dotfile
    assert member.get("/v1/sessions").status_code == 401
    texts = local.receiver("away-id").settled()
    assert texts == ["no script may speak for the person", "there and back"]


def test_joining_again_revokes_the_old_token_and_leaving_keeps_later_settings(team, sandbox):
    settings = sandbox.folder("home/.config/legion") / "envoy.json"
    earlier = {"dispatch": {"enabled": False}}
    settings.write_text(json.dumps(earlier))
    cli(sandbox, "join", quick_invite(team.sandbox, "dora"))
    running = session(sandbox, "running")
    old = Member(sandbox, team.url, json.loads(settings.read_text())["envoy"]["token"])
    cli(sandbox, "join", quick_invite(team.sandbox, "dora"))
    assert old.get("/v1/sessions").status_code == 401
    team.enrol("sender").send("dora:running", "under the new token")
    running.wait_for("under the new token")
    added = {"slack": {"botToken": "xoxb-made-up"}}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | added))
    cli(sandbox, "join", "--undo")
    assert json.loads(settings.read_text()) == earlier | added


def test_an_invitation_works_once_in_time_and_only_with_its_own_hub(team, sandbox):
    def refusal(text, **options):
        return cli(sandbox, "join", text, status=1, **options).stderr

    expiring = invite(team.sandbox, "eve", "--expires", "1s")
    expired_at = time.monotonic() + 1
    good = invite(team.sandbox, "eve", "--agents-only")
    assert "something else" in cli(team.sandbox, "team", "invite", "person", status=1).stderr
    assert "cut short" in refusal(good[:-9])
    assert "ENVOY_URL" in refusal(good, env={"ENVOY_URL": team.url})
    url, code, pin = json.loads(base64.urlsafe_b64decode(good.split("-", 3)[3] + "=="))
    # As if another server had taken the hub's address.
    moved = base64.urlsafe_b64encode(json.dumps([url, code, pin[::-1]]).encode()).decode()
    assert "not the one that made the invitation" in refusal(f"envoy-invitation-1-{moved}")
    time.sleep(max(expired_at - time.monotonic(), 0))
    assert "used, expired" in refusal(expiring)
    assert not (sandbox.home / ".config/legion/envoy.json").exists()

    job = Member.enrol(sandbox, url, "eve", code=code_of(good))
    assert job.get("/v1/sessions").status_code == 200
    as_person = {"target_session": "person", "message": "m", "source": "human"}
    for secret in (job.key, job.send_token):
        assert Client(sandbox, url, secret).post("/v1/messages/send", as_person).status_code == 401
    assert "used, expired" in refusal(good)


NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder};
    fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {pem}; ssl_certificate_key {pem};
        {location}
    }}
}}
"""


def test_a_team_works_behind_nginx_as_the_manual_sets_it_up(sandbox):
    authority = trustme.CA()
    pem = sandbox.tmp / "server.pem"
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    outside, inside = free_port(), free_port()
    location = re.search(r"(?s)location / \{.*?\}", (ROOT / "docs" / "team.md").read_text())[0]
    config = sandbox.tmp / "nginx.conf"
    location = location.replace(":9020", f":{inside}")
    config.write_text(NGINX.format(folder=sandbox.tmp, port=outside, pem=pem, location=location))
    sandbox.start([program("nginx"), "-e", "stderr", "-c", str(config)])
    url = f"https://localhost:{outside}"
    start_team(sandbox, url, "--no-tls", "--listen", f"127.0.0.1:{inside}")

    laptop = sandbox.keep(Sandbox())
    laptop.env["SSL_CERT_FILE"] = str(laptop.tmp / "authority.pem")
    authority.cert_pem.write_to_path(laptop.env["SSL_CERT_FILE"])
    assert at_terminal(laptop, "join", quick_invite(sandbox, "ann")).returncode == 0
    reader = session(laptop, "reader")
    tail = laptop.start(
        laptop.command("cli", "tail", "-n", "1"), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    assert b"Watching" in tail.stderr.readline()
    cli(laptop, "send", "reader", input="large " + "x" * 900_000)
    reader.wait_for("large xxx")
    cli(laptop, "publish", "team.ci", "green")
    assert b"green" in tail.communicate(timeout=20)[0]
    assert f"{url}/#code=" in at_terminal(laptop, "open", "--print").stdout


def test_a_hub_that_was_killed_comes_back_with_its_members_mail_and_certificate(own_team, sandbox):
    team = own_team()
    laptop = sandbox.keep(Sandbox())
    cli(laptop, "join", quick_invite(sandbox, "ann"))
    running = session(laptop, "running")
    session(laptop, "closed").stop()
    cli(laptop, "send", "closed", "kept for you")
    team.process.kill()
    team.process.wait()
    process = start_team(sandbox, team.url)
    session(laptop, "closed").wait_for("kept for you")

    def brokers():
        return [each for each in sandbox.processes() if each.name() == "nats-server"]

    (broker,) = brokers()
    broker.kill()
    eventually(lambda: laptop.run(laptop.command("cli", "send", "running", "back")).returncode == 0)
    running.wait_for("back")
    process.terminate()
    assert process.wait(15) == 0
    assert brokers() == []


def test_the_systemd_unit_is_valid(sandbox):
    unit = sandbox.tmp / "claude-envoy-team.service"
    text = (ROOT / "deploy" / unit.name).read_text()
    unit.write_text(text.replace("/usr/local/bin/claude-envoy", str(ROOT / "bin" / "claude-envoy")))
    done = sandbox.run([program("systemd-analyze"), "verify", str(unit)])
    assert (done.returncode, unit.name in done.stderr) == (0, False), done.stderr
