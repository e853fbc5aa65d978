"""The spool holds the only copy of its mail, on a disk that can fail."""

import random
import re
import shutil
import sqlite3
import tracemalloc
from collections import Counter

import pytest

from envoy_channel.session.mailbox import mailbox
from envoy_channel.session.mailbox.messages import PendingMessage, Priority
from envoy_channel.session.mailbox.spool import Spool
from envoy_channel.session.mailbox.states import PENDING
from envoy_channel.session.state.store import SessionState
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import EnvoyError
from support.listener_standin import envelope
from support.post import Post
from support.sandbox import eventually
from support.sessions import ON_BOTH, Hosted

INBOX = "notifications.agent.s"
PR = "notifications.github.acme.app.pr.7"
ROOM = 9000


@pytest.fixture(autouse=True)
def _small_and_quick(monkeypatch):
    monkeypatch.setattr(mailbox, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(mailbox, "OVERFLOW_MESSAGES", 1)


@pytest.fixture
def path(sandbox):
    return sandbox.folder("home/.local/state/claude-envoy/spool") / "s.sqlite"


@pytest.fixture
def holding(listener, start):
    """Starts a session that has `count` messages in its spool."""

    def holding(count, **fields):
        session = start(paced=True, deliver=False)
        sent = [listener.send("s", f"mail {n}.", **fields) for n in range(count)]
        eventually(lambda: session.statistics().held == count)
        for label in sent:
            listener.wait_held(label)
        return session

    return holding


def numbers(session):
    return [int(n) for n in re.findall(r"mail (\d+)\.", "".join(session.shown))]


def test_with_no_spool_a_large_message_and_a_flood_hold_up_nothing_else(listener, start, path):
    path.mkdir()
    session = start(paced=True, deliver=False)
    session.call("envoy_subscribe", topics=[PR])
    large = listener.send("s", "large", payload="x" * 20_000)
    for _ in range(30):
        listener.publish(PR, "event")
    listener.send("s", "behind it")
    session.wait_pending(32)
    session.start_delivering()
    session.wait_for("behind it")
    session.wait_for("summary: event")
    assert listener.answers[large] == ["received"]
    assert "s.sqlite" in session.call("envoy_status")["spool"]
    path.rmdir()
    session.wait_for("Cut from")


@ON_BOTH
def test_a_spool_that_is_locked_at_the_start_is_read_once_it_is_free(holding, start, path):
    holding(3).stop()
    other = sqlite3.connect(path)
    other.execute("BEGIN EXCLUSIVE")
    with pytest.MonkeyPatch.context() as patch:
        connect = sqlite3.connect
        patch.setattr(sqlite3, "connect", lambda name, timeout: connect(name, timeout=0))
        session = start(paced=True)
    other.close()
    session.wait_for("mail 2.")


def test_a_damaged_spool_is_salvaged_and_the_model_is_told(listener, holding, start, path):
    holding(40, payload="y" * 1000).stop()
    data = path.read_bytes()
    page = data.index(b"mail 20.") // 4096 * 4096
    path.write_bytes(data[:page] + b"\xff" * 4096 + data[page + 4096 :])
    session = start(paced=True)
    session.wait_for("messages may be missing")
    session.wait_for("mail 39.")
    assert 35 <= len(set(numbers(session))) < 40
    assert path.with_suffix(".sqlite.damaged").exists()


@ON_BOTH
@pytest.mark.parametrize("paced", [True, False])
def test_a_spool_overwritten_while_open_stops_no_new_mail(listener, holding, start, path, paced):
    holding(3).stop()
    session = start(paced=paced, deliver=False)
    path.write_bytes(b"not a database" * 1000)
    session.start_delivering()
    session.wait_for("messages may be missing")
    listener.send("s", "large", payload="x" * 20_000)
    session.wait_for("xxxx")


def test_a_garbled_card_gives_a_notice_and_the_rest_goes_on(holding, start, path):
    holding(2).stop()
    path.write_bytes(path.read_bytes().replace(b'["envoy:', b'\xff"envoy:', 1))
    session = start(paced=True)
    session.wait_for("message not shown")
    assert sorted(numbers(session)) == [0, 1]


@ON_BOTH
def test_a_spool_deleted_while_open_is_put_back(holding, start, path):
    session = holding(3)
    shutil.rmtree(path.parent)
    session.stop()
    start(paced=True).wait_for("mail 2.")


def test_taking_one_batch_reads_no_more_than_it_needs(holding):
    session = holding(30, payload="x" * 200_000)
    tracemalloc.start()
    try:
        session.do(session.mailbox.take, ROOM)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_held_mail_keeps_its_order_when_the_clock_is_set_back(listener, start):
    session = start(paced=True, deliver=False)
    for n in range(3):
        listener.put(INBOX, envelope(INBOX, f"mail {n}."), age=60 * n)
    eventually(lambda: "held" in listener.answers[3])
    session.start_delivering()
    eventually(lambda: len(numbers(session)) == 3)
    assert numbers(session) == [0, 1, 2]


@ON_BOTH
def test_a_held_message_that_is_given_up_is_replaced_by_its_notice(holding):
    session = holding(1)
    session.do(session.mailbox.give_back, session.take_one(), unshowable="refused")
    assert "message not shown" in session.take_one().text


@ON_BOTH
def test_reading_past_the_end_of_an_item_does_not_count_as_reading_it(holding):
    session = holding(1)
    with pytest.raises(EnvoyError, match="has only"):
        session.call("envoy_read", item=1, offset=50_000)
    assert "mail 0." in session.call("envoy_read", item=1)["mail"]


def test_late_evidence_cannot_settle_a_row_of_the_next_spool(listener, holding):
    session = holding(1)
    batch = session.do(session.mailbox.take, ROOM)
    session.do(session.mailbox.set_aside, batch)
    session.call("envoy_read")
    session.heartbeat(listener)
    session.do(session.session.switch, "t", cleared=True)
    session.ready()
    seq = listener.send("t", "after the clear")
    eventually(lambda: "held" in listener.answers[seq])
    session.do(session.mailbox.confirm, batch)
    assert "after the clear" in session.call("envoy_read")["mail"]


@ON_BOTH
def test_without_brakes_live_mail_for_a_blocked_route_leaves_memory(listener, start):
    session = start(deliver=False)
    session.call("envoy_subscribe", topics=["notifications.team.a"])
    for n in range(50):
        listener.publish("notifications.team.a", f"mail {n}.")
    session.wait_pending(50)
    eventually(lambda: session.statistics().held > 40)
    session.start_delivering()
    session.wait_for("mail 49.")
    assert numbers(session) == list(range(50))


def test_the_hub_hears_of_held_mail_that_was_taken_just_before_the_stop(sandbox):
    post = Post(sandbox)
    session = Hosted(sandbox, "s", {}, paced=True, deliver=False).ready()
    event_id = post.send("s", "held")
    eventually(lambda: session.statistics().held)
    session.session.connection._report_due.set = lambda: None  # The stop comes before the report.
    session.do(session.mailbox.confirm, session.do(session.mailbox.take, ROOM))
    session.stop()
    assert post.hub.receipt(event_id, wait=5)["state"] == "delivered"


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(4))
async def test_whatever_routes_and_the_disk_do_each_message_is_shown_once(sandbox, seed):
    chance, box = random.Random(seed), mailbox.Mailbox(paced=True)
    store, spool = SessionState(str(sandbox.data), "s"), Spool(str(sandbox.tmp / "s.sqlite"))
    box.open(store, spool, same_file=False)
    out, shown, count = [], [], 0

    def disk(*, full):
        spool.file.ask(f"PRAGMA query_only = {full}")

    async def confirm(batch):
        shown.extend(message.event_id for message in batch.messages)
        await box.confirm(batch)

    for _ in range(400):
        step = chance.choice(
            ["put", "put", "put", "hold", "take", "read", "confirm", "back", "aside", "disk"]
        )
        if step == "put":
            text, priority = "x" * chance.choice((10, 10, 400, 2000)), chance.choice(list(Priority))
            box.put(PendingMessage(text, {}, {}, f"e{count}", None, priority, (now_ms(), count)))
            count += 1
        elif step == "hold":
            box._queue.hold(box._queue.in_memory)
        elif step in ("take", "read"):
            out += filter(None, [box.take(1000) if step == "take" else box.read(1000).batch])
        elif step == "disk":
            disk(full=chance.random() < 0.3)
        elif out:
            batch = out.pop(chance.randrange(len(out)))
            if step == "confirm":
                await confirm(batch)
                continue
            if step == "aside":
                await box.set_aside(batch)
            box.give_back(batch)
        states = Counter(message.state for message in box._queue._by_row.values())
        assert box.statistics().held == sum(states[state] for state in PENDING)
    disk(full=False)
    box._queue.maintain()
    while batch := (out.pop() if out else box.read(5000).batch):
        await confirm(batch)
    assert sorted(shown) == sorted(f"e{n}" for n in range(count))
    assert (box.statistics().pending, spool.file.ask("SELECT 1 FROM letters")) == (0, [])
    spool.close()
    store.close()
