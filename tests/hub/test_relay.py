"""The relay protocol, against a session that answers by hand."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from envoy_channel.hub.mail.window import FRAMES
from support.hub import new_id, ok
from support.sandbox import eventually

SILENT, SLOW = (), ("received",)


def topic():
    return f"notifications.github.acme.{new_id()}.pr.7"


def test_a_frame_is_the_stored_envelope_with_the_relays_headers(hub):
    receiver = hub.receiver()
    sent = hub.send(receiver.id, "hello\nthere")
    frame = receiver.wait_for("hello")
    assert frame.envelope.items() <= sent.items()
    assert frame.headers["Envoy-Subject"] == f"notifications.agent.{receiver.id}"
    assert frame.headers["Envoy-Stream-Id"] == receiver.registration["delivery"]["stream_id"]
    assert frame.headers["Envoy-Delivered"] == "1"
    stored_at = datetime.fromisoformat(frame.headers["Envoy-Stored-At"]).timestamp()
    assert abs(stored_at - sent["issued_at"] / 1000) < 10


def test_no_session_is_relayed_anothers_inbox(hub):
    other = hub.receiver()
    wide = ["notifications.agent.*", f"notifications.agent.{other.id}", "notifications.*.>"]
    curious = hub.receiver(topics=wide)
    hub.send(other.id, "private")
    other.wait_for("private")
    assert curious.settled() == []
    assert len(curious.registration["warnings"]) == len(wide)


def test_nak_brings_a_frame_again_on_a_new_unguessable_subject(hub):
    receiver = hub.receiver(answers=SLOW)
    hub.send(receiver.id, "again")
    first = receiver.wait_for("again")
    receiver.answer(first, "nak")
    second = receiver.wait_for("again", 2)
    assert (second.seq, second.headers["Envoy-Delivered"]) == (first.seq, "2")
    tokens = [int(frame.reply.rpartition(".")[2], 16) for frame in (first, second)]
    assert abs(tokens[0] - tokens[1]) > 2**48


def test_a_new_epoch_brings_back_only_what_is_not_done(hub):
    receiver = hub.receiver(answers=SLOW)
    for text in "abc":
        hub.send(receiver.id, text)
    receiver.wait_for("c")
    receiver.answer(receiver.wait_for("b"), "done")
    eventually(lambda: hub.sessions()[receiver.id]["pending"] == 2)
    receiver.register()
    receiver.register(new_epoch=True)
    assert receiver.settled() == list("abcac")
    current = [f.headers["Envoy-Epoch"] == receiver.delivery["epoch"] for f in receiver.frames]
    assert current[:5] == [False, False, False, True, True]


def test_a_late_done_counts_even_after_the_goodbye(hub):
    receiver = hub.receiver(answers=SLOW)
    sent = hub.send(receiver.id, "late")
    frame = receiver.wait_for("late")
    hub.delete(f"/v1/sessions/{receiver.id}")
    receiver.answer(frame, "nonsense", " done\n")
    assert hub.receipt(sent["event_id"], wait=20)["state"] == "delivered"


def test_silence_is_met_with_a_repeat_but_received_buys_time(hub):
    silent, slow = hub.receiver(answers=SILENT), hub.receiver(answers=SLOW)
    hub.send(slow.id, "once")
    began = time.monotonic()
    hub.send(silent.id, "twice")
    silent.wait_for("twice", 2)
    assert time.monotonic() - began >= 3
    assert slow.settled() == ["once"]


def test_a_full_window_holds_back_the_rest_in_order(hub):
    receiver, total = hub.receiver(answers=SLOW), FRAMES + 300
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: hub.send(receiver.id, str(n)), range(total)))
    eventually(lambda: len({frame.seq for frame in receiver.frames}) >= FRAMES)
    assert hub.sessions()[receiver.id]["pending"] == total
    assert len({frame.seq for frame in receiver.frames}) == FRAMES
    receiver.answers = ("done",)
    receiver.register(new_epoch=True)
    eventually(lambda: len({frame.seq for frame in receiver.frames}) == total)
    firsts = list(dict.fromkeys(frame.seq for frame in receiver.frames))
    assert firsts == sorted(firsts)


def test_blocking_mail_goes_ahead_of_a_full_window_and_of_an_old_queue(hub):
    receiver = hub.receiver(answers=SLOW)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: hub.send(receiver.id, str(n)), range(FRAMES + 20)))
    hub.send(receiver.id, "stop", urgency="blocking")
    receiver.wait_for("stop")
    receiver.vanish()
    hub.delete(f"/v1/sessions/{receiver.id}")
    back = hub.receiver(receiver.id)
    texts = back.settled()
    assert (texts[0], len(set(texts))) == ("stop", FRAMES + 21)
    eventually(lambda: hub.sessions()[back.id]["pending"] == 0)


def test_an_event_on_an_ad_hoc_topic_is_stored_once_for_all_its_followers(hub):
    name, admin = f"notifications.team.{new_id()}", hub.admin()
    followers = [hub.receiver(topics=[name]) for _ in range(3)]
    followers[0].vanish()
    before = admin.api("STREAM.INFO.ENVOY_NOTIFICATIONS")["state"]["last_seq"]
    assert hub.publish(name, "event")["recipients"] == 3
    assert admin.api("STREAM.INFO.ENVOY_NOTIFICATIONS")["state"]["last_seq"] == before + 1
    followers[0] = hub.receiver(followers[0].id)
    assert [follower.settled() for follower in followers] == [["event"]] * 3


def test_the_largest_message_that_is_stored_can_be_relayed(hub):
    name = "notifications.github.acme.app.pr." + "7" * 3990
    receiver = hub.receiver(topics=[name])
    body = {"topic": name, "message": "big", "payload": "x" * 1_000_000}
    refusal = hub.post("/v1/messages/publish", body)
    assert refusal.status_code == 413
    assert "the limit is 1000000" in refusal.json()["error"]
    overhead = int(refusal.json()["error"].split()[3]) - 1_000_000
    hub.publish(name, "big", payload="x" * (1_000_000 - overhead))
    assert len(receiver.wait_for("big").envelope["payload"]) == 1_000_000 - overhead


def test_a_topic_counts_from_its_follow_until_its_unfollow(hub):
    name, receiver = topic(), hub.receiver()
    hub.publish(name, "before")
    receiver.register(topics=[name, f"{name}.>", name.replace(".7", ".*")])
    hub.publish(name, "during")
    hub.publish(f"{name}.review", "below")
    hub.publish(topic(), "elsewhere")
    receiver.wait_for("below")
    unfollow = {"session_id": receiver.id, "topics": [f"{name}.>"]}
    ok(hub.post("/v1/interests/unsubscribe", unfollow))
    hub.publish(f"{name}.review", "after")
    assert receiver.settled() == ["during", "below"]


def test_a_stopped_session_gets_its_mail_and_topics_in_order_when_it_is_back(hub):
    stored, ad_hoc = topic(), f"notifications.team.{new_id()}"
    first = hub.receiver(topics=[stored, ad_hoc])
    first.vanish()
    hub.delete(f"/v1/sessions/{first.id}")
    hub.publish(stored, "1")
    hub.send(first.id, "2")
    hub.publish(ad_hoc, "3")
    hub.publish(stored, "4")
    assert hub.receiver(first.id).settled() == list("1234")


def test_resume_starts_a_new_relay_and_never_moves_an_existing_one(hub):
    name = new_id()
    hub.register(name)
    hub.send(name, "shown in core mode")
    asked = {"session_id": name, "subjects": [{"subject": f"notifications.agent.{name}"}]}
    stream = ok(hub.post("/v1/replay", asked))["stream"]
    hub.send(name, "missed")
    resume = {"stream_id": stream["id"], "seq": stream["last_seq"]}
    first = hub.receiver(name, answers=SLOW, resume=resume)
    seq = first.wait_for("missed").seq
    assert first.texts == ["missed"]
    first.vanish()
    assert hub.receiver(name, resume={**resume, "seq": seq}).settled() == ["missed"]


def test_an_id_that_is_no_single_token_is_told_to_use_core_mode(hub):
    answer = hub.register(f"a.{new_id()}", delivery={"consumer": True})
    assert answer["delivery"] == {"mode": "core", "reason": "invalid_session_id"}


class TestClear:
    def clear(self, hub, old, **options):
        old.vanish()
        hub.delete(f"/v1/sessions/{old.id}")
        return hub.receiver(**old.fields, previous_session_id=old.id, **options)

    def test_pending_and_future_mail_follow_a_line_of_clears(self, hub):
        name = topic()
        first = hub.receiver(answers=SLOW, topics=[name])
        hub.send(first.id, "shown")
        first.answer(first.wait_for("shown"), "done")
        pending = hub.send(first.id, "pending")
        hub.publish(name, "event")
        second = self.clear(hub, first, answers=SLOW)
        del second.fields["previous_session_id"]
        third = self.clear(hub, second)
        assert hub.send(first.id, "future")["state"] == "connected"
        hub.publish(name, "later event")
        assert third.settled() == ["pending", "event", "future", "later event"]
        assert third.frames[0].headers["Envoy-Subject"] == f"notifications.agent.{third.id}"
        assert hub.receipt(pending["event_id"], wait=20)["state"] == "delivered"
        assert {first.id, second.id}.isdisjoint(hub.sessions())

    def test_the_old_id_has_its_mail_again_once_it_is_resumed(self, hub):
        old = hub.receiver()
        new = self.clear(hub, old)
        resumed = hub.receiver(old.id)
        new.register()  # A heartbeat that still names the old id.
        hub.send(old.id, "mine")
        assert (resumed.settled(), new.settled()) == (["mine"], [])

    def test_naming_a_running_stranger_as_previous_takes_nothing(self, hub):
        stranger = hub.receiver()
        thief = hub.receiver(previous_session_id=stranger.id)
        hub.send(stranger.id, "mine")
        assert (stranger.settled(), thief.settled()) == (["mine"], [])
