"""A cluster whose nodes' copies of a stream differ, as those of nats-server 2.9 come to."""

import contextlib
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import nats
import pytest

from envoy_channel.hub.store.numbering import DRIFT
from support.hub import Connection, ok
from support.sandbox import eventually
from support.team import Cluster

MAIL = "ENVOY_NOTIFICATIONS"
STATE = "KV_envoy_hub"
TOPIC = "notifications.team.ci"
STRANDED = 5
WAITING = [f"waits {number}" for number in range(40)]


def patiently(call):
    """The first answer of a call that fails while a stream has no leader."""

    def attempt():
        with contextlib.suppress(AssertionError, KeyError, httpx.HTTPError, nats.errors.Error):
            return call()

    return eventually(attempt, timeout=60)


def leader(admin, stream):
    return patiently(lambda: admin.api(f"STREAM.INFO.{stream}")["cluster"]["leader"])


def make_leader(admin, stream, node):
    def is_current():
        copies = admin.api(f"STREAM.INFO.{stream}")["cluster"]["replicas"]
        return all(copy["current"] for copy in copies)

    while leader(admin, stream) != node:
        patiently(is_current)
        with contextlib.suppress(nats.errors.Error):
            admin.api(f"STREAM.LEADER.STEPDOWN.{stream}")


def last_seq(admin, subject):
    """None if the leader's copy of the mail has no such message."""
    answer = admin.api(f"STREAM.MSG.GET.{MAIL}", {"last_by_subj": subject})
    return answer.get("message", {}).get("seq")


def write_unconfirmed(connection):
    for number in range(STRANDED):
        connection.publish("notifications.github.x", b"{}", headers={"Nats-Msg-Id": str(number)})
        connection.publish(f"$KV.envoy_hub.stranded.{number}", b"{}")


def write_unconfirmed_mail(connection, earlier, key):
    """As a hub would that was asked to send the `earlier` message once more, under `key`."""
    dedupe_key = f"agent.{earlier['recipient']}.{key}"
    envelope = {**earlier, "event_id": key, "dedupe_key": dedupe_key}
    headers = {"Nats-Msg-Id": f"{dedupe_key}:{earlier['topic']}", "Envoy-Event-Id": key}
    connection.publish(earlier["topic"], json.dumps(envelope).encode(), headers=headers)


def leave(receiver):
    receiver.vanish()
    receiver.hub.delete(f"/v1/sessions/{receiver.id}")


@pytest.mark.timeout(240)
def test_nothing_is_lost_when_a_node_that_was_cut_off_leads_again(sandbox):
    team = Cluster(sandbox, nodes=3)
    hub, other_hub = team.hub(), team.hub()
    admin = Connection(sandbox, team.nats_url, team.hub_seed)
    first = leader(admin, MAIL)
    make_leader(admin, STATE, first)
    away = hub.receiver(topics=[TOPIC])
    leave(away)
    online = other_hub.receiver()
    earlier, late_key = hub.send(online.id, "twice"), uuid.uuid4().hex

    # The leader takes writes that reach no other node, and the others go on without it.
    cut_off = team.brokers.pop(first)
    beside_it = Connection(sandbox, cut_off.url, team.hub_seed)
    for broker in team.brokers.values():
        broker.kill()
    write_unconfirmed_mail(beside_it, earlier, late_key)
    write_unconfirmed(beside_it)
    time.sleep(0.5)  # Nothing tells when they are in its log.
    beside_it.close()
    cut_off.kill()
    for broker in team.brokers.values():
        broker.start()

    admin = Connection(sandbox, team.nats_url, team.hub_seed)
    for stream in (MAIL, STATE, "ENVOY_RECEIPTS"):
        leader(admin, stream)

    # Back in the cluster, it keeps those writes in place of the next ones.
    patiently(lambda: hub.send(away.id, "right after", idempotency_key="one"))
    patiently(lambda: hub.publish(TOPIC, "event right after", idempotency_key="two"))
    patiently(lambda: hub.register("newcomer"))
    # And it takes their second tries for repeats, so from here on its numbers are lower.
    write_unconfirmed(admin)
    # What it alone has is then far behind.
    for _ in range(2 * DRIFT):
        admin.run(admin.client.publish("notifications.github.y", b"{}"))
    admin.run(admin.client.request("notifications.github.y", b"{}", timeout=20))

    for_role = {"topic": "notifications.role.builder", "message": "for the role"}
    kept = hub.post("/v1/messages/publish", for_role).json()
    reader = hub.receiver(topics=[TOPIC])
    ok(hub.post("/v1/roles/set", {"session_id": reader.id, "role": "builder"}))
    assert hub.receipt(kept["event_id"], wait=20)["state"] == "delivered"
    hub.receipt(hub.send(reader.id, "taken")["event_id"], wait=20)
    leave(reader)
    hub.publish(TOPIC, "event that waits")
    cancelled = hub.send(reader.id, "cancelled")["event_id"]
    ok(hub.post(f"/v1/messages/{cancelled}/cancel", {}))
    for text in WAITING:
        hub.send(reader.id, text)
    hub.receipt(hub.send(online.id, "before")["event_id"], wait=20)

    inbox = f"notifications.agent.{reader.id}"
    numbered = last_seq(admin, inbox)
    cut_off.start()
    make_leader(admin, STATE, first)
    make_leader(admin, MAIL, first)
    assert patiently(lambda: last_seq(admin, inbox)) < numbered

    patiently(lambda: hub.send(online.id, "after", idempotency_key="three"))
    online.wait_for("after")
    assert hub.send(online.id, "twice", idempotency_key=late_key)["event_id"] == late_key
    assert hub.receipt(late_key, wait=20)["state"] == "delivered"
    # A hub that starts now has only that node's copy to go by.
    for stopped in (hub, other_hub):
        stopped.process.kill()
        stopped.process.wait()
    hub.start()
    assert "newcomer" in hub.sessions()
    back = hub.receiver(away.id, topics=[TOPIC])
    assert back.settled() == ["right after", "event right after", "event that waits"]
    back = hub.receiver(reader.id, topics=[TOPIC])
    assert back.settled() == ["event that waits", *WAITING]
    successor = hub.receiver()
    ok(hub.post("/v1/roles/set", {"session_id": successor.id, "role": "builder"}))
    assert successor.settled() == []


@pytest.mark.timeout(120)
def test_a_node_that_crashes_after_a_sweep_keeps_the_mail_that_waits(sandbox):
    team = Cluster(sandbox, nodes=3)
    hub = team.hub(env={"ENVOY_HUB_EVENT_SECONDS": 1})
    admin = Connection(sandbox, team.nats_url, team.hub_seed)
    hub.register("away")
    hub.send("away", "waits")
    stored = last_seq(admin, "notifications.agent.away")
    hub.publish("notifications.github.x", "old news")
    eventually(lambda: not last_seq(admin, "notifications.github.x"))
    hub.send("away", "every node has applied the sweep")
    hub.process.kill()

    follower = next(name for name in team.brokers if name != leader(admin, MAIL))
    team.brokers[follower].kill()
    team.brokers[follower].start()
    make_leader(admin, MAIL, follower)
    assert "message" in admin.api(f"STREAM.MSG.GET.{MAIL}", {"seq": stored})


def test_changes_that_are_made_to_one_session_at_once_are_all_kept(sandbox):
    hub = Cluster(sandbox, nodes=3).hub()
    hub.register("busy")
    topics = {f"{TOPIC}.{number}" for number in range(100)}
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda topic: hub.register("busy", topics=[topic]), topics))
    assert topics <= set(hub.sessions()["busy"]["topics"])
