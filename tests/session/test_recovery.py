"""Ways in which the original could lose or repeat a message, and this must not."""

import json
import os
import signal
import time

import pytest

from envoy_channel.session import subscriptions
from envoy_channel.session.mailbox import mailbox
from envoy_channel.util.errors import EnvoyError
from support.listener_standin import envelope
from support.sandbox import eventually
from support.sessions import ON_BOTH

INBOX = "notifications.agent.s"
PR = "notifications.github.acme.app.pr.7"


def in_core(listener, start, **options):
    listener.mode = "core"
    session = start(**options)
    session.call("envoy_subscribe", topics=[PR])
    return session


def test_a_message_appends_to_the_journal_and_leaves_the_state_file_alone(sandbox, listener, start):
    start().stop()
    path = sandbox.data / "replay-s.json"
    path.write_text('{"ledger":[]}')
    start()
    listener.wait_done(listener.send("s", "hello", event_id="e1"))
    assert path.read_text() == '{"ledger":[]}'
    assert '"e1"' in path.with_suffix(".journal").read_text()


@ON_BOTH
def test_a_large_journal_is_folded_into_the_state_file(sandbox, listener, start, monkeypatch):
    monkeypatch.setattr("envoy_channel.session.state.store.FOLD_AT_BYTES", 1000)
    start()
    for n in range(20):
        listener.send("s", f"n{n}")
    path = sandbox.data / "replay-s.json"
    eventually(lambda: path.exists() and len(json.loads(path.read_text())["ledger"]) > 5)


def test_done_waits_for_a_journal_that_cannot_be_written(sandbox, listener, start, monkeypatch):
    monkeypatch.setattr(mailbox, "RETRY_SECONDS", 0.05)
    journal = sandbox.data / "replay-s.journal"
    session = start()
    journal.mkdir()
    seq = listener.send("s", "hello")
    session.wait_for("hello")
    listener.frame("s", seq, label="again", Delivered=2)
    time.sleep(0.3)
    assert "done" not in listener.answers[seq]
    journal.rmdir()
    listener.wait_done("again")
    assert len(session.shown) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace('"seq":1', '"seq":"one"'),
        lambda text: text[:-3],
        lambda text: text.replace('"ledger":[', '"ledger":[null,'),
    ],
)
def test_a_damaged_state_file_is_salvaged_and_a_copy_kept(sandbox, listener, start, damage):
    session = start()
    session.call("envoy_subscribe", topics=[PR])
    listener.wait_done(listener.send("s", "seen"))
    session.stop()
    path = sandbox.data / "replay-s.json"
    path.write_text(damaged := damage(path.read_text()))
    listener.topics.clear()
    again = start()
    listener.frame("s", 1, label="again")
    listener.wait_done("again")
    assert again.shown == []
    assert PR in listener.topics["s"]
    assert (sandbox.data / "replay-s.json.damaged").read_text() == damaged


def test_a_journal_older_than_the_originals_file_gives_only_its_ledger(
    sandbox, listener, spawn, start
):
    server = spawn().ready()
    server.call("envoy_subscribe", topics=[PR])
    listener.wait_done(listener.send("s", "seen"))
    server.kill()
    listener.topics.clear()
    (sandbox.data / "replay-s.json").write_text('{"ledger":[]}')
    again = start()
    listener.frame("s", 1, label="again")
    listener.wait_done("again")
    assert (again.shown, listener.topics["s"]) == ([], {INBOX})


def test_the_originals_folder_is_copied_once_and_left_as_it_is(sandbox, listener, start):
    theirs = sandbox.folder("claude-envoy-legion-plugins/roles").parent
    (theirs / "roles" / "s.json").write_text('{"session_id":"s","role":"qa"}\n')
    (theirs / "replay-s.json").write_text(
        json.dumps({"ledger": [], "state": {"subjects": {PR: {}}}})
    )
    before = {path: path.read_bytes() for path in theirs.rglob("*.json")}
    session = start()
    assert listener.roles == {"qa": "s"}
    assert PR in listener.topics["s"]
    session.call("envoy_role_set", role="qa", release=True)
    session.stop()
    start()
    assert listener.roles == {}
    assert {path: path.read_bytes() for path in theirs.rglob("*") if path.is_file()} == before


def test_state_of_sessions_long_gone_is_pruned(sandbox, start):
    sandbox.folder("data/roles")
    names = ["replay-old.json", "roles/old.json", "replay-s.json", "replay-busy.json"]
    for name in names:
        (sandbox.data / name).write_text('{"ledger":[]}')
        os.utime(sandbox.data / name, (1, 1))
    (sandbox.data / "replay-busy.journal").touch()
    start()
    eventually(lambda: [(sandbox.data / n).exists() for n in names] == [False, False, True, True])


@ON_BOTH
def test_a_second_process_on_an_id_waits_and_then_takes_over(listener, spawn, start):
    owner = spawn().ready()
    second = start()
    assert "another process" in second.call("envoy_status")["problem"]
    listener.wait_done(listener.send("s", "for the owner"))
    owner.kill()
    listener.send("s", "for the heir")
    second.wait_for("for the heir")
    assert len(second.shown) == 1


def test_a_frame_filtered_on_its_return_does_not_pin_the_resume_point(listener, start):
    session = start(deliver=False)
    session.call("envoy_subscribe", topics=[PR])
    listener.publish(PR, "refused at shutdown")
    session.wait_pending(1)
    session.call("envoy_unsubscribe")
    session.stop()
    listener.unfiltered = True
    again = start()
    listener.wait_done(1)
    again.heartbeat(listener)
    assert listener.registrations[-1]["delivery"]["resume"]["seq"] == 1


def test_nothing_is_acknowledged_once_stdout_is_dead(listener, spawn):
    server = spawn().ready()
    server.close_stdout()
    seq = listener.send("s", "nobody reads this")
    listener.frame("s", seq, label="third", Delivered=3)
    assert server.process.wait(10) == 0
    assert "done" not in listener.answers[seq] + listener.answers["third"]


def test_a_message_given_up_is_replaced_by_a_notice_and_keeps_its_place(listener, start):
    session = start(deliver=False)
    first = listener.send("s", "cannot be shown", event_id="e1")
    listener.send("s", "second")
    session.wait_pending(2)
    session.do(session.mailbox.give_back, session.take_one(), unshowable="refused")
    assert listener.answers[first] == ["received"]
    session.start_delivering()
    session.wait_for("second")
    assert "message not shown" in session.shown[0]
    assert "e1" in session.shown[0]
    listener.wait_done(first)


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_follow_times_use_the_listeners_clock(listener, start, skew):
    listener.unfiltered, listener.live = True, False
    session = start()
    listener.skew = skew
    session.call("envoy_subscribe", topics=[PR])
    listener.put(PR, envelope(PR, "before the follow"), age=10)
    listener.publish(PR, "just after the follow")
    session.wait_for("just after")
    assert len(session.shown) == 1


def removal(topic):
    payload = {"session_id": "s", "by": {"kind": "user", "id": "someone"}, "topics": [topic]}
    event = {"issue_key": "A-1", "type": "subscription.removed", "actor": {"kind": "user"}}
    return envelope(
        INBOX, "x", source="dispatch", payload=json.dumps({**event, "payload": payload})
    )


def test_a_removal_unfollows_unless_it_is_older_than_the_follow(listener, start):
    topic = "notifications.dispatch.issue.A-1.>"
    session = start()
    session.call("envoy_subscribe", topics=[topic])
    listener.wait_done(listener.put(INBOX, removal(topic), age=60))
    session.heartbeat(listener)
    assert topic in listener.topics["s"]
    listener.put(INBOX, removal(topic), age=-1)
    eventually(lambda: listener.topics["s"] == {INBOX})


@pytest.mark.parametrize("mode", ["consumer", "core"])
def test_a_recreated_stream_is_read_from_its_start(listener, start, mode):
    listener.mode = mode
    session = start()
    listener.send("s", "in the old stream")
    session.wait_for("old stream")
    session.heartbeat(listener)
    session.stop()
    listener.recreate()
    listener.send("s", "already in the new stream")
    again = start()
    again.wait_for("already in the new stream")
    assert len(again.cards("stream recreated")) == 1


@pytest.mark.parametrize("mode", ["consumer", "core"])
def test_a_stream_restored_under_its_id_is_noticed(listener, start, mode):
    listener.mode, listener.last_seq, listener.live = mode, 500, False
    session = start()
    session.heartbeat(listener)
    listener.put(INBOX, envelope(INBOX, "before"), age=60)
    session.heartbeat(listener)
    session.wait_for("before")
    listener.stream, listener.last_seq = {}, 0
    for consumer in listener.consumers.values():
        consumer.sent = 0
    listener.put(INBOX, envelope(INBOX, "after the restore"), age=-5)
    session.heartbeat(listener)
    session.wait_for("after the restore")
    assert len(session.cards("stream moved back")) == 1


def test_a_notice_outlives_a_stop_before_it_is_shown(listener, start):
    session = start(deliver=False)
    listener.relaying = False
    listener.frame("s", listener.send("s", "x"), Gap="true")
    session.wait_pending(2)
    session.stop()
    start().wait_for("messages may be missing")


def test_core_mode_tells_of_a_gap_once(listener, start):
    session = in_core(listener, start)
    session.stop()
    listener.send("s", "expired")
    listener.purge()
    listener.send("s", "kept")
    again = start()
    again.wait_for("kept")
    again.heartbeat(listener)
    assert len(again.cards("messages may be missing")) == 1


def test_the_mode_can_flip_at_any_heartbeat_without_a_loss_or_a_repeat(listener, start):
    listener.first_seq = listener.last_seq = 100  # An old stream: a stale cursor would see a gap.
    session = start(env={"ENVOY_HEARTBEAT_MS": "25"})
    session.call("envoy_subscribe", topics=[PR])
    for n in range(300):
        if n % 20 == 0:
            listener.mode = "core" if listener.mode == "consumer" else "consumer"
        listener.publish(PR if n % 2 else INBOX, f"n{n}.")
        time.sleep(0.004)
    eventually(lambda: len(session.shown) >= 300)
    session.heartbeat(listener)
    assert sorted(card.rpartition(" n")[2].partition(".")[0] for card in session.shown) == sorted(
        map(str, range(300))
    )


def test_in_core_mode_a_follow_is_confirmed_only_once_its_cursor_has_started(listener, start):
    session = in_core(listener, start)
    listener.live = False
    listener.publish(PR, "missed at once")
    session.heartbeat(listener)
    session.wait_for("missed at once")


def test_replay_brings_role_forwards_and_envelopes_that_are_not_strictly_valid(listener, start):
    in_core(listener, start).stop()
    listener.put(
        INBOX, envelope("notifications.role.qa", "role mail", dedupe_key="envoy.role.forward.x")
    )
    listener.send("s", "from a fax", source="fax")
    again = start()
    again.wait_for("role mail")
    assert "source=fax" in again.wait_for("from a fax")


def test_replay_pages_through_many_subjects_and_a_long_backlog_in_order(listener, start):
    session = in_core(listener, start)
    topics = [f"notifications.github.acme.app.issue.{n}" for n in range(40)]
    session.call("envoy_subscribe", topics=topics)
    session.stop()
    listener.live = False
    for n in range(1300):
        listener.send("s", f"mail {n}.")
    for topic in topics:
        listener.publish(topic, "event")
    listener.live = True
    listener.before["/v1/replay"] = lambda: (
        listener.before.clear(),
        listener.send("s", "mail 1300."),
    )
    again = start()
    eventually(lambda: len(again.shown) == 1341)
    assert all(f"mail {n}." in card for n, card in enumerate(again.cards("mail ")))


def test_live_mail_is_shown_when_replay_is_not_served(listener, start):
    listener.broken["/v1/replay"] = 404
    session = in_core(listener, start)
    listener.send("s", "live")
    session.wait_for("live")


@ON_BOTH
def test_a_malformed_topic_is_refused_at_the_follow(listener, start):
    session = start()
    for topic in ("a..b", "a.>.b", "a b", "notifications.>", "a.b\r\nPUB x 0", ""):
        with pytest.raises(EnvoyError, match=r"not a valid topic|too wide"):
            session.call("envoy_subscribe", topics=[PR, topic])
    assert session.call("envoy_list")["topics"] == [INBOX]


def test_a_send_with_no_clear_answer_names_the_key_to_resend_with(listener, start):
    session = start()
    listener.broken["/v1/messages"] = 504
    with pytest.raises(EnvoyError, match="unconfirmed") as failure:
        session.call("envoy_publish", topic="notifications.role.qa", message="m")
    first, retry = listener.bodies("/v1/messages/publish")
    assert first == retry
    assert first["idempotency_key"] in str(failure.value)


def test_live_copies_are_shown_when_the_listener_has_died(listener, start, monkeypatch):
    monkeypatch.setattr(subscriptions, "STANDBY_SECONDS", 0.1)
    session = start()
    listener.relaying, listener.broken["/"] = False, 503
    seq = listener.send("s", "round the listener")
    session.wait_for("round the listener")
    listener.frame("s", seq)
    listener.wait_done(seq)
    assert len(session.shown) == 1


def test_a_listener_that_is_down_at_the_start_is_waited_for(listener, start):
    listener.broken["/"] = 503
    session = start()
    assert session.call("envoy_status")["connected"] is False
    listener.broken.clear()
    eventually(lambda: session.call("envoy_status")["connected"])


def test_a_relay_frame_with_a_bad_header_is_answered_done_and_not_shown(listener, start):
    listener.relaying = False
    session = start()
    seq = listener.send("s", "x")
    bad = [{"Stream_Seq": 0}, {"Stream_Id": None}, {"Delivered": "x"}, {"Stored_At": "2026-01-01"}]
    for n, change in enumerate(bad):
        listener.frame("s", seq, label=f"bad{n}", **change)
        listener.wait_done(f"bad{n}")
    assert session.shown == []


def test_no_frame_stops_delivery_or_corrupts_stdout(listener, spawn):
    server = spawn().ready()
    hostile = [
        b"",
        b"\xff\xfe\x00",
        b"[" * 200_000,
        b'{"source":' + b'{"a":' * 100_000,
        b'{"source":"agent","issued_at":' + b"9" * 5000 + b"}",
        b'{"source":"agent","issued_at":1' + b"0" * 400 + b',"sender":{"roles":[1]}}',
        b'{"source":"\\ud83d","event_id":"\\udc00","payload":"{\\"\\\\ud83d\\":1}"}',
        json.dumps(
            {"source": "github", "payload": "[" * 900 + "1," * 100_000 + "1" + "]" * 900}
        ).encode(),
        json.dumps({"source": "agent", "payload": "<" * 900_000}).encode(),
    ]
    for data in hostile:
        listener.put(INBOX, data)
    listener.send("s", "still going")
    server.wait_for("still going")
    assert len(server.shown) == len(hostile) + 1
    assert max(len(card["content"]) for card in server.shown) < 1_000_000
    assert "not shown" not in str(server.shown)


@pytest.mark.parametrize("how", ["stdin", signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_it_stops_cleanly(sandbox, listener, spawn, how):
    server = spawn().ready()
    server.reading.clear()
    listener.send("s", "unblocks the reader")
    seq = listener.send("s", "open", payload="x" * 300_000)
    eventually(lambda: listener.answers[seq])
    server.process.stdin.close() if how == "stdin" else server.process.send_signal(how)
    assert server.process.wait(3) == 0
    eventually(lambda: listener.answers[seq] == ["received", "nak"])
    assert listener.entries == {}
    assert (sandbox.data / "replay-s.json").exists()


def test_it_stops_in_time_with_its_servers_frozen(broker, listener, spawn):
    server = spawn().ready()
    listener.before["/v1/sessions/s"] = lambda: time.sleep(4)
    broker.process.send_signal(signal.SIGSTOP)
    server.process.terminate()
    try:
        assert server.process.wait(3) == 0
    finally:
        broker.process.send_signal(signal.SIGCONT)
