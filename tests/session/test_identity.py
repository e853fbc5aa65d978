"""Roles and topics, through restarts and changes of id."""

import json

from support.sandbox import eventually
from support.sessions import ON_BOTH

PR = "notifications.github.acme.app.pr.7"


def role_file(sandbox, session_id):
    path = sandbox.data / "roles" / f"{session_id}.json"
    return json.loads(path.read_text()) if path.exists() else None


def test_a_role_is_restored_on_resume(sandbox, listener, start):
    session = start()
    session.call("envoy_role_set", role="qa")
    session.stop()
    listener.roles.clear()
    start()
    assert listener.roles == {"qa": "s"}
    assert role_file(sandbox, "s") == {"session_id": "s", "role": "qa"}


@ON_BOTH
def test_a_restore_never_takes_a_role_from_a_live_holder(sandbox, listener, start):
    session = start()
    session.call("envoy_role_set", role="qa")
    session.stop()
    start("other").call("envoy_role_set", role="qa")
    start()
    assert listener.roles == {"qa": "other"}
    assert role_file(sandbox, "s") is None


def test_a_lapsed_role_is_reasserted_and_a_taken_one_forgotten(sandbox, listener, start):
    session = start()
    session.call("envoy_role_set", role="qa")
    listener.roles.clear()
    session.heartbeat(listener)
    assert (listener.roles, session.session.roles.regained.is_set()) == ({"qa": "s"}, True)
    start("other").call("envoy_role_set", role="qa")
    session.heartbeat(listener)
    assert (listener.roles, role_file(sandbox, "s")) == ({"qa": "other"}, None)


def test_clear_carries_the_role_and_topics_even_twice_with_the_listener_down(
    sandbox, listener, start
):
    session = start()
    session.call("envoy_role_set", role="qa")
    session.call("envoy_subscribe", topics=[PR])
    listener.send("s", "shown before")
    session.wait_for("shown before")
    listener.broken["/"] = 503
    for new_id in ("t", "u"):
        session.do(session.session.switch, new_id, cleared=True)
        assert session.call("envoy_whoami")["session_id"] == new_id
        session.ready()
    listener.publish(PR, "published in between")
    listener.broken.clear()
    eventually(lambda: listener.roles == {"qa": "u"} and not role_file(sandbox, "s"))
    session.wait_for("in between")
    assert (list(listener.entries), len(session.shown)) == (["u"], 2)


@ON_BOTH
def test_resuming_another_conversation_leaves_this_ones_mail_behind(listener, start):
    session = start(deliver=False)
    session.call("envoy_subscribe", topics=[PR])
    listener.send("s", "for the first")
    session.wait_pending(1)
    session.do(session.session.switch, "t", cleared=False)
    session.start_delivering()
    eventually(lambda: list(listener.entries) == ["t"])
    assert (session.shown, listener.topics["t"]) == ([], {"notifications.agent.t"})
    session.do(session.session.switch, "s", cleared=False)
    session.wait_for("for the first")


def test_the_listeners_topics_are_adopted_once_and_strays_removed_after(listener, start):
    listener.topics["s"] = {PR, "a..b"}
    session = start()
    listener.publish(PR, "adopted")
    session.wait_for("adopted")
    listener.topics["s"].add("notifications.github.stray.x")
    session.heartbeat(listener)
    assert listener.topics["s"] == {"notifications.agent.s", PR}


def test_nothing_is_removed_before_the_listeners_topics_have_been_read(listener, start):
    listener.topics["s"] = {PR}
    listener.before["/v1/interests/s"] = lambda: listener.broken.update({"/v1/interests/s": 500})
    listener.before["/v1/interests/subscribe"] = listener.broken.clear
    session = start()
    session.heartbeat(listener)
    assert PR in listener.topics["s"]
