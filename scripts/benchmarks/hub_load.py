"""What the hub's work costs when much is waiting: many followers, and a long queue.

Queues are filled straight on NATS, with messages as the hub stores them, since that is quicker.
"""

import json
import time
import uuid

from benchmarks.harness import time_call
from support.hub import Hub, ok
from support.sandbox import eventually

TOPIC = "notifications.team.everyone"
WRITES = ("$KV.envoy_hub.>", "_ENVOY_RECEIPT.>", "_ENVOY_SPARE.>")


def run(bench):
    with bench.sandbox() as sandbox:
        one_event(bench, Hub(sandbox), bench.scaled(1000))
    for count in (10_000, 100_000):
        with bench.sandbox() as sandbox:
            settling(bench, Hub(sandbox), bench.scaled(count))
    with bench.sandbox() as sandbox:
        overtaking(bench, Hub(sandbox), bench.scaled(50_000))


def one_event(bench, hub, followers):
    for number in range(followers):
        name = f"follower-{number}"
        hub.register(name, topics=[TOPIC], delivery={"consumer": True})
        hub.delete(f"/v1/sessions/{name}")
    admin = hub.admin()

    def stored():
        return admin.api("STREAM.INFO.ENVOY_NOTIFICATIONS")["state"]["bytes"]

    before = stored()
    took = time_call(hub.publish, TOPIC, "event", payload="x" * 200_000)
    label = f"One 200 kB event to {followers:,} stopped followers"
    bench.row(f"{label}, stored", "kB", (stored() - before) / 1000, limit=210)
    bench.row(f"{label}, published", "ms", took)


def settling(bench, hub, count):
    session = hub.receiver(answers=("held", "done"))
    admin = hub.admin()
    event_ids = fill(hub, admin, session.id, count)
    eventually(lambda: len(session.frames) >= count, timeout=600)
    time.sleep(3)  # Until the hub has saved and copied all that.
    written = [admin.subscribe(subject) for subject in WRITES]
    sizes, times = [], []
    for event_id in event_ids[count // 3 :: count // 20]:
        report = {"taken": [event_id]}
        began = time.perf_counter()
        ok(hub.post(f"/v1/sessions/{session.id}/report", report))
        times.append((time.perf_counter() - began) * 1000)
        time.sleep(0.2)
        sizes.append(sum(len(message.data) for heard in written for message in heard) / 1000)
        for heard in written:
            heard.clear()
    label = f"Settling one held message of {count:,}"
    bench.row(f"{label}, written", "kB", max(sizes), limit=10)
    bench.row(label, "ms", times)


def overtaking(bench, hub, count):
    """The session confirms nothing, so its window stays full."""
    session = hub.receiver(answers=("received",))
    fill(hub, hub.admin(), session.id, count)
    time.sleep(3)

    def blocking():
        text = uuid.uuid4().hex
        hub.send(session.id, text, urgency="blocking")
        while session.frames[-1].text != text:
            time.sleep(0.0002)

    times = [time_call(blocking) for _ in range(10)]
    bench.row(f"Blocking mail behind {count:,}, send to frame", "ms", times, limit=50)


def fill(hub, admin, session_id, count):
    subject = f"notifications.agent.{session_id}"
    event_ids = [uuid.uuid4().hex for _ in range(count)]

    async def publish(some):
        for event_id in some:
            envelope = {"event_id": event_id, "topic": subject, "payload_summary": "waits"}
            data = json.dumps(envelope).encode()
            await admin.client.publish(subject, data, headers={"Envoy-Event-Id": event_id})
        await admin.client.flush()

    for start in range(0, count, 1000):
        admin.run(publish(event_ids[start : start + 1000]))
        # The hub answers this once it has caught up.
        hub.receipt(event_ids[start])
    eventually(lambda: hub.sessions()[session_id]["pending"] == count, timeout=120)
    return event_ids
