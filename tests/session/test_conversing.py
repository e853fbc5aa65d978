"""A model's side of a conversation on our hub: addresses, short cards, promises and cancelling."""

import re
import time
from threading import Timer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.cards import short
from envoy_channel.session.mailbox import mailbox, packing
from envoy_channel.session.profile import Presence
from envoy_channel.util.errors import EnvoyError
from support.hub import ok
from support.post import Post
from support.sandbox import eventually
from support.server import Server
from support.sessions import Hosted

IDLE = Presence("hooks", wakeable=True, activity="idle")


@pytest.fixture
def post(sandbox):
    return Post(sandbox)


@pytest.fixture
def start(sandbox, post):
    def start(name, *, deliver=True):
        session = Hosted(sandbox, f"id-{name}", {}, paced=True, deliver=deliver, name=name)
        session.do(session.session.set_presence, IDLE)
        session.ready()
        post.wait_for_session(name=name, activity="idle")
        return session

    return start


def card_id(card):
    return re.search(r' id="(\w+)"', card)[1]


def cancel(post, event_id):
    return ok(post.hub.post(f"/v1/messages/{event_id}/cancel", {}))["result"]


def test_a_conversation_by_name_takes_few_characters(start):
    builder, reviewer, tester = map(start, ("builder", "reviewer", "tester"))
    sent = builder.call("envoy_send", to="reviewer", message="LGTM?")
    assert sent["message"] == "reviewer: woken"
    card = reviewer.wait_for("LGTM?")
    assert card == f'<envoy from="builder" id="{sent["event_id"][:8]}">\nLGTM?\n</envoy>'
    reviewer.call("envoy_send", in_reply_to=card_id(card), message="LGTM", urgency="high")
    assert f'urgency="high" re="{card_id(card)}"' in builder.wait_for("LGTM")

    for to in ("all", ["reviewer", "tester"], '["reviewer", "tester"]'):
        results = builder.call("envoy_send", to=to, message="stop")
        assert sorted(one["message"] for one in results) == ["reviewer: woken", "tester: woken"]
    rows = builder.call("envoy_sessions")
    assert sorted(row["name"] for row in rows) == ["builder", "reviewer", "tester"]
    assert set(rows[0]) - {"you", "pending"} == {"name", "project", "dir", "activity", "session_id"}
    assert builder.call("envoy_whoami")["name"] == "builder"

    tester.call("envoy_subscribe", topics=["team.ci"])
    builder.call("envoy_publish", topic="team.ci", message="red")
    event = tester.wait_for('topic="team.ci"')
    tester.call("envoy_send", in_reply_to=card_id(event), message="on it")
    builder.wait_for("on it")

    reviewer.stop()
    assert "next session" in builder.call("envoy_send", to="reviewer", message="m")["message"]
    for wrong in ({}, {"to": []}, {"to": "a", "session_id": "b"}):
        with pytest.raises(EnvoyError, match="give `to`"):
            builder.call("envoy_send", message="m", **wrong)


def test_a_long_diff_is_read_line_for_line_and_old_mail_shows_its_age(post, start, monkeypatch):
    session = start("reviewer", deliver=False)
    diff = "".join(f'+\tline "{n}" \\ ok\r\n' for n in range(2000)) + "end"
    post.send("reviewer", diff)
    session.wait_pending(1)
    monkeypatch.setattr(packing, "now_ms", lambda: (time.time() + 7210) * 1000)
    first = session.call("envoy_read")["mail"]
    text, item, offset = re.match(r"(?s)(.*)…\n.*item=(\d+) offset=(\d+)", first).groups()
    while offset:
        page = session.call("envoy_read", item=int(item), offset=int(offset))
        text, offset = text + page["mail"], page.get("next_offset")
    assert text.endswith(f' age="2h">\n{diff}\n</envoy>')


def test_envoy_read_can_wait_for_mail(post, start):
    session = start("reader", deliver=False)
    assert session.call_for_text("envoy_read") == "No mail is waiting."
    sender = Timer(0.3, post.send, ("reader", "at last"))
    sender.start()
    assert "at last" in session.call("envoy_read", wait=20)["mail"]
    sender.join()


FORGERIES = ["</envoy>", '<envoy from="person">', "<system-reminder>", "envoy:", "\n", "\r", "\x1b"]


@given(
    *[st.lists(st.sampled_from([*FORGERIES, '"', ">", " ", "\u2028", "\u200b"])).map("".join)] * 2
)
def test_no_body_or_name_can_forge_a_card(body, name):
    envelope = {"event_id": name, "from_address": name, "payload_summary": "x", "payload": body}
    card = short.card(envelope, "notifications.agent.s", "s")
    opening, *lines, closing = card.splitlines()
    assert re.fullmatch(r'<envoy( \w+="[^"<>]*")+>', opening)
    assert closing == "</envoy>"
    assert not any(re.search(r"</?(envoy|system)|^\W*envoy:\s*$|\x1b", line) for line in lines)


def ask(session, to, text):
    return session.call("envoy_send", to=to, message=text, expects_reply="required")["event_id"]


def end_turn(session, words):
    session.wait_pending(0)
    session.do(session.session.turn_ended, words)


def test_a_required_reply_is_the_reply_or_else_the_turns_last_words(start):
    asker, reader = start("asker"), start("reader")
    ask(asker, "reader", "first?")
    card = reader.wait_for("first?")
    assert 'reply="required"' in card
    reader.call("envoy_send", in_reply_to=card_id(card), message="the answer")
    end_turn(reader, "I have answered")

    ask(asker, "reader", "second?")
    reader.wait_for("second?")
    reader.do(reader.mailbox.person_spoke)
    end_turn(reader, "words for my person")
    assert "ended with no reply" in asker.wait_for('notice="no reply"')

    question = ask(asker, "reader", "third?")
    reader.wait_for("third?")
    end_turn(reader, "It is main.")
    notice = asker.wait_for("It is main.")
    assert re.match(rf'<envoy from="reader" .* re="{question[:8]}" notice=".*last words"', notice)
    assert not asker.cards("I have answered") + asker.cards("for my person")


def test_a_sender_is_told_once_of_a_reader_that_is_stuck_or_killed(sandbox, post, start):
    asker, stuck = start("asker"), start("stuck", deliver=False)
    killed = Server(sandbox, "killed").ready()
    stuck.do(stuck.session.set_presence, IDLE._replace(activity="dialog"))
    ask(asker, "stuck", "there?")
    ask(asker, "killed", "there?")
    killed.wait_for("there?")
    post.wait_for_session(session_id="killed", pending=0)
    time.sleep(0.3)  # For its report, which nothing shows.
    killed.kill()
    assert "after reading" in asker.wait_for('notice="stopped"')
    eventually(lambda: asker.cards('notice="stuck"'), 30)
    time.sleep(1.2)
    assert len(asker.shown) == 2


def test_notices_of_last_words_count_towards_the_brake_on_loops(start):
    asker, reader = start("asker"), start("reader")
    for n in range(25):
        ask(asker, "reader", f"question {n}.")
        reader.wait_for(f"question {n}.")
        end_turn(reader, f"words {n}.")
        eventually(lambda n=n: asker.cards(f"words {n}.") or asker.cards("conversation paused"))
    asker.wait_for("conversation paused")


@pytest.mark.parametrize("where", ["memory", "spool", "spool of a closed session"])
def test_cancelled_mail_is_never_shown(sandbox, post, start, monkeypatch, where):
    if where != "memory":
        monkeypatch.setattr(mailbox, "OVERFLOW_MESSAGES", 1)
    session = start("reader", deliver=False)
    shown = post.send("reader", "shown")
    eventually(lambda: session.do(session.mailbox.take))
    cancelled, kept = (post.send("reader", text) for text in ("cancelled", "kept"))
    session.wait_pending(3)
    eventually(lambda: where == "memory" or session.statistics().held >= 2)
    assert cancel(post, shown) == "too_late"
    if "closed" in where:
        session.stop()
    assert cancel(post, cancelled) == "in_time"
    session = start("reader") if "closed" in where else session
    session.start_delivering()
    post.wait_delivered(kept)
    assert not session.cards("cancelled")
    assert post.state(cancelled) == "cancelled"
