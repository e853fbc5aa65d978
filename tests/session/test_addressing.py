"""A model can tell how a message reached it, and a topic means what it seems to."""

import pytest

from envoy_channel.util.errors import EnvoyError
from support.listener_standin import envelope
from support.post import Post
from support.sessions import ON_BOTH, Hosted

INBOX = "notifications.agent.s"
TEAM = "notifications.team.builds"


def test_a_card_names_the_topic_or_role_that_it_came_by(listener, start):
    session = start()
    session.call("envoy_subscribe", topics=[TEAM])
    listener.publish(TEAM, "heard")
    listener.put(INBOX, envelope(TEAM, "forwarded"))
    listener.put(INBOX, envelope("notifications.role.qa", "for the role"))
    listener.send("s", "direct")
    firsts = [session.wait_for(t).splitlines()[1] for t in ("heard", "forwarded", "role", "direct")]
    assert firsts == [f"  topic: {TEAM}"] * 2 + ["  to: you (role qa)", "  to: you (s)"]


@ON_BOTH
def test_a_topics_first_word_may_be_left_out(listener, start):
    session = start()
    assert TEAM in session.call("envoy_subscribe", topics=["team.builds"])["topics"]
    session.call("envoy_publish", topic="team.builds", message="green")
    session.wait_for("green")
    assert session.call("envoy_unsubscribe", topics=["team.builds"]) == {"removed": [TEAM]}


def test_a_send_to_a_title_says_where_ids_come_from_and_the_list_marks_the_caller(start):
    session, _ = start(), start("other")
    with pytest.raises(EnvoyError, match=r"no live session test.*envoy_sessions"):
        session.call("envoy_send", session_id="test", message="m")
    rows = session.call("envoy_sessions")
    assert [row["session_id"] for row in rows if row.get("you")] == ["s"]


def test_following_its_own_relay_and_leaving_it_does_not_stop_the_mail(listener, start):
    session = start()
    for name in ("envoy_subscribe", "envoy_unsubscribe"):
        session.call(name, topics=["notifications.envoy.deliver.s"])
    listener.live = False
    listener.send("s", "still relayed")
    session.wait_for("still relayed")


def test_on_the_local_hub_no_topic_overhears_anothers_relay(sandbox):
    post = Post(sandbox)
    nosy, other = (Hosted(sandbox, name, {}).ready() for name in ("nosy", "other"))
    nosy.call("envoy_subscribe", topics=["notifications.envoy.>"])
    post.wait_delivered(post.send("other", "private"))
    post.wait_delivered(post.send("nosy", "its own"))
    assert (len(other.cards("private")), nosy.cards("private")) == (1, [])
