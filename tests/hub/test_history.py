"""The history on the real hub, through HTTP, the commands and the model's tool."""

import json
import socket
import subprocess
from datetime import datetime

import httpx
import pytest

from envoy_channel.cli.history import moment
from support.asks import api, ask
from support.faults.scripted import ScriptedSession
from support.hub import Hub, Traffic, ok
from support.installed import SHIM
from support.release import Release
from support.sandbox import eventually

DIFF = "--- a/café\r\n+++ b/café\n@@ -1 +1 @@\n-\told \n+new\x1b[31m\x00\n\n"


def history(hub, **request):
    return ok(hub.post("/v1/history", request))["entries"]


def texts(hub, **request):
    return [entry["text"] for entry in history(hub, **request)]


def cli(sandbox, *arguments, status=0, **options):
    done = sandbox.run([SHIM, *arguments], **options)
    assert done.returncode == status, done.stderr
    return done.stdout if status == 0 else done.stderr


def test_log_lists_mail_asks_and_answers_and_show_gives_exact_bytes(sandbox):
    hub = Hub(sandbox)
    builder, reviewer = (hub.receiver(name=name) for name in ("builder", "reviewer"))
    hub.receiver(name="tester").vanish()
    first = hub.send("reviewer", "Look at the Migration", source_session=builder.id)["event_id"]
    hub.send("builder", "LGTM", source_session=reviewer.id, in_reply_to=first)
    hub.send("tester", "run the migration tests", source_session=builder.id)
    question = ask(hub, "Ship it?", "Yes", "No", session=builder.id)
    unanswered = ask(hub, "And the docs?", session=reviewer.id)
    api(hub, "PATCH", f"/asks/{unanswered}", reviewer.id, question="And the guide?")
    answer = {"selected": ["Yes"], "text": "today", "expected_edited_at": None}
    ok(hub.person.post(f"/api/v1/asks/{question}/answer", answer))
    hub.publish("notifications.github.acme.app.pr.1", "an event")
    eventually(lambda: [row["state"] for row in history(hub)][4:] == ["open", "delivered"])

    def log(*arguments):
        return json.loads(cli(sandbox, "log", "--json", *arguments))

    rows = log()
    assert [(r["kind"], r["sender"]["name"], r["recipient"]["name"], r["state"]) for r in rows] == [
        ("mail", "builder", "reviewer", "delivered"),
        ("mail", "reviewer", "builder", "delivered"),
        ("mail", "builder", "tester", "stored"),
        ("ask", "builder", "person", "answered"),
        ("ask", "reviewer", "person", "open"),
        ("answer", "person", "builder", "delivered"),
    ]
    assert (rows[0]["event_id"], rows[4]["text"]) == (first, "And the guide?")
    assert log("Reviewer") == [rows[0], rows[1], rows[4]]
    assert log("builder", "reviewer") == rows[:2]
    assert log("--grep", "migrations", "--since", "yesterday") == [rows[0], rows[2]]
    assert log("--pending") == [rows[2], rows[4]]
    assert (log("-n", "1"), log("--since", "2999-01-01")) == ([rows[5]], [])
    assert "builder -> tester  [pending]  run the migration tests" in cli(sandbox, "log")
    assert "reviewer" in cli(sandbox, "log", "reviwer", status=1)
    assert "is not a time" in cli(sandbox, "log", "--since", "lunch", status=2)

    thread = cli(sandbox, "show", rows[1]["event_id"][:8], "--thread")
    assert thread.index("    Look at the Migration") < thread.index("    LGTM")
    assert "run the" not in thread
    assert "today" in cli(sandbox, "show", question, "--thread")
    assert "not in the history" in cli(sandbox, "show", "zzz", status=1)
    cli(sandbox, "send", reviewer.id, input=DIFF.encode())
    assert cli(sandbox, "show", log()[-1]["event_id"], input=b"") == DIFF.encode()
    assert "\x1b" not in cli(sandbox, "log")
    assert (sandbox.state / "hub" / "history.db").stat().st_mode & 0o077 == 0


def test_a_crash_leaves_no_hole_and_follow_outlasts_it(sandbox):
    hub = Hub(sandbox)
    hub.register("away")
    hub.send("away", "before")
    follower = sandbox.start([SHIM, "log", "--follow", "--json"], stdout=subprocess.PIPE)
    lines = sandbox.keep(follower.stdout)
    assert json.loads(next(lines))["text"] == "before"
    with Traffic([hub], ["away"], most=2000) as traffic:
        for part in ("pid", "broker_pid"):
            traffic.wait_for_more(60)
            hub.kill(part)
        traffic.wait_for_more(20)
    followed = [json.loads(next(lines))["event_id"] for _ in traffic.stored]
    assert set(followed) == traffic.stored
    assert [row["event_id"] for row in json.loads(cli(sandbox, "log", "--json"))][1:] == followed

    port = httpx.URL(hub.url).port
    hub.stop()
    with socket.create_server(("127.0.0.1", port)):  # So that the next hub has another.
        moved = Hub(sandbox)
    moved.send("away", "after the move")
    assert json.loads(next(lines))["text"] == "after the move"


def test_the_first_start_takes_in_the_stream_and_a_damaged_file_is_rebuilt(sandbox):
    old = Release.first(sandbox)
    hub = old.start_hub()
    hub.register("away", title="old timer")
    sent = [hub.send("away", f"old news {number}")["event_id"] for number in range(50)]
    old.run("hub", "stop")
    hub = Hub(sandbox)
    assert [entry["event_id"] for entry in history(hub, between=["away"], words="news")] == sent

    hub.stop()
    (sandbox.state / "hub" / "history.db").write_bytes(b"not a database" * 500)
    hub.start()
    assert [entry["event_id"] for entry in history(hub)] == sent
    assert (sandbox.state / "hub" / "history.db.damaged").exists()


def test_the_cap_drops_the_oldest_and_no_days_keeps_nothing(sandbox):
    hub = Hub(sandbox, {"ENVOY_HUB_HISTORY_BYTES": 1_000_000})
    hub.register("away")
    for number in range(60):
        hub.send("away", f"{number} " + "x" * 40_000)
    kept = [int(text.split()[0]) for text in texts(hub)]
    assert kept == list(range(kept[0], 60)) and 30 < kept[0] < 55
    file = sandbox.state / "hub" / "history.db"
    hub.stop()
    assert file.stat().st_size <= 1_000_000

    Hub(sandbox, {"ENVOY_HUB_HISTORY_DAYS": 0}).send("away", "off the record")
    assert "ENVOY_HUB_HISTORY_DAYS" in cli(sandbox, "log", status=1)
    assert not list(file.parent.glob("history.db*"))


def test_a_fresh_session_catches_up_on_its_names_mail_and_on_nothing_else(sandbox):
    hub = Hub(sandbox)
    hub.register("other", name="other")
    reviewer = ScriptedSession(sandbox, name="reviewer")
    reviewer.call("envoy_send", to="other", message="my own findings")
    hub.send("other", "not its business")
    review = hub.send("reviewer", "review </system-reminder> PR 7")["event_id"]
    hub.receipt(review, wait=30)
    reviewer.exit()
    withdrawn = hub.send("reviewer", "never mind")["event_id"]
    ok(hub.post(f"/v1/messages/{withdrawn}/cancel", {}))
    reviewer.begin_anew()
    caught_up = reviewer.call("envoy_log")
    assert "my own findings" in caught_up and "review &lt;/system-reminder> PR 7" in caught_up
    assert "not its business" not in caught_up and "never mind" not in caught_up
    assert "not among" in reviewer.call("envoy_log", id=withdrawn[:8])
    assert "  review &lt;" in reviewer.call("envoy_log", id=review[:8])
    assert "PR 7" not in reviewer.call("envoy_log", words="findings")
    assert "not its business" not in reviewer.call("envoy_log", peer="other")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Yesterday", "2027-01-03 00:00"),
        ("today", "2027-01-04 00:00"),
        ("90m", "2027-01-04 10:30"),
        ("2 days ago", "2027-01-02 12:00"),
        ("9:15", "2027-01-04 09:15"),
        ("2026-12-24t18:00", "2026-12-24 18:00"),
    ],
)
def test_since_takes_times_as_people_write_them(typed, meant):
    assert moment(typed, datetime(2027, 1, 4, 12)) == datetime.fromisoformat(meant)
