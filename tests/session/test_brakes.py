"""Pacing: what wakes the model, what is condensed, and that none of it is dropped."""

import re
import sqlite3

import pytest

from envoy_channel.cards.digest import BUDGET
from envoy_channel.session.mailbox import spool, spool_file
from envoy_channel.session.mailbox.brakes import FloodBrake, LoopBrake
from envoy_channel.session.profile import Presence
from envoy_channel.util.errors import EnvoyError
from support.listener_standin import envelope
from support.sandbox import eventually
from support.sessions import ON_BOTH

PR = "notifications.github.acme.app.pr.7"
ROOM = 9000


@pytest.fixture
def paced(start):
    return start(paced=True, deliver=False)


def take(session):
    batch = eventually(lambda: session.do(session.mailbox.take, ROOM))
    session.do(session.mailbox.confirm, batch)
    return batch.text


def wakes(session):
    return session.do(lambda: session.mailbox.has_waking_mail)


def test_low_urgency_wakes_nobody_and_comes_with_the_next_turn(listener, paced):
    seq = listener.send("s", "no hurry", urgency="low")
    paced.wait_pending(1)
    assert not wakes(paced)
    assert listener.answers[seq] == ["received"]
    assert "no hurry" in take(paced)


@ON_BOTH
def test_urgent_mail_goes_first_then_direct_mail_then_events(listener, paced):
    paced.call("envoy_subscribe", topics=[PR])
    listener.publish(PR, "m-event")
    listener.send("s", "m-one")
    listener.send("s", "m-two")
    listener.send("s", "m-urgent", urgency="blocking")
    paced.wait_pending(4)
    assert re.findall(r"m-\w+", take(paced)) == ["m-urgent", "m-one", "m-two", "m-event"]


def test_a_flood_becomes_one_digest_behind_direct_mail_and_can_be_paged(sandbox, listener, paced):
    paced.call("envoy_subscribe", topics=[f"{PR}.>"])
    listener.live = False
    for n in range(25_000):
        listener.publish(f"{PR}.kind{n % 40}", f"event {n}.")
    listener.send("s", "direct mail")
    paced.wait_pending(25_001)
    text = take(paced)
    if "digest" not in text:  # The flood had not paused yet.
        text += take(paced)
    assert text.index("direct mail") < text.index("events: 25000")
    assert len(text) < BUDGET + 500
    assert paced.call("envoy_status")["pending"] == 0
    eventually(lambda: not listener.consumers["s"].open)
    pages = [paced.call("envoy_read") for _ in range(2)]
    numbers = [int(n) for page in pages for n in re.findall(r"event (\d+)\.", page["mail"])]
    assert numbers == list(range(len(numbers)))
    assert pages[1]["more"] == 25_000 - len(numbers)
    assert (sandbox.state / "spool" / "s.sqlite").stat().st_mode & 0o777 == 0o600


def test_held_mail_frees_the_window_and_survives_a_restart_in_order(
    sandbox, listener, paced, start
):
    for n in range(1500):
        listener.send("s", f"mail {n}.", source_session=f"sender{n % 20}")
    paced.wait_pending(1500)
    assert listener.answers[1] == ["received", "held", "done"]
    paced.stop()
    again = start(paced=True)
    again.wait_for("mail 1499.")
    assert re.findall(r"mail (\d+)\.", "".join(again.shown)) == [str(n) for n in range(1500)]
    again.stop()
    assert list((sandbox.state / "spool").iterdir()) == []


@ON_BOTH
def test_held_mail_follows_the_session_through_clear(listener, paced):
    for n in range(300):
        listener.send("s", f"mail {n}.", source_session=f"sender{n % 20}")
    paced.wait_pending(300)
    paced.do(paced.session.switch, "t", cleared=True)
    paced.ready().start_delivering()
    paced.wait_for("mail 299.")
    assert re.findall(r"mail (\d+)\.", "".join(paced.shown)) == [str(n) for n in range(300)]


@ON_BOTH
def test_a_large_card_is_cut_and_read_whole_by_its_pointer(sandbox, listener, paced):
    body = "".join(f"line{n} " for n in range(8000))
    listener.send("s", "large", payload=body)
    listener.send("s", "behind it")
    paced.wait_pending(2)
    text = take(paced)
    assert len(text) <= ROOM
    assert "behind it" in take(paced)
    item, whole, page = int(re.search(r"item=(\d+)", text)[1]), "", {"next_offset": 0}
    while "next_offset" in page:
        page = paced.call("envoy_read", item=item, offset=page["next_offset"])
        whole += page["mail"]
    assert body in whole
    with pytest.raises(EnvoyError, match="read already"):
        paced.call("envoy_read", item=item)
    assert b"line7999" not in (sandbox.state / "spool" / "s.sqlite").read_bytes()


@ON_BOTH
def test_a_cut_card_that_is_given_back_is_still_pending(listener, paced):
    listener.send("s", "large", payload="x" * 20_000)
    paced.wait_pending(1)
    paced.do(paced.mailbox.give_back, paced.do(paced.mailbox.take, ROOM))
    assert paced.call("envoy_status")["pending"] == 1
    assert "item=" in take(paced)


@ON_BOTH
def test_a_cut_card_can_be_read_before_its_route_has_confirmed_it(listener, paced):
    listener.send("s", "large", payload="x" * 12_000 + " the end")
    paced.wait_pending(1)
    start = paced.do(paced.mailbox.take, ROOM)
    assert "the end" not in start.text
    assert paced.statistics().unread == 1
    assert "the end" in paced.call("envoy_read")["mail"]
    paced.do(paced.mailbox.confirm, start)
    counts = paced.statistics()
    assert (counts.pending, counts.cut, counts.unread) == (0, 0, 0)


def test_a_page_that_cuts_a_message_does_not_ask_for_another_page(listener, paced):
    listener.send("s", "large", payload="x" * 30_000)
    paced.wait_pending(1)
    assert "item=" in paced.do(paced.mailbox.read, ROOM).text
    assert paced.statistics().unread == 0


@ON_BOTH
def test_mail_set_aside_is_pending_but_only_read_on_request(listener, paced, start):
    listener.send("s", "fate unknown")
    paced.wait_pending(1)
    paced.do(paced.mailbox.set_aside, paced.do(paced.mailbox.take, ROOM))
    paced.stop()
    again = start(paced=True, deliver=False)
    assert (wakes(again), again.call("envoy_status")["pending"]) == (False, 1)
    assert "fate unknown" in again.call("envoy_read")["mail"]
    assert again.call("envoy_status")["pending"] == 0


@ON_BOTH
def test_envoy_read_respects_a_choice_to_turn_inbound_off(listener, paced):
    paced.do(paced.session.set_presence, Presence(refused=True, note="crossSessionInbound"))
    listener.send("s", "stays")
    paced.wait_pending(1)
    with pytest.raises(EnvoyError, match="crossSessionInbound"):
        paced.call("envoy_read")


def test_held_events_expire(listener, paced, start):
    paced.call("envoy_subscribe", topics=[PR])
    for _ in range(300):
        listener.publish(PR, "event")
    paced.wait_pending(300)
    eventually(lambda: listener.answers[1][-1] == "done")
    held = paced.statistics().held
    paced.stop()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "EVENTS_MS", 0)
        start(paced=True, deliver=False).wait_pending(300 - held)


@ON_BOTH
def test_a_spool_of_a_later_release_is_left_alone(sandbox, listener, start):
    path = sandbox.folder("home/.local/state/claude-envoy/spool") / "s.sqlite"
    with sqlite3.connect(path) as db:
        db.execute(f"PRAGMA user_version = {spool_file.VERSION + 1}")
    before = path.read_bytes()
    session = start(paced=True)
    listener.send("s", "still delivered")
    session.wait_for("still delivered")
    session.stop()
    assert path.read_bytes() == before


def test_two_agents_answering_each_other_stop_and_both_are_told(listener, start):
    pair = {name: start(name, paced=True, deliver=False) for name in "ab"}
    told, speaker, hearer, turns = set(), "a", "b", 0
    pair["a"].call("envoy_send", session_id="b", message="go")
    while turns < 4 * LoopBrake.ROUNDS:
        sent = listener.last_seq
        eventually(lambda sent=sent: listener.answers[sent])
        if not wakes(pair[hearer]):
            break
        text = take(pair[hearer])
        if "have answered each other" in text:
            told.add(hearer)
            eventually(
                lambda: any(b["source"] == "envoy" for b in listener.bodies("/v1/messages/send"))
            )
        pair[hearer].call("envoy_send", session_id=speaker, message="and you")
        speaker, hearer, turns = hearer, speaker, turns + 1
    assert 2 * LoopBrake.ROUNDS <= turns < 2 * LoopBrake.ROUNDS + 4
    assert told == {"a", "b"}
    for name, session in pair.items():
        while wakes(session):
            take(session)
        listener.send(name, "a person", source="human")
        eventually(lambda session=session: wakes(session))
        take(session)
    pair["a"].do(pair["a"].mailbox.person_spoke)
    pair["b"].call("envoy_send", session_id="a", message="again")
    eventually(lambda: wakes(pair["a"]))


def test_a_sender_that_is_not_answered_is_never_braked(listener, paced):
    for n in range(3 * LoopBrake.ROUNDS):
        listener.put(
            "notifications.agent.s", envelope("notifications.agent.s", f"n{n}", source_session="p")
        )
        eventually(lambda: wakes(paced))
        take(paced)


def test_a_steady_stream_of_events_stays_within_its_allowance():
    brake, waiting, whole, digests = FloodBrake(), 0, 0, 0
    for tick in range(3000):  # Five events a second for ten minutes, taken as soon as allowed.
        now = tick / 5
        brake.arrived(now)
        waiting += 1
        if brake.due(waiting, now) <= now:
            if brake.is_flood(waiting, now):
                brake.digested(now)
                digests += 1
            else:
                brake.shown(waiting, now)
                whole += waiting
            waiting = 0
    assert whole <= FloodBrake.ALLOWANCE + 600 / FloodBrake.REFILL
    assert 0 < digests <= 600 / FloodBrake.SPACING
