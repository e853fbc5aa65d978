"""A change of id at an awkward moment: no mail is stranded, and none goes to a stranger."""

import re
import time

import pytest

from envoy_channel.session.legacy import core_mode
from envoy_channel.session.mailbox import mailbox
from envoy_channel.util.errors import EnvoyError
from support.sandbox import eventually
from support.sessions import ON_BOTH

PR = "notifications.github.acme.app.pr.7"


def switch(session, *steps):
    """Several in one turn of the loop, so that no id but the last gets to start."""

    async def all_at_once():
        for session_id, cleared in steps:
            await session.session.switch(session_id, cleared=cleared)

    session.do(all_at_once)
    return session.ready()


@ON_BOTH
def test_mail_left_by_a_resume_is_not_inherited_through_a_later_clear(listener, start, monkeypatch):
    monkeypatch.setattr(mailbox, "OVERFLOW_MESSAGES", 1)
    start("busy")
    session = start(paced=True, deliver=False)
    session.call("envoy_subscribe", topics=[PR])
    seq = listener.send("s", "for the first conversation")
    eventually(lambda: session.statistics().held)
    listener.wait_held(seq)
    switch(session, ("busy", False))
    switch(session, ("t", True))
    assert session.call("envoy_status")["pending"] == 0
    assert session.call("envoy_list")["topics"] == ["notifications.agent.t"]
    switch(session, ("s", False)).wait_pending(1)


def test_a_resumed_conversation_does_not_succeed_one_that_was_cleared_before_it(listener, start):
    session = start()
    listener.broken["/"] = 503
    switch(session, ("t", True))
    switch(session, ("other", False))
    listener.broken.clear()
    eventually(lambda: list(listener.entries) == ["other"])
    assert "previous_session_id" not in listener.entries["other"]


def test_mail_of_a_cleared_id_reaches_its_successor_after_a_stop(listener, start):
    session = start(deliver=False)
    listener.send("s", "open at the clear")
    session.wait_pending(1)
    switch(session, ("t", True)).stop()
    again = start("t")
    again.wait_for("open at the clear")
    eventually(lambda: not again.session.connection.state.previous_ids)
    again.stop()
    start("t")
    assert "previous_session_id" not in listener.registrations[-1]


def test_mail_of_a_cleared_id_is_asked_for_until_the_listener_answers(listener, start, monkeypatch):
    monkeypatch.setattr(core_mode, "REST_SECONDS", 0.02)
    session = start()
    listener.relaying = listener.live = False
    listener.send("s", "never relayed")
    listener.broken["/v1/replay"] = 503
    switch(session, ("t", True))
    eventually(lambda: len(listener.bodies("/v1/replay")) > 1)
    listener.broken.clear()
    session.wait_for("never relayed")


def test_a_refused_deregistration_does_not_keep_the_new_id_from_registering(listener, start):
    session = start()
    listener.broken["/v1/sessions/s"] = 403
    switch(session, ("t", True))
    assert "t" in listener.entries


@ON_BOTH
def test_a_call_that_outlives_its_id_does_not_register_that_id_again(listener, start):
    session = start()
    old = session.session.connection
    switch(session, ("t", True))
    with pytest.raises(EnvoyError, match="call it again"):
        session.do(old.topics.follow, [PR])
    assert list(listener.entries) == ["t"]


def test_mail_that_comes_as_a_conversation_is_left_is_not_shown_in_the_next(listener, start):
    listener.mode = "core"
    session = start()
    listener.send("s", "caught up")
    session.wait_for("caught up")

    async def leave_as_mail_comes():
        await session.session.switch("t", cleared=False)
        listener.send("s", "for the first")
        time.sleep(0.05)  # It reaches the socket before the loop runs again.

    session.do(leave_as_mail_comes)
    session.ready()
    listener.send("t", "for the second")
    session.wait_for("for the second")
    assert not session.cards("for the first")
    switch(session, ("s", False)).wait_for("for the first")


@ON_BOTH
@pytest.mark.parametrize("cleared", [True, False])
def test_there_and_back_with_a_batch_out_loses_nothing(listener, start, cleared):
    session = start(deliver=False)
    seqs = [listener.send("s", text) for text in ("out", "waiting")]
    session.wait_pending(2)
    batch = session.take_one()
    switch(session, ("t", cleared), ("s", cleared))
    session.do(session.mailbox.give_back, batch)
    session.start_delivering()
    for seq in seqs:
        listener.wait_done(seq)
    assert [card.count("summary: out") for card in session.shown] == [1, 0]


def test_a_clear_before_the_first_registration_keeps_the_topics_and_role(listener, start):
    session = start()
    session.call("envoy_subscribe", topics=[PR])
    session.call("envoy_role_set", role="qa")
    session.stop()
    listener.broken["/"] = 503
    session = switch(start(), ("t", True), ("u", True))
    listener.broken.clear()
    eventually(lambda: listener.roles == {"qa": "u"})
    assert PR in listener.topics["u"]


def test_a_cleared_id_keeps_no_copy_of_the_ledger_that_it_inherited(sandbox, listener, start):
    session = start()
    for old, new in ("st", "tu", "uv"):
        seq = listener.send(old, "mail", event_id=f"to-{old}")
        listener.wait_done(seq)
        switch(session, (new, True))
    kept = {
        name: re.findall(r"to-(\w)", (sandbox.data / f"replay-{name}.json").read_text())
        for name in "tuv"
    }
    assert kept == {"t": ["t"], "u": ["u"], "v": ["s", "t", "u"]}
