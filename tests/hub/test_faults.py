"""Nothing that was answered 200 is lost, whatever happens to the processes and the disk."""

import contextlib
import os
import resource
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.hub import Hub, Traffic, ok
from support.sandbox import eventually

STREAM = "ENVOY_NOTIFICATIONS"
TOPIC = "notifications.github.acme.app.pr.7"


@pytest.fixture
def hub(sandbox):
    return Hub(sandbox)


def test_kills_of_the_listener_and_the_broker_under_traffic_lose_nothing(hub):
    receiver = hub.receiver()
    with Traffic([hub], [receiver.id]) as traffic:
        for part in ("pid", "broker_pid", "broker_pid", "pid"):
            traffic.wait_for_more(50)
            hub.kill(part)
        traffic.wait_for_more(50)
    eventually(lambda: traffic.stored <= {frame.envelope["event_id"] for frame in receiver.frames})
    eventually(lambda: hub.sessions()[receiver.id]["pending"] == 0)
    assert {hub.receipt(event_id)["state"] for event_id in traffic.stored} == {"delivered"}


def test_positions_follows_roles_and_receipts_outlive_a_restart(hub):
    receiver = hub.receiver(answers=("received",), topics=[TOPIC])
    ok(hub.post("/v1/roles/set", {"session_id": receiver.id, "role": "reviewer"}))
    hub.publish(TOPIC, "open event")
    sent = {text: hub.send(receiver.id, text)["event_id"] for text in ("open", "done", "held")}
    receiver.answer(receiver.wait_for("done"), "done")
    receiver.answer(receiver.wait_for("held"), "held", "done")
    receiver.vanish()
    hub.publish(TOPIC, "unsent event")
    hub.stop()
    hub.start()
    states = [hub.receipt(event_id)["state"] for event_id in sent.values()]
    assert states == ["stored", "delivered", "stored"]
    assert hub.receiver(receiver.id).settled() == ["open event", "open", "unsent event"]
    assert ok(hub.get("/v1/roles/reviewer"))["holder"] == receiver.id
    ok(hub.post(f"/v1/sessions/{receiver.id}/report", {"taken": [sent["held"]]}))
    assert hub.receipt(sent["held"])["state"] == "delivered"


def test_mail_for_a_role_whose_holder_was_killed_waits_for_the_next_even_after_a_restart(hub):
    holder = hub.receiver()
    ok(hub.post("/v1/roles/set", {"session_id": holder.id, "role": "reviewer"}))
    holder.vanish()
    hub.kill()
    body = {"topic": "notifications.role.reviewer", "message": "please review"}
    assert hub.post("/v1/messages/publish", body).status_code == 202
    successor = hub.receiver()
    ok(hub.post("/v1/roles/set", {"session_id": successor.id, "role": "reviewer"}))
    assert successor.settled() == ["please review"]


def test_a_new_listener_relays_without_waiting_for_a_heartbeat(hub):
    receiver = hub.receiver(answers=("received",))
    hub.send(receiver.id, "open")
    receiver.wait_for("open")
    hub.kill()
    assert receiver.wait_for("open", 2).seq == receiver.frames[0].seq


def test_a_recreated_stream_is_relayed_from_its_start_under_a_new_id(hub):
    receiver, away = hub.receiver(topics=[TOPIC]), hub.receiver()
    for text in "abc":
        hub.send(receiver.id, text)
    receiver.wait_for("c")
    away.vanish()
    assert hub.admin().api(f"STREAM.DELETE.{STREAM}")["success"]
    hub.send(away.id, "waits")
    hub.publish(TOPIC, "event")
    assert receiver.settled() == ["a", "b", "c", "event"]
    ids = [frame.headers["Envoy-Stream-Id"] for frame in receiver.frames]
    assert ids[0] != ids[-1]
    assert hub.receiver(away.id, resume={"stream_id": ids[0], "seq": 3}).settled() == ["waits"]


def test_a_new_stream_whose_files_are_removed_is_made_again(hub, sandbox):
    """As nats-server removes them, if it is still deleting the stream that had the name before."""
    receiver = hub.receiver()
    receiver.vanish()
    shutil.rmtree(sandbox.state / "hub" / "jetstream" / "$G" / "streams" / STREAM)

    def send():
        body = {"target_session": receiver.id, "message": "hello", "idempotency_key": "one"}
        return hub.post("/v1/messages/send", body)

    assert "no such file" in send().json()["error"].lower()
    eventually(lambda: send().status_code == 200)
    # A refused try may be put back from its spare. Sessions know it by its `dedupe_key`.
    assert set(hub.receiver(receiver.id).settled()) == {"hello"}


def test_a_stream_put_back_from_a_copy_does_not_swallow_new_mail(hub, sandbox):
    folder = sandbox.state / "hub" / "jetstream" / "$G" / "streams" / STREAM
    receiver = hub.receiver()
    receiver.vanish()
    hub.stop()
    copy = shutil.copytree(folder, sandbox.tmp / "copy")
    hub.start()
    receiver = hub.receiver(receiver.id)
    hub.receipt(hub.send(receiver.id, "first")["event_id"], wait=20)
    receiver.vanish()
    hub.stop()
    shutil.rmtree(folder)
    shutil.copytree(copy, folder)
    hub.start()
    hub.send(receiver.id, "same sequence")
    assert hub.receiver(receiver.id).settled() == ["same sequence"]


def test_every_stream_is_made_again_when_all_are_lost(hub):
    receiver, admin = hub.receiver(), hub.admin()
    for name in admin.api("STREAM.NAMES")["streams"]:
        admin.api(f"STREAM.DELETE.{name}")
    receiver.register()
    sent = hub.send(receiver.id, "hello")
    eventually(lambda: hub.get(f"/v1/receipts/{sent['event_id']}").json().get("settled_at"))
    assert receiver.texts == ["hello"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux limits another process")
def test_a_failed_write_is_refused_and_the_hub_recovers_with_what_was_stored(hub):
    receiver = hub.receiver()
    receiver.vanish()
    broker, unlimited = hub.status["broker_pid"], resource.RLIM_INFINITY
    resource.prlimit(broker, resource.RLIMIT_FSIZE, (45_000, unlimited))

    def send(text):
        body = {"target_session": receiver.id, "message": text, "payload": "x" * 10_000}
        return hub.post("/v1/messages/send", body).status_code

    assert [send(text) for text in "abcde"] == [200, 200, 200, 200, 503]
    resource.prlimit(broker, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    eventually(hub.healthy, timeout=30)
    eventually(lambda: send("f") == 200)
    assert hub.receiver(receiver.id).settled() == list("abcdf")


@pytest.mark.parametrize("stream", [STREAM, "KV_envoy_hub"])
def test_damaged_files_cost_only_the_records_that_were_hit(hub, sandbox, stream):
    receiver = hub.receiver()
    receiver.vanish()
    for text in ("first", "hit", "last"):
        hub.send(receiver.id, text)
    hub.stop()
    block = sandbox.state / "hub" / "jetstream" / "$G" / "streams" / stream / "msgs" / "1.blk"
    block.write_bytes(block.read_bytes().replace(b'"hit"', b"\0" * 5).replace(b'"dir"', b"\0" * 5))
    hub.start()
    register = {"session_id": receiver.id, "self_subscribed": True}
    eventually(lambda: hub.post("/v1/interests/subscribe", register).status_code == 200)
    send = {"target_session": receiver.id, "message": "new"}
    eventually(lambda: hub.post("/v1/messages/send", send).status_code == 200)
    texts = hub.receiver(receiver.id).settled()
    assert [text for text in texts if text != "hit"] == ["first", "last", "new"]


def test_a_broker_that_lost_its_last_message_does_not_swallow_the_next(hub, sandbox):
    """The send is waiting when the broker returns, so it is stored before the hub has looked."""
    folder = sandbox.state / "hub" / "jetstream" / "$G" / "streams" / STREAM / "msgs"
    receiver, before = hub.receiver(), hub.status
    receiver.settled()
    size = (folder / "1.blk").stat().st_size
    hub.receipt(hub.send(receiver.id, "lost by the disk")["event_id"], wait=20)
    keeper, broker = psutil.Process(before["keeper_pid"]), psutil.Process(before["broker_pid"])
    with ThreadPoolExecutor() as pool:
        keeper.suspend()
        broker.kill()
        eventually(lambda: broker.status() == psutil.STATUS_ZOMBIE)
        os.truncate(folder / "1.blk", size)
        send = {"target_session": receiver.id, "message": "next"}
        sent = pool.submit(eventually, lambda: hub.post("/v1/messages/send", send).is_success)
        time.sleep(0.2)
        keeper.resume()
        sent.result()
    receiver.wait_for("next")


def test_delivery_goes_on_after_every_process_was_stopped_and_continued(hub):
    receiver = hub.receiver()
    before = hub.status
    processes = [psutil.Process(before[part]) for part in ("keeper_pid", "pid", "broker_pid")]
    with Traffic([hub], [receiver.id]) as traffic, contextlib.ExitStack() as stack:
        traffic.wait_for_more(20)
        for process in processes:
            process.suspend()
            stack.callback(process.resume)
        time.sleep(3.5)  # Longer than the hub waits for the broker or for a session.
        stack.close()
        traffic.wait_for_more(20)
    eventually(lambda: traffic.stored <= {frame.envelope["event_id"] for frame in receiver.frames})
    assert hub.status == before


def test_a_frozen_broker_makes_the_hub_unhealthy_until_it_is_back(hub):
    broker = hub.status["broker_pid"]
    os.kill(broker, signal.SIGSTOP)
    health = hub.get("/healthz")
    os.kill(broker, signal.SIGCONT)
    assert (health.status_code, health.json()["status"]) == (503, "unhealthy")
    eventually(hub.healthy)
