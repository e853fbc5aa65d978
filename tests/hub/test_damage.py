"""A store file with one wrong byte, from which nats-server silently drops what follows."""

import struct

import pytest

from support.hub import Hub, ok
from support.sandbox import eventually

TEXTS = [f"message {number}" for number in range(100)]


def damage(sandbox, offset, stream="ENVOY_NOTIFICATIONS"):
    """Change a byte of the eleventh record. Each starts with its length."""
    streams = sandbox.state / "hub" / "jetstream" / "$G" / "streams"
    block = streams / stream / "msgs" / "1.blk"
    data, start = bytearray(block.read_bytes()), 0
    for _ in range(10):
        start += struct.unpack_from("<I", data, start)[0] & 0x7FFFFFFF
    data[start + offset] ^= 0x55
    block.write_bytes(data)


def doctor(sandbox):
    return sandbox.run(sandbox.command("cli", "doctor"))


@pytest.mark.parametrize("offset", [0, 2, 300], ids=["length", "huge length", "content"])
def test_what_the_broker_drops_is_put_back(sandbox, offset):
    hub = Hub(sandbox)
    away = hub.receiver()
    away.vanish()
    sent = [hub.send(away.id, text)["event_id"] for text in TEXTS]
    hub.stop()
    damage(sandbox, offset)
    hub.start()
    eventually(lambda: hub.get("/healthz").json().get("damage"))
    hub.delete(f"/v1/sessions/{away.id}")  # Its relay ends, so what comes next is from the disk.
    back = hub.receiver(away.id)
    eventually(lambda: set(back.texts) == set(TEXTS))
    assert {hub.receipt(event_id, wait=20)["state"] for event_id in sent} == {"delivered"}
    assert ok(hub.get("/healthz"))["damage"]["lost"] == 0
    if not offset:
        assert "the hub recovered" in doctor(sandbox).stdout


def test_what_cannot_be_put_back_is_reported_to_everyone(sandbox):
    hub = Hub(sandbox, {"ENVOY_HUB_STORE_BYTES": 16_000_000})  # Too small to copy this much.
    sender, away = hub.receiver(), hub.receiver()
    away.vanish()
    sender.vanish()
    fields = {"source_session": sender.id, "payload": "x" * 190_000}
    sent = [hub.send(away.id, text, **fields)["event_id"] for text in TEXTS[:20]]
    hub.stop()
    damage(sandbox, 0)
    hub.start()
    eventually(lambda: all(hub.get(f"/v1/receipts/{event_id}").is_success for event_id in sent))
    lost = {event_id for event_id in sent if hub.receipt(event_id)["state"] == "lost"}
    assert lost
    for session, words in ((sender.id, "never arrived"), (away.id, "got lost")):
        back = hub.receiver(session)
        back.settled()
        notices = "".join(f.envelope["payload"] for f in back.frames if words in f.text)
        assert {event_id for event_id in sent if event_id in notices} == lost
    assert {frame.envelope["event_id"] for frame in back.frames} >= set(sent) - lost
    report = doctor(sandbox)
    assert (report.returncode, f"lost {len(lost)} messages" in report.stdout) == (1, True)


def test_mail_that_was_taken_is_not_missed_and_its_copy_goes(sandbox):
    hub = Hub(sandbox)
    away = hub.receiver()
    away.vanish()
    sent = [hub.send(away.id, text)["event_id"] for text in TEXTS[:20]]

    def copies():
        return hub.admin().api("STREAM.INFO.ENVOY_SPARES")["state"]["messages"]

    eventually(copies)
    back = hub.receiver(away.id)
    hub.receipt(sent[-1], wait=20)
    back.vanish()
    hub.stop()
    damage(sandbox, 0)
    hub.start()
    eventually(lambda: not copies())
    assert "damage" not in ok(hub.get("/healthz"))
    assert hub.sessions()[away.id]["pending"] == 0
    hub.delete(f"/v1/sessions/{away.id}")
    body = {"target_session": away.id, "message": "after the damage"}
    eventually(lambda: hub.post("/v1/messages/send", body).is_success)
    assert set(hub.receiver(away.id).settled()) == {"after the damage"}


@pytest.mark.parametrize("stream", ["KV_envoy_hub", "ENVOY_RECEIPTS", "ENVOY_NOTIFICATIONS"])
def test_what_is_written_after_damage_can_be_read(sandbox, stream):
    hub = Hub(sandbox)
    earlier = []
    for number in range(20):
        reader = hub.receiver(name=f"before-{number}")
        earlier.append(hub.send(reader.id, "before")["event_id"])
        hub.receipt(earlier[-1], wait=20)
    ok(hub.post("/v1/history", {}))  # Now the history is not the first to read the damaged file.
    hub.stop()
    damage(sandbox, 0, stream)
    hub.start()
    reader = hub.receiver(name="after")
    sent = hub.send("after", "after the damage")["event_id"]
    reader.wait_for("after the damage")
    assert hub.receipt(sent, wait=20)["state"] == "delivered"
    reader.vanish()
    hub.send(reader.id, "waits")
    hub.stop()
    hub.start()
    assert hub.receipt(sent)["state"] == hub.receipt(earlier[0])["state"] == "delivered"
    assert hub.sessions()[reader.id]["name"] == "after"
    hub.receiver(reader.id).wait_for("waits")
