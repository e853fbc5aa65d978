"""What needs the real hub: tokens, headers, waiting, crashes and the desktop."""

import contextlib
import json
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from envoy_channel.hub import desktop
from support.asks import api, ask, event
from support.hub import Hub
from support.person import at_terminal
from support.sandbox import eventually
from support.server import Server, ToolFailed
from support.team import Cluster, Member

GO = {"text": "go", "expected_edited_at": None}
ASKS = "/api/v1/issues/INBOX-1/asks"


def test_only_the_person_token_answers_or_opens_the_page(hub):
    route = f"/api/v1/asks/{ask(hub, 'May I?')}/answer"
    for path in (route, "/page/link"):
        assert hub.post(path, GO).json()["code"] == "HUMAN_ONLY"
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert httpx.post(hub.url + path, json=GO, headers=headers).status_code == 401
    assert hub.post(route.replace("/api/v1", "/page/api"), GO).status_code == 401
    assert hub.post("/page/read/news", {}).status_code == 401
    assert hub.person.post(route, GO).status_code == 200


def test_requests_that_race_under_one_key_make_one_ask(hub):
    assert hub.get("/healthz").json()["idempotency_keys"] is True
    body = {"question": "Once?", "actor": {"kind": "session", "id": "racer"}}

    def post(key):
        return hub.http.post(ASKS, json=body, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(post, ["k1"] * 4))
    assert len({response.json()["id"] for response in responses}) == 1
    assert {response.headers["idempotency-key"] for response in responses} == {"k1"}
    assert sum("idempotency-replayed" in response.headers for response in responses) == 3
    assert post("not a key").json()["code"] == "KEY_INVALID"


@pytest.mark.parametrize(
    ("kind", "content", "status"),
    [
        ("text/plain", b"{}", 415),
        ("application/json", b" " * ((1 << 20) + 1), 413),
        ("application/json", b"[" * 100_000, 400),
        ("application/json", b"\xff", 400),
    ],
    ids=["type", "size", "nesting", "encoding"],
)
def test_a_bad_body_is_refused(hub, kind, content, status):
    response = hub.http.post(ASKS, content=content, headers={"Content-Type": kind})
    assert response.status_code == status


def test_a_read_can_wait_for_the_answer(hub):
    route = f"/api/v1/asks/{ask(hub, 'Wait?')}"
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(hub.get, route, wait=30)
        assert hub.get(route, wait=1).json()["ask"]["state"] == "open"
        ask(hub, "Another write")
        assert not waiting.done()
        hub.person.post(f"{route}/answer", GO)
        assert waiting.result(20).json()["ask"]["answer"]["text"] == "go"


def test_an_answer_accepted_just_before_a_crash_still_arrives_once(sandbox):
    hub = Hub(sandbox)
    session = hub.receiver("asker")
    question = ask(hub, "Ship?")
    status = hub.status
    os.kill(status["broker_pid"], signal.SIGSTOP)
    assert hub.person.post(f"/api/v1/asks/{question}/answer", GO).status_code == 200
    for part in ("pid", "broker_pid"):  # The broker never read what the hub sent it.
        os.kill(status[part], signal.SIGKILL)
    assert not session.frames

    eventually(lambda: session.frames, 60)
    assert event(session.frames[0])["payload"]["answer"]["text"] == "go"
    with contextlib.closing(sqlite3.connect(sandbox.state / "hub" / "asks.db")) as db:
        eventually(lambda: not db.execute("SELECT * FROM outbox").fetchall())
    assert len({frame.seq for frame in session.frames}) == 1


def test_a_damaged_database_is_named_and_kept_and_mail_still_flows(sandbox):
    file = sandbox.folder("home/.local/state/claude-envoy/hub") / "asks.db"
    file.write_text("not a database")
    hub = Hub(sandbox)
    assert str(file) in hub.get("/api/v1/inbox").json()["error"]
    session = hub.receiver()
    hub.send(session.id, "still here")
    session.wait_for("still here")
    assert file.read_text() == "not a database"


@pytest.mark.parametrize("flip", [b"[", b"\xff"])
def test_a_damaged_row_hides_no_other_and_its_ask_can_still_be_answered(sandbox, flip):
    hub = Hub(sandbox)
    session = hub.receiver("asker")
    asks = [ask(hub, question) for question in ("First?", "Second?", "Third?")]
    for text in ("spoilt", "whole"):
        api(hub, "POST", "/issues/INBOX-1/comments", ask_id=asks[0], body=text)
    hub.stop()
    file = sandbox.state / "hub" / "asks.db"
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        db.execute("INSERT INTO outbox (envelope) VALUES ('{\"event_id')")
    data = file.read_bytes()
    for text in (b'"Second?"', b'"spoilt"', b'"Questions from agents"'):
        data = data.replace(b":" + text, flip + text)
    file.write_bytes(data)
    hub.start()

    listed = hub.get("/api/v1/inbox").json()
    assert [each["id"] for each in listed] == asks
    assert [reply["body"] for reply in listed[0]["thread"]] == ["whole"]
    assert "damaged" in listed[1]["question"]
    assert "Second?" in listed[1]["question"]
    assert hub.get("/api/v1/issues/INBOX-1").json()["title"] == "Questions from agents"
    assert hub.person.post(f"/api/v1/asks/{asks[1]}/answer", GO).status_code == 200
    session.wait_for("INBOX-1 ask answered: go")


def test_asks_and_replies_raise_desktop_notifications_with_none_of_their_text(sandbox):
    log, program = sandbox.tmp / "shown", sandbox.bin / "notify-send"
    log.touch()
    program.write_text(
        "#!/usr/bin/env python3\nimport json, sys\n"
        f"print(json.dumps(sys.argv[1:]), file=open({str(log)!r}, 'a'))\n"
    )
    program.chmod(0o700)
    hub = Hub(sandbox)

    def shown():
        return [json.loads(line) for line in log.read_text().splitlines()]

    actor = {"kind": "session", "id": "asker", "origin": {"session_title": "PRIVATE"}}
    first = ask(hub, "PRIVATE?", actor=actor)
    assert eventually(shown)[0][-1].startswith("1 new question.")
    api(hub, "PATCH", f"/asks/{first}", urgency="low")
    for turn in ("agent", "human"):
        api(hub, "POST", "/issues/INBOX-1/comments", ask_id=first, body="PRIVATE", turn=turn)
    for _ in range(4):
        ask(hub, "Burst?")
    eventually(lambda: sum(int(line[-1].split()[0]) for line in shown()) == 6)
    assert len(shown()) < 6
    assert "PRIVATE" not in log.read_text()


def test_macos_is_notified_by_osascript(sandbox):
    env = {"PATH": str(sandbox.bin)}
    assert desktop.command(env, 2) is None
    (sandbox.bin / "osascript").touch(0o700)
    assert desktop.command(env, 2)[-1].startswith('display notification "2 new questions.')


def test_after_clear_the_new_session_gets_the_answer_and_may_reply(hub):
    old = hub.receiver()
    question = ask(hub, "Ship?", session=old.id)
    sent = hub.person.post(f"/api/v1/agents/{old.id}/messages", {"body": "Status?"}).json()
    old.vanish()
    new = hub.receiver(
        previous_session_id=old.id, client_instance_id=old.fields["client_instance_id"]
    )
    edited = api(hub, "PATCH", f"/asks/{question}", new.id, urgency="high")["edited_at"]
    hub.person.post(f"/api/v1/asks/{question}/answer", {**GO, "expected_edited_at": edited})
    new.wait_for("INBOX-1 ask answered: go")
    reply = api(hub, "POST", f"/messages/{sent['id']}/reply", new.id, attempt=1, body="Fine")
    assert reply["in_reply_to"] == sent["id"]


def test_in_a_team_one_hub_keeps_the_asks_and_the_answer_arrives_through_any(sandbox):
    cluster = Cluster(sandbox)
    named = Member.enrol(sandbox, cluster.hub("--asks", sandbox.root / "asks").url, "ann")
    other = named.at(cluster.hub().url)
    assert other.get("/api/v1/inbox").json()["code"] == "NOT_SERVED"
    session = other.receiver("asker")
    eventually(lambda: named.get("/v1/registry/asker").is_success)
    named.person.post(f"/api/v1/asks/{ask(named, 'Ship?')}/answer", GO)
    actor = event(session.wait_for("INBOX-1 ask answered: go"))["actor"]
    assert actor == {"kind": "user", "id": "ann"}
    assert (sandbox.root / "asks" / "asks.db").exists()


def test_a_session_asks_with_a_tool_and_is_sent_the_answer(sandbox):
    session = Server(sandbox, "asker").ready()
    asked = session.call("envoy_ask", question="Ship today?", options=["Yes: at noon", "No"])
    assert "1. Yes: at noon" in at_terminal(sandbox, "asks").stdout
    at_terminal(sandbox, "answer", asked["ask_id"], "2", "--note", "wait for CI").check_returncode()
    assert "Ship today?" in session.wait_for("wait for CI")["content"]
    with pytest.raises(ToolFailed, match="question"):
        session.call("envoy_ask", question=" ")
