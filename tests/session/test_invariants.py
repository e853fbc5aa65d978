"""The rules of delivery, one test each. The hub's own rule is with the hub's tests."""

import json
import re
import time

import pytest

from envoy_channel.session import frame_receiver
from support.listener_standin import envelope
from support.proxy import Proxy
from support.sandbox import eventually

INBOX = "notifications.agent.s"
PR = "notifications.github.acme.app.pr.7"
BIG = "x" * 300_000  # More than a pipe holds.
BOTH_MODES = pytest.mark.parametrize("mode", ["consumer", "core"])


def saved(sandbox, session_id="s"):
    return json.loads((sandbox.data / f"replay-{session_id}.json").read_text())


def settle(listener, session):
    """Wait until everything sent so far has been dealt with."""
    marker = f"marker-{time.monotonic_ns()}"
    listener.send(session.session.id, marker)
    session.wait_for(marker)


def test_subscribes_and_flushes_before_it_first_registers(listener, start):
    def probe():
        del listener.before["/v1/interests/subscribe"]
        listener.frame("s", listener.send("s", "heard"), label="early")
        listener.put(INBOX, envelope("notifications.role.qa", "forward"), label="receipt")
        eventually(lambda: listener.answers["early"] and listener.answers["receipt"], 4)

    listener.before["/v1/interests/subscribe"] = probe
    start()
    assert len(listener.registrations) == 1
    assert (listener.answers["early"][0], listener.answers["receipt"]) == ("received", [""])


def test_a_frame_ahead_of_the_registration_answer_is_handled(listener, start):
    def relay_first():
        del listener.before["/v1/interests/subscribe"]
        listener.frame("s", listener.send("s", "early"))
        listener.wait_done(1)

    listener.before["/v1/interests/subscribe"] = relay_first
    assert len(start().cards("early")) == 1
    assert len(listener.registrations) == 1


def test_received_leaves_while_stdout_is_blocked(listener, spawn):
    server = spawn().ready()
    server.reading.clear()
    seqs = [listener.send("s", f"big {n}", payload=BIG) for n in range(5)]
    eventually(lambda: listener.answers[seqs[-1]], 3)
    assert listener.answers[seqs[-1]] == ["received"]
    server.reading.set()
    listener.wait_done(seqs[-1])


def test_progress_follows_until_the_frame_is_settled(listener, start, monkeypatch):
    assert frame_receiver.PROGRESS_SECONDS == 20
    monkeypatch.setattr(frame_receiver, "PROGRESS_SECONDS", 0.05)
    session = start(deliver=False)
    seq = listener.send("s", "slow")
    eventually(lambda: listener.answers[seq].count("progress") >= 3)
    session.start_delivering()
    listener.wait_done(seq)
    time.sleep(0.2)
    assert listener.answers[seq][-1] == "done"


def test_done_never_precedes_the_write_or_the_ledger_entry(sandbox, listener, spawn):
    server = spawn().ready()
    journals = []
    listener.on_answer = lambda _, word: (
        word == "done" and journals.append((sandbox.data / "replay-s.journal").read_text())
    )
    server.reading.clear()
    listener.send("s", "first", event_id="e-first")
    seq = listener.send("s", "blocked", payload=BIG, event_id="e-blocked")
    time.sleep(0.5)
    assert listener.answers[seq] == ["received"]
    server.reading.set()
    listener.wait_done(seq)
    assert re.search(r'\["shown",.*"e-blocked"', journals[-1])


def test_each_reply_subject_gets_one_final_answer_and_nothing_after(listener, start):
    session = start(deliver=False)
    seq = listener.send("s", "twice")
    listener.frame("s", seq, label="again", Delivered=2)
    eventually(lambda: listener.answers["again"])
    session.start_delivering()
    listener.wait_done("again")
    session.stop()
    assert listener.answers[seq] == listener.answers["again"] == ["received", "done"]


def test_frames_are_shown_in_stream_order(listener, spawn):
    server = spawn().ready()
    server.call("envoy_subscribe", topics=[PR])
    for n in range(1500):
        listener.publish(PR if n % 3 else INBOX, f"n{n}", event_id=str(n))
    server.wait_for("n1499")
    assert [card["meta"]["event_id"] for card in server.shown] == [str(n) for n in range(1500)]


def test_a_kill_loses_nothing_and_a_possible_repeat_is_labelled(listener, spawn):
    first = spawn().ready()
    listener.wait_done(listener.send("s", "before"))
    first.reading.clear()
    listener.send("s", "unblocks the reader")
    seqs = [listener.send("s", f"big {n}", payload=BIG) for n in range(3)]
    eventually(lambda: listener.answers[seqs[-1]])
    first.kill()
    second = spawn()
    listener.wait_done(seqs[-1])
    second.wait_for("big 2")
    assert "may be a repeat" in second.wait_for("big 0")["content"]
    assert len(second.cards("big")) == 3
    assert not second.cards("before")


@BOTH_MODES
def test_copies_and_resends_are_shown_once_also_across_a_restart(listener, start, mode):
    listener.mode = mode
    session = start()
    session.call("envoy_subscribe", topics=[f"{PR}.>", "notifications.github.acme.*.pr.7"])
    message = envelope(PR, "once")
    seq = listener.put(PR, message)
    session.wait_for("once")
    listener.frame("s", seq, label="redelivery", Delivered=2)
    listener.put(PR, {**message, "event_id": "a-resend"})
    settle(listener, session)
    session.stop()
    again = start()
    listener.put(PR, {**message, "event_id": "another-resend"})
    listener.frame("s", seq, label="after the restart")
    listener.wait_done("after the restart")
    settle(listener, again)
    assert len(session.cards("once") + again.cards("once")) == 1


def test_events_that_share_a_key_which_names_no_event_are_both_shown(listener, start):
    session = start()
    for text in ("one", "two"):
        listener.send("s", f"shared {text}", dedupe_key="publish.nightly")
    session.wait_for("shared two")
    assert len(session.cards("shared")) == 2


def test_a_skipped_or_failed_frame_leaves_no_claim_and_no_ledger_entry(sandbox, listener, start):
    session = start(deliver=False)
    own = {"issue_key": "A-1", "type": "x", "actor": {"kind": "session", "id": "s"}, "payload": {}}
    skipped = listener.send("s", "own", source="dispatch", payload=json.dumps(own), event_id="e1")
    listener.wait_done(skipped)
    listener.send("s", "same id, for showing", event_id="e1")
    session.wait_pending(1)
    session.do(session.mailbox.give_back, session.take_one())
    session.stop()
    assert saved(sandbox)["ledger"] == []
    assert start().wait_for("same id, for showing")


@BOTH_MODES
def test_a_receipt_is_sent_for_every_forward_and_nothing_else(listener, start, mode):
    listener.mode = mode
    session = start()
    session.call("envoy_subscribe", topics=["notifications.team.a"])
    forward = envelope("notifications.role.qa", "for the role")
    listener.put(INBOX, envelope(INBOX, "plain"), label="plain")
    listener.put(INBOX, b"not json", label="junk")
    listener.put("notifications.team.a", envelope("notifications.team.a", "t"), label="topic")
    listener.put(INBOX, forward, label="first")
    listener.put(INBOX, forward, label="duplicate")
    eventually(lambda: listener.answers["duplicate"])
    settle(listener, session)
    assert listener.answers["first"] == listener.answers["duplicate"] == [""]
    assert not any(listener.answers[label] for label in ("plain", "junk", "topic"))
    assert len(session.cards("for the role")) == 1


def test_the_resume_point_stays_below_every_unfinished_frame(listener, start):
    session = start(deliver=False)
    for n in range(3):
        listener.send("s", f"n{n}")
    session.wait_pending(3)
    first, second, third = (session.take_one() for _ in range(3))
    session.do(session.mailbox.confirm, third, first)
    session.heartbeat(listener)
    assert listener.registrations[-1]["delivery"]["resume"] == {"stream_id": "st-1", "seq": 1}
    session.do(session.mailbox.confirm, second)
    session.heartbeat(listener)
    assert listener.registrations[-1]["delivery"]["resume"]["seq"] == 3


def test_a_reconnect_changes_the_epoch_and_a_heartbeat_keeps_it(sandbox, broker, listener, start):
    path = sandbox.keep(Proxy(broker.port))
    session = start(env={"ENVOY_NATS_URL": f"nats://127.0.0.1:{path.port}"})

    def epochs():
        return {body["delivery"]["epoch"] for body in listener.registrations}

    session.heartbeat(listener)
    assert len(epochs()) == 1
    path.cut()
    eventually(lambda: len(epochs()) == 2, 5)


def test_consumer_mode_never_replays_and_no_delivery_answer_means_core(listener, start):
    session = start()
    session.call("envoy_subscribe", topics=[PR])
    session.heartbeat(listener)
    assert not listener.bodies("/v1/replay")
    listener.mode = None
    session.heartbeat(listener)
    assert session.call("envoy_status")["mode"] == "core"
    eventually(lambda: listener.bodies("/v1/replay"))


def test_a_new_follow_shows_no_history_and_an_unfollow_survives_a_restart(listener, start):
    listener.unfiltered = True
    session = start()
    session.call("envoy_subscribe", topics=[PR])
    listener.live = False
    listener.wait_done(listener.put(PR, envelope(PR, "too old"), age=5))
    listener.wait_done(listener.publish("notifications.agent.other", "not ours"))
    listener.publish(PR, "new")
    listener.broken["/v1/interests/unsubscribe"] = 503
    session.wait_for("new")
    session.call("envoy_unsubscribe")
    session.stop()
    listener.broken.clear()
    again = start()
    listener.wait_done(listener.publish(PR, "after the unfollow"))
    assert len(session.shown) == 1
    assert again.shown == []
    eventually(lambda: listener.topics["s"] == {INBOX})


def test_moving_from_core_to_consumer_shows_what_was_stored_while_away(listener, start):
    listener.mode = "core"
    session = start()
    listener.publish("notifications.github.x.y.push", "so that the stream has begun")
    session.call("envoy_subscribe", topics=[PR])
    session.heartbeat(listener)
    session.stop()
    listener.put(PR, envelope(PR, "topic while away"), age=60)
    listener.send("s", "mail while away")
    listener.mode = "consumer"
    again = start()
    again.wait_for("mail while away")
    assert len(again.cards("while away")) == 2


def test_a_cursor_never_passes_a_hole(sandbox, listener, start):
    listener.mode, listener.live = "core", False
    session = start(deliver=False)
    eventually(lambda: listener.bodies("/v1/replay"))
    session.heartbeat(listener)
    for n in range(3):
        listener.send("s", f"n{n}")
    session.heartbeat(listener)
    session.wait_pending(3)
    first, _, third = (session.take_one() for _ in range(3))
    session.do(session.mailbox.confirm, first, third)
    session.stop()
    assert saved(sandbox)["state"]["subjects"][INBOX]["after"] == 1
    again = start()
    assert "connection was down" in again.wait_for("n1")
    assert len(again.shown) == 1


def test_one_gap_gives_one_notice_though_answer_and_frame_both_report_it(listener, start):
    session = start()
    listener.wait_done(listener.send("s", "seen"))
    session.stop()
    listener.send("s", "expired")
    listener.purge()
    listener.consumers.clear()
    listener.send("s", "kept")
    again = start()
    again.wait_for("kept")
    settle(listener, again)
    assert len(again.cards("messages may be missing")) == 1


def test_after_clear_old_frames_get_nak_and_their_mail_still_arrives(sandbox, listener, start):
    session = start(deliver=False)
    done_before = listener.send("s", "shown before")
    session.wait_pending(1)
    session.do(session.mailbox.confirm, session.take_one())
    open_seq = listener.send("s", "open at the clear")
    session.wait_pending(1)
    listener.relaying = listener.live = False
    listener.send("s", "stored but never relayed")
    session.do(session.session.switch, "t", cleared=True)
    session.start_delivering()
    session.wait_for("stored but never relayed")
    session.stop()
    assert listener.answers[done_before][-1] == "done"
    assert listener.answers[open_seq] == ["received", "nak"]
    assert len(session.shown) == 2
    assert "open at the clear" in session.shown[0]
    assert list(saved(sandbox, "t")["state"]["subjects"]) == ["notifications.agent.t"]


def test_no_empty_unsubscribe_is_sent_and_no_private_topic_registered(listener, start):
    session = start()
    assert session.call("envoy_unsubscribe") == {"removed": []}
    private = ["notifications.agent.other", "notifications.*.x", "notifications.envoy.>"]
    assert len(session.call("envoy_subscribe", topics=private)["warnings"]) == 3
    assert listener.topics["s"] == {INBOX, "notifications.envoy"}
    session.call("envoy_unsubscribe", topics=["notifications.agent.other", INBOX])
    assert not listener.bodies("/v1/interests/unsubscribe")


def test_state_files_round_trip_with_the_original(sandbox, listener, start):
    now = int(time.time() * 1000)
    theirs = {
        "state": {
            "stream_id": "st-1",
            "stream_created": "2026-10-01T08:00:00.5Z",
            "subjects": {"notifications.agent.a:b/c": {"since": 10, "after": 41}, PR: {}},
        },
        "ledger": [
            {"event_id": "e1", "dedupe_key": "github.d-1", "at": now},
            {"dedupe_key": "k", "at": now},
        ],
        "consumer": {"resume": {"stream_id": "st-1", "seq": 57}, "follows": {PR: now - 5}},
    }
    path = sandbox.data / "replay-a%3Ab%2Fc.json"
    path.write_text(json.dumps(theirs))
    listener.last_seq = 57
    session = start("a:b/c")
    listener.publish(PR, "known", event_id="e1")
    listener.wait_done(listener.publish(PR, "fresh", event_id="e2", dedupe_key="free-form"))
    session.stop()
    text = path.read_text()
    ours = json.loads(text)
    assert len(session.shown) == 1
    assert text == json.dumps(ours, separators=(",", ":")) + "\n"
    added = ours["ledger"].pop()
    assert (set(added), type(added["at"])) == ({"event_id", "at"}, int)
    theirs["consumer"]["resume"]["seq"] = 59
    assert ours == theirs
    assert path.stat().st_mode & 0o777 == 0o600
    assert not path.with_suffix(".journal").exists()
