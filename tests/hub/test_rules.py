"""The hub's rules, with no process and no clock."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hub.directory.followers import Followers
from envoy_channel.hub.directory.leases import Leases
from envoy_channel.hub.directory.record import RegistrationRequest
from envoy_channel.hub.limits import BURST_SECONDS, HOUR_MS, LEASE_MS
from envoy_channel.hub.mail import messages, window
from envoy_channel.hub.mail.position import Position
from envoy_channel.hub.mail.rate import Rate
from envoy_channel.hub.mail.window import SentFrame, Window
from envoy_channel.hub.services import Principal
from envoy_channel.protocol import subjects
from envoy_channel.util.errors import Refusal

OPEN, HELD, SETTLED = range(3)
fates = st.lists(st.sampled_from([OPEN, HELD, SETTLED]), max_size=12)
words = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map(".".join)
patterns = st.builds(
    lambda tokens, tail: ".".join(tokens) + tail,
    st.lists(st.sampled_from("ab*"), min_size=1, max_size=3),
    st.sampled_from(["", ".>"]),
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(), max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["consumer", "resume", "seq", "held", "note"]), inner)
    ),
    max_leaves=4,
)


def position_after(history):
    position = Position()
    for seq, fate in enumerate(history, 1):
        position.hand_out(seq)
        if fate != OPEN:
            (position.hold if fate == HELD else position.settle)(seq)
    return position


@given(fates, fates)
def test_merged_positions_give_each_message_the_furthest_fate_in_either_order(ones, others):
    furthest = [
        max(ones[i : i + 1] + others[i : i + 1]) for i in range(max(map(len, (ones, others))))
    ]
    for first, second in ((ones, others), (others, ones)):
        merged = position_after(first)
        before = copy.deepcopy(merged)
        assert merged.merge(position_after(second)) == (merged != before)
        assert merged == position_after(furthest)


@given(fates)
def test_the_floor_is_just_below_the_first_unsettled_message(history):
    position = position_after(history)
    assert position.floor == [*(fate != SETTLED for fate in history), True].index(True)
    assert Position.read(position.write("a"), "a") == position
    assert Position.read(position.write("a"), "b") == Position()


@given(st.sets(st.tuples(patterns, st.sampled_from("xyz"))), words, st.randoms())
def test_the_index_of_followers_agrees_with_matching_each_pattern(follows, subject, random):
    index, since = Followers(), {follow: random.randrange(9) for follow in sorted(follows)}
    for follow, seq in since.items():
        index.add(*follow, seq)
    for follow in random.sample(sorted(since), len(since) // 2):
        index.remove(*follow)
        del since[follow]
    matching = [(seq, name) for (p, name), seq in since.items() if subjects.overlap(p, subject)]
    assert index.of(subject) == {name: seq for seq, name in sorted(matching, reverse=True)}


@given(
    st.dictionaries(
        st.sampled_from(
            ["topics", "delivery", "presence", "port", "title", "payload", "source", "expires_at"]
        ),
        values,
    )
)
def test_any_body_is_read_or_refused(body):
    body = {"session_id": "a", "message": "m", **body}
    try:
        assert RegistrationRequest(body).id == "a"
        assert None not in messages.for_send(body, "a", Principal("agent"), 1).values()
    except Refusal as refusal:
        assert refusal.status == 400


def test_silence_pauses_for_longer_each_time_until_an_answer():
    frames, frame, now, pauses = Window(), SentFrame(1, "a"), 0, []
    for _ in range(6):
        frames.sent(frame, 10, now)
        now += window.ANSWER_SECONDS
        assert (frames.due(now), frames.may_send) == ([], False)
        pauses.append(frames.wait(now))
        now += pauses[-1]
        assert frames.due(now) == [frame]
    assert pauses == [2, 4, 8, 16, 30, 30]
    frames.sent(frame, 10, now)
    frames.pause(now)
    frames.answered(frame, now)
    assert frames.may_send


def test_progress_keeps_a_frame_for_as_long_as_it_comes():
    frames, frame = Window(), SentFrame(1, "a")
    frames.sent(frame, 10, 0)
    for now in range(0, 3600, 20):
        assert frames.due(now) == []
        frames.answered(frame, now)
    assert frames.due(now + window.ACK_SECONDS) == [frame]
    frames.finished(frame)
    assert frames.wait(now) is None


def test_large_frames_wait_until_the_earlier_ones_are_received():
    frames, frame = Window(), SentFrame(1, "a")
    frames.sent(frame, window.UNANSWERED_BYTES, 0)
    assert not frames.may_send
    frames.answered(frame, 0)
    assert frames.may_send


def test_a_lease_runs_out_in_waking_time_only():
    start = 100 * HOUR_MS
    leases, morning = Leases(start), start + 8 * HOUR_MS
    assert leases.holds(start - 1000, morning)
    assert not leases.holds(start - LEASE_MS - 1000, morning)
    for now in range(morning, morning + LEASE_MS + 1, 15_000):
        leases.tick(now)
    assert not leases.holds(start - 1000, now)


def test_the_rate_limit_is_for_each_sender_and_recovers():
    rate = Rate(10)
    for _ in range(10 * BURST_SECONDS):
        rate.admit("loud", 0)
    with pytest.raises(Refusal, match="10 messages a second"):
        rate.admit("loud", 0)
    rate.admit("quiet", 0)
    rate.admit("loud", 0.1)
