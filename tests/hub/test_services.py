"""What extensions are given, on a hub inside the test's own process."""

import asyncio
import json
import os
import stat
from dataclasses import replace

import nats
import pytest

from envoy_channel.hub.app import Hub
from envoy_channel.hub.auth import LocalAccess
from envoy_channel.hub.history.archive import StreamReader
from envoy_channel.hub.history.database import StreamCursor
from envoy_channel.hub.local import disk
from envoy_channel.hub.mail import sweeper
from envoy_channel.hub.services import Principal, Site
from envoy_channel.hub.store.bus import HubBus
from envoy_channel.hub.store.layout import RECEIPT_PREFIX
from envoy_channel.hub.tasks import Signal
from envoy_channel.util.errors import Refusal
from support.broker import Broker

pytestmark = pytest.mark.anyio

AGENT = Principal("agent")


@pytest.fixture
async def hub(sandbox):
    broker = Broker(sandbox, f'jetstream {{ store_dir: "{sandbox.data}" }}')
    site = Site(url="", data_dir=str(sandbox.data), local=True, serves_asks=False, env={})
    hub = Hub(
        site, LocalAccess("unused"), HubBus([broker.url]), disk=disk.LocalDisk(str(sandbox.data))
    )
    hub.broker_url = broker.url
    async with hub.running():
        await hub.directory.register(AGENT, {"session_id": "a", "self_subscribed": True})
        yield hub


async def send(hub, text):
    return (await hub.send(AGENT, {"target_session": "a", "message": text}))[0]


async def test_a_bucket_writes_only_at_the_expected_revision(hub):
    bucket, key = hub.bucket("one"), "any key.* > é"
    assert [await bucket.put(key, b"", revision=0) for _ in range(2)] == [True, False]
    entry = await bucket.get(key)
    assert (entry.value, await bucket.keys(), await hub.bucket("two").keys()) == (b"", [key], [])
    assert [await bucket.delete(key, revision=entry.revision) for _ in range(2)] == [True, False]
    assert (await bucket.get(key), await bucket.keys()) == (None, [])
    assert await bucket.put(key, b"again", revision=0)


async def test_a_line_of_clears_is_the_same_from_either_end(hub):
    successor = {"session_id": "b", "self_subscribed": True, "previous_session_id": "a"}
    await hub.directory.register(AGENT, successor)
    assert [hub.line(name) for name in "abc"] == [["b", "a"], ["b", "a"], ["c"]]


async def test_one_event_is_stored_once_for_each_inbox(hub):
    event = {"event_id": "dispatch 1.>", "source": "dispatch", "dedupe_key": "é\r\n"}
    copies = [await hub.publish({**event, "topic": f"notifications.agent.{to}"}) for to in "aba"]
    assert [copy.duplicate for copy in copies] == [False, False, True]
    assert len(await hub.store.mail.scan(">", 0, 3)) == 2
    assert (await hub.receipts.wait(AGENT, event["event_id"], 0))["event_id"] == event["event_id"]


async def test_expired_mail_stays_listed_after_it_has_left_the_stream(hub):
    seen = await hub.wait_for_change(0)
    lost = await send(hub, "lost\nwith its body")
    await asyncio.wait_for(hub.wait_for_change(seen), 10)
    await hub.reports.from_session(AGENT, "a", {"expired": [lost["event_id"]]})
    await hub.history.secure()
    await hub.store.mail.purge("notifications.agent.a", 2)
    first, notice = (await hub.history.page(AGENT, {}))["entries"]
    assert (first["text"], first["state"]) == ("lost\nwith its body", "expired")
    assert (notice["recipient"]["inbox"], notice["sender"]["name"]) == ("person:~", "envoy")


async def test_mail_is_answered_only_once_it_is_on_the_disk(hub, monkeypatch):
    synced, fsync = [], os.fsync

    def watched(descriptor):
        synced.append(stat.S_ISREG(os.fstat(descriptor).st_mode) and os.pread(descriptor, 10**6, 0))
        fsync(descriptor)

    async def check(number):
        event_id = (await send(hub, str(number)))["event_id"].encode()
        assert any(event_id in content for content in synced if content)

    monkeypatch.setattr(os, "fsync", watched)
    await asyncio.gather(*map(check, range(50)))
    await check(50)
    assert len(synced) < 40


async def test_a_long_scan_agrees_with_reading_one_by_one(hub):
    mail, inbox = hub.store.mail, "notifications.agent.a"
    await asyncio.gather(*(send(hub, "é" * number) for number in range(1, 121)))
    for seq in (3, 50, 51):
        await mail.delete(seq)
    # nats-py rounds the broker's nanoseconds in a pushed message, and cuts them off in a get.
    wanted = [
        message._replace(stored_at=pytest.approx(message.stored_at, abs=1))
        for seq in range(2, 111)
        if (message := await mail.get(seq))
    ]
    assert await mail.scan(">", 1, 110, bodies=True) == wanted
    assert await mail.scan(inbox, 1, 110) == [message._replace(data=b"") for message in wanted]


async def test_the_oldest_stopped_sessions_without_mail_make_way_for_new_ones(hub, monkeypatch):
    monkeypatch.setattr(sweeper, "SESSIONS", 4)
    await send(hub, "waits")
    await hub.directory.deregister(AGENT, "a", "")
    for name in "bcde":
        await hub.directory.register(AGENT, {"session_id": name, "self_subscribed": True})
        if name != "b":
            await hub.directory.deregister(AGENT, name, "")
    await hub.sweeper.sweep()
    assert sorted(hub.registry.records) == ["a", "b", "e"]


async def frames_of(hub, session_id, count, **registration):
    """Register the session with a relay, and return the texts of its first frames."""
    async with await nats.connect(hub.broker_url) as client:
        relay = await client.subscribe(f"notifications.envoy.deliver.{session_id}")
        await client.flush()
        await client.flush()
        body = {"session_id": session_id, "delivery": {"consumer": True}, **registration}
        await hub.directory.register(AGENT, body)
        frames = [await relay.next_msg(20) for _ in range(count)]
    return [json.loads(frame.data)["payload_summary"] for frame in frames]


async def test_a_follower_in_the_middle_of_a_clear_gets_an_ad_hoc_topic(hub):
    topic = "notifications.team.core"
    await hub.directory.register(AGENT, {"session_id": "a", "topics": [topic]})
    await hub.registry.update("a", lambda old: replace(old, relayed=True))
    await hub.addresses.succeed("a", "b", hub.store.feed.seq)
    await hub.submit.publish(AGENT, {"topic": topic, "message": "meanwhile"})
    assert await frames_of(hub, "b", 1, topics=[topic], previous_session_id="a") == ["meanwhile"]


async def test_a_hub_that_was_cut_off_learns_of_follows_before_it_relays(hub, monkeypatch):
    topic, state = "notifications.github.acme.app.pr.7", hub.store.state.feed
    await hub.directory.register(AGENT, {"session_id": "a", "delivery": {"consumer": True}})
    followed = replace(hub.registry.records["a"], follows={topic: 0})
    with monkeypatch.context() as deaf:
        deaf.setattr(state, "messages", Signal())
        await state.stream.append("$KV.envoy_hub.session.a", json.dumps(followed.write()).encode())
        await hub.submit.publish(AGENT, {"topic": topic, "message": "event"})
        await state.sync()
    state.seq -= 1
    hub.relays.restart()
    await send(hub, "mail")
    while not hub.tracker.open("a"):
        await asyncio.sleep(0.01)
    assert 1 in hub.tracker.open("a")


async def test_settling_a_held_message_writes_little_however_many_are_held(hub):
    sent = []
    for _ in range(30):
        sent += await asyncio.gather(*(send(hub, "held") for _ in range(100)))
    await hub.store.feed.sync()
    for seq in list(hub.tracker.pending.of("a")):
        hub.tracker.hand_out("a", seq)
        hub.tracker.hold("a", seq)
    await hub.tracker.save()
    written = []
    hub.store.state.feed.messages.listen(lambda message: written.append(message.size))
    await hub.reports.from_session(AGENT, "a", {"taken": [sent[1500]["event_id"]]})
    await hub.store.state.feed.sync()
    assert 0 < sum(written) < 2500
    assert len(hub.tracker.held(["a"])) == 2999


async def test_mail_stops_short_of_a_full_disk_while_sessions_can_still_register(hub, monkeypatch):
    await send(hub, "fits")
    one_megabyte_free = os.statvfs_result((4096, 4096, 10**7, 256, 256, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: one_megabyte_free)
    with pytest.raises(Refusal, match=r"nothing was stored: the disk .* is full"):
        await send(hub, "does not")
    await hub.directory.register(AGENT, {"session_id": "a", "self_subscribed": True})
    assert (await hub.sessions())[0]["pending"] == 1


async def test_many_receipts_are_saved_in_order_and_none_is_lost_to_a_failed_save(hub, monkeypatch):
    sent = [await send(hub, str(text)) for text in range(300)]
    await hub.store.feed.sync()
    no_room = os.statvfs_result((4096, 4096, 10**7, 0, 0, 0, 0, 0, 0, 255))
    with monkeypatch.context() as patch:
        patch.setattr(os, "statvfs", lambda _: no_room)
        for seq in list(hub.tracker.pending.of("a")):
            hub.tracker.settle("a", seq)
        with pytest.raises(Refusal, match="is full"):
            await hub.tracker.save()
    await hub.tracker.save()
    stream = hub.store.receipts
    saved = await stream.scan(">", 0, (await stream.info()).last_seq, bodies=True)
    assert [json.loads(each.data)["event_id"] for each in saved] == [s["event_id"] for s in sent]


async def test_a_batch_fails_if_any_of_its_messages_is_not_stored(hub):
    stream = hub.store.receipts
    with pytest.raises(Refusal, match="did not answer"):
        await stream.append_all([(RECEIPT_PREFIX + "one", b"{}"), ("of.no.stream", b"{}")])


@pytest.mark.parametrize(("renewed", "expected"), [(False, [1, 2, 3]), (True, [])])
async def test_a_new_history_files_mail_from_memory_unless_the_stream_is_another(
    hub, renewed, expected
):
    mail = hub.store.mail
    reader = StreamReader(mail, mail.appended)

    async def read():
        batches = reader.batches(StreamCursor(), await mail.info())
        return [message.seq async for batch in batches for message in batch]

    assert await read() == []
    for text in "abc":
        await send(hub, text)
    await mail.purge("notifications.agent.a", 4)
    if renewed:
        await mail.renew_id()
    assert await read() == expected


async def test_messages_that_the_feed_missed_are_read_back_in_order(hub):
    heard, mail = [], hub.store.mail
    hub.store.feed.messages.listen(lambda message: heard.append(message.seq))
    for text in range(100):
        await send(hub, str(text))
    await hub.store.feed.sync()
    await mail.purge("notifications.agent.a", 11)
    heard.clear()
    hub.store.feed.seq = 5
    await send(hub, "shows the gap")
    await hub.store.feed.sync()
    assert heard == list(range(11, 102))
