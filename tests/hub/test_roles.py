"""Roles, forwards to an inbox, and the exceptions that report a failed one."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.hub import new_id, ok
from support.sandbox import eventually


@pytest.fixture
def role():
    return new_id()


def claim(hub, name, role, **fields):
    return hub.post("/v1/roles/set", {"session_id": name, "role": role, **fields})


def core_session(hub, *, confirms, **fields):
    """Its id, and the messages on its inbox."""
    name, connection = new_id(), hub.connect()

    async def confirm(message):
        await connection.client.publish(message.reply, b"")

    heard = connection.subscribe(f"notifications.agent.{name}", confirm if confirms else None)
    hub.register(name, **fields)
    return name, heard


def test_a_hard_claim_moves_the_role_and_a_soft_one_does_not(hub, role):
    first, second = (hub.register(new_id())["session_id"] for _ in range(2))
    assert ok(claim(hub, first, role, soft=True))["topics"][-1] == f"notifications.role.{role}"
    refused = claim(hub, second, role, soft=True)
    assert (refused.status_code, refused.json()["holder"]) == (409, first)
    ok(claim(hub, second, role))
    assert ok(hub.get(f"/v1/roles/{role}"))["holder"] == second
    assert [hub.sessions()[name]["roles"] for name in (first, second)] == [[], [role]]
    assert claim(hub, new_id(), role).json() == {"error": "session is not registered"}


def test_of_many_soft_claims_at_once_one_wins(hub, role):
    names = [hub.register(new_id())["session_id"] for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda name: claim(hub, name, role, soft=True).status_code, names)
    assert sorted(answers) == [200] + [409] * 7


def test_a_soft_claim_takes_over_from_the_same_process_only(hub, role):
    old, same, other = (
        hub.register(new_id(), client_instance_id=instance)["session_id"] for instance in "aab"
    )
    ok(claim(hub, old, role))
    assert claim(hub, other, role, soft=True, previous_session_id=old).status_code == 409
    ok(claim(hub, same, role, soft=True, previous_session_id=old))


def test_a_killed_holder_has_lapsed_and_yields(hub, role):
    holder, next_one = hub.receiver(), hub.receiver()
    assert hub.get(f"/v1/roles/{role}").json()["reason"] == "unclaimed"
    ok(claim(hub, holder.id, role))
    holder.vanish()
    eventually(lambda: hub.get(f"/v1/roles/{role}").json().get("reason") == "holder_lapsed", 5)
    body = {"topic": f"notifications.role.{role}", "message": "anyone?", "keep": False}
    assert hub.post("/v1/messages/publish", body).status_code == 404
    ok(claim(hub, next_one.id, role, soft=True))


@pytest.mark.parametrize("everything", [False, True])
def test_unsubscribing_releases_only_ones_own_role(hub, role, everything):
    holder, other = (hub.register(new_id())["session_id"] for _ in range(2))
    ok(claim(hub, holder, role))
    topics = [] if everything else [f"notifications.role.{role}"]
    for name, status in ((other, 200), (holder, 404)):
        ok(hub.post("/v1/interests/unsubscribe", {"session_id": name, "topics": topics}))
        assert hub.get(f"/v1/roles/{role}").status_code == status


def test_a_role_message_is_stored_for_the_holder_once_and_has_a_receipt(hub, role):
    holder, topic = hub.receiver(), f"notifications.role.{role}"
    ok(claim(hub, holder.id, role))
    sent, again = (hub.publish(topic, "review", dedupe_key="pr-7") for _ in range(2))
    assert (sent["holder"], again["event_id"]) == (holder.id, sent["event_id"])
    assert holder.settled() == ["review"]
    forward = holder.frames[0].envelope
    assert (forward["topic"], forward["dedupe_key"]) == (topic, "envoy.role.forward.pr-7")
    assert hub.receipt(sent["event_id"], wait=20)["state"] == "delivered"
    steer = {"topic": topic, "message": "m", "payload": '{"delivery": {"mode": "steer"}}'}
    assert hub.post("/v1/messages/publish", steer).json()["reason"] == "capability"


def test_mail_to_a_role_that_its_sender_holds_is_delivered(hub, role):
    holder = hub.receiver()
    ok(claim(hub, holder.id, role))
    sent = hub.publish(f"notifications.role.{role}", "my build ended", source_session=holder.id)
    assert holder.settled() == ["my build ended"]
    assert hub.receipt(sent["event_id"], wait=20)["state"] == "delivered"


def test_mail_for_a_role_with_no_holder_waits_for_the_next_and_goes_to_one(hub, role):
    def publish(text):
        body = {"topic": f"notifications.role.{role}", "message": text}
        answer = hub.post("/v1/messages/publish", body)
        return answer.status_code, answer.json().get("kept_reason"), answer.json()["event_id"]

    *kept, event_id = publish("1")
    assert (kept, hub.receipt(event_id)["state"]) == ([202, "unclaimed"], "stored")
    publish("2")
    first, second = hub.receiver(), hub.receiver()
    ok(claim(hub, first.id, role))
    assert publish("3")[0] == 200
    assert first.settled() == ["1", "2", "3"]
    assert "kept_at" in first.frames[0].envelope
    assert hub.receipt(event_id, wait=20)["state"] == "delivered"
    hub.delete(f"/v1/sessions/{first.id}")
    assert publish("4")[:2] == (202, "holder_lapsed")
    first.register()
    assert first.settled() == ["1", "2", "3", "4"]
    ok(claim(hub, second.id, role))
    assert second.settled() == []


def test_a_session_without_a_relay_must_confirm_a_forward(hub, role):
    team = f"notifications.team.{role}"
    prompt, heard = core_session(hub, confirms=True, topics=[team])
    deaf, unanswered = core_session(hub, confirms=False, topics=[team])
    ok(claim(hub, deaf, role))
    bodies = [{"topic": topic, "message": "m"} for topic in (team, f"notifications.role.{role}")]
    with ThreadPoolExecutor() as pool:
        to_team, to_role = pool.map(lambda body: hub.post("/v1/messages/publish", body), bodies)
    assert (to_team.status_code, to_role.status_code) == (504, 504)
    assert to_team.json()["delivered"] == [prompt]
    assert to_team.json()["undelivered"] == [{"session_id": deaf, "reason": "receipt_timeout"}]
    assert (to_role.json()["reason"], to_role.json()["attempts"]) == ("receipt_timeout", 2)
    assert (len(heard), len(unanswered)) == (1, 4)


def test_an_ad_hoc_topic_reaches_subscribers_and_followers_but_not_the_sender(hub, role):
    topic = f"notifications.team.{role}"
    live = hub.connect().subscribe(topic)
    sender, follower = (hub.receiver(topics=[topic]) for _ in range(2))
    sent = hub.publish(topic, "standup", source_session=sender.id)
    assert sent.pop("recipients") == 1
    assert hub.publish(f"notifications.taem.{role}", "a typo")["recipients"] == 0
    assert json.loads(eventually(lambda: live)[0].data) == sent
    assert follower.wait_for("standup").envelope == sent
    assert sender.settled() == []


def test_what_another_program_publishes_is_forwarded_or_reported(hub, role):
    program = hub.admin()
    reports = program.subscribe("notifications.envoy.exceptions.>")
    envelope = {"event_id": new_id(), "payload_summary": "straight", "dedupe_key": role}
    subjects = [f"notifications.role.{role}", f"notifications.agent.{new_id()}"]
    for subject in subjects:
        program.publish(subject, json.dumps(envelope).encode())
    eventually(lambda: len(reports) == 2)
    found = [json.loads(json.loads(report.data)["payload"]) for report in reports]
    assert {(r["original_topic"], r["reason"]) for r in found} == {
        (subject, "no_holder") for subject in subjects
    }
    holder = hub.receiver()
    ok(claim(hub, holder.id, role))
    program.publish(subjects[0], json.dumps(envelope).encode())
    assert holder.wait_for("straight").envelope["topic"] == subjects[0]
