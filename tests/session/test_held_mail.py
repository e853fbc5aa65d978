"""Mail in the spool, on our hub: it comes again if the spool is lost, and its receipt is true."""

import re
import shutil

import pytest

from support.post import Post
from support.sandbox import eventually
from support.sessions import Hosted

ROOM = 9000


@pytest.fixture
def post(sandbox):
    return Post(sandbox)


@pytest.fixture
def start(sandbox, post):
    return lambda name="s": Hosted(sandbox, name, {}, paced=True, deliver=False).ready()


def wait_pending(session, count):
    eventually(lambda: session.call("envoy_status")["pending"] == count)


def take(session):
    batch = eventually(lambda: session.do(session.mailbox.take, ROOM))
    session.do(session.mailbox.confirm, batch)
    return batch


def read_all(session):
    return "\n\n".join(iter(lambda: session.call("envoy_read")["mail"], ""))


def numbers(text):
    return [int(n) for n in re.findall(r"mail (\d+)\.", text)]


def lose_the_folder(sandbox, session):
    session.stop()
    shutil.rmtree(sandbox.state / "spool")


def clear_and_exit(sandbox, session):
    session.do(session.session.switch, "t", cleared=True)
    session.ready().stop()


def garble_a_card(sandbox, session):
    session.stop()
    path = sandbox.state / "spool" / "s.sqlite"
    path.write_bytes(path.read_bytes().replace(b'["<envoy', b'\xff"<envoy', 1))


@pytest.mark.parametrize("mishap", [lose_the_folder, clear_and_exit, garble_a_card])
def test_the_hub_sends_again_what_a_session_no_longer_holds(sandbox, post, start, mishap):
    session = start()
    sent = [post.send("s", f"mail {n}.", urgency="low") for n in range(300)]
    wait_pending(session, 300)
    eventually((sandbox.state / "spool" / "s.sqlite").exists)
    mishap(sandbox, session)
    again, cards = start(), []

    def whole():
        cards.extend(read_all(again).split("\n\n"))
        return numbers("".join(card for card in cards if "not shown" not in card))

    eventually(lambda: len(whole()) >= 300)
    assert sorted(whole()) == list(range(300))
    assert mishap is garble_a_card or whole() == list(range(300))
    post.wait_delivered(*sent)


@pytest.mark.parametrize("mishap", [lose_the_folder, clear_and_exit, garble_a_card])
def test_the_hub_sends_again_the_events_that_a_session_no_longer_holds(
    sandbox, post, start, mishap
):
    session = start()
    session.call("envoy_subscribe", topics=["team.ci"])
    for n in range(300):
        post.hub.publish("notifications.team.ci", f"mail {n}.")
    wait_pending(session, 300)
    eventually((sandbox.state / "spool" / "s.sqlite").exists)
    read = [] if mishap is garble_a_card else numbers(session.call("envoy_read")["mail"])
    mishap(sandbox, session)
    again = start()

    def read_more():
        cards = read_all(again).split("\n\n")
        read.extend(numbers("".join(card for card in cards if "not shown" not in card)))
        return len(read) >= 300

    eventually(read_more)
    again.stop()
    # As when a session stops before the hub has heard its answers: all is sent a third time.
    loss = {"consumer": True, "epoch": "earlier", "lost_from": 1}
    post.hub.register("s", topics=["notifications.team.ci"], delivery=loss)
    again = start()
    post.send("s", "mail 300.")
    eventually(lambda: read_more() and 300 in read)
    assert sorted(read) == list(range(301))


def test_a_large_message_is_cut_until_every_part_of_it_is_read(post, start):
    session = start()
    event_id = post.send("s", "large", payload="x" * 100_000)
    pointer = take(session).text
    assert post.hub.receipt(event_id, wait=10)["state"] == "cut"
    eventually(lambda: post.sessions()["s"]["pending"] == 0)
    item, offset = map(int, re.search(r"item=(\d+) offset=(\d+)", pointer).groups())
    assert "receipt" not in session.call("envoy_read", item=item, offset=99_000)
    while offset:
        assert post.state(event_id) == "cut"
        offset = session.call("envoy_read", item=item, offset=offset).get("next_offset")
    eventually(lambda: post.state(event_id) == "delivered")


def test_the_rest_of_a_cut_message_outlives_the_spool(sandbox, post, start):
    session = start()
    event_id = post.send("s", "large", payload="x" * 15_000 + "the end")
    take(session)
    post.hub.receipt(event_id, wait=10)
    lose_the_folder(sandbox, session)
    again = start()
    assert "the end" in eventually(lambda: read_all(again))


def test_a_digest_counts_forwarded_events_under_their_own_topics(post, start):
    session = start()
    session.call("envoy_subscribe", topics=["team.ci", "team.docs"])
    session.stop()
    for n in range(40):
        post.hub.publish(f"notifications.team.{'ci' if n < 30 else 'docs'}", "event")
    again = start()
    wait_pending(again, 40)
    text = eventually(lambda: again.do(again.mailbox.take, ROOM)).text
    assert read_all(again).count("\nevent\n") == 40  # Though the digest is not confirmed yet.
    assert "notifications.team.ci,30" in text
    assert "notifications.team.docs,10" in text


def test_one_senders_flood_is_condensed_and_holds_up_no_other_sender(post, start):
    session = start()
    sent = [post.send("s", f"mail {n}.", source_session="noisy") for n in range(500)]
    post.send("s", "from someone else", source_session="calm")
    wait_pending(session, 501)
    turns = []
    while session.call("envoy_status")["pending"]:
        turns.append(take(session).text)
    assert "from someone else" in turns[0]
    assert len(turns) <= 2
    assert len("".join(turns)) < 3000
    assert post.hub.receipt(sent[0], wait=10)["state"] == "cut"
    assert numbers(read_all(session)) == list(range(500))
    eventually(lambda: post.state(sent[-1]) == "delivered")


@pytest.mark.parametrize("size", [20_000, 1], ids=["cut", "digested"])
def test_quiet_mail_is_quiet_in_short_form_too(post, start, size):
    session = start()
    session.call("envoy_subscribe", topics=["team.ci"])
    count = 30 if size == 1 else 1
    for _ in range(count):
        post.hub.publish("notifications.team.ci", "x" * size, urgency="low")
    wait_pending(session, count)
    batch = take(session)
    assert (len(batch.covered), batch.wakes) == (count, False)


@pytest.mark.parametrize("tool", ["envoy_send", "envoy_publish", "its shell"])
def test_a_ring_of_agents_is_braked(post, start, tool):
    ring = [start(name) for name in "abc"]
    for name, session in zip("abc", ring, strict=True):
        session.call("envoy_subscribe", topics=[f"team.{name}"])
    for hop in range(100):
        speaker, hearer, name = ring[hop % 3], ring[(hop + 1) % 3], "abc"[(hop + 1) % 3]
        target = {"session_id": name} if tool == "envoy_send" else {"topic": f"team.{name}"}
        if tool == "its shell":
            post.send(name, f"hop {hop}.", source_session=speaker.session.id)
        else:
            speaker.call(tool, message=f"hop {hop}.", **target)
        eventually(lambda h=hearer: h.call("envoy_status")["pending"])
        if not hearer.do(lambda h=hearer: h.mailbox.has_waking_mail):
            break
        if "conversation paused" in take(hearer).text:
            break
    assert 70 <= hop <= 80
