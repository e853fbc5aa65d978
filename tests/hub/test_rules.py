"""The hub's rules, with no process and no clock."""

import itertools
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hub.directory import names
from envoy_channel.hub.directory.followers import Followers
from envoy_channel.hub.directory.leases import Leases
from envoy_channel.hub.directory.names import Viewpoint
from envoy_channel.hub.directory.record import CheckedRegistration
from envoy_channel.hub.http.body import checked
from envoy_channel.hub.limits import BURST_SECONDS, LEASE_MS
from envoy_channel.hub.mail import messages, window
from envoy_channel.hub.mail.position import Marks, Position
from envoy_channel.hub.mail.rate import Rate
from envoy_channel.hub.mail.window import SentFrame, Window
from envoy_channel.protocol import subjects
from envoy_channel.protocol.records import RegisterRequest, SendRequest
from envoy_channel.util.clock import HOUR_MS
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


def sequences(history):
    """Far apart, so that a history spreads over several pages."""
    return [number * 1000 for number in range(1, len(history) + 1)]


def stored_parts(history):
    """What a hub that saw this history writes: a head, and pages."""
    position = Position()
    for seq, fate in zip(sequences(history), history, strict=True):
        position.hand_out(seq)
        if fate != OPEN:
            (position.hold if fate == HELD else position.settle)(seq)
    unsettled = [seq for seq in sequences(history) if not position.is_settled(seq)]
    position.advance(unsettled[0] - 1 if unsettled else None)
    pages = [(number, marks.write("a")) for number, marks in position.pages.items()]
    return [(None, position.head.write("a")), *pages]


def position_from(parts, stream_id="a"):
    position = Position()
    for number, stored in parts:
        if number is None:
            position.merge_head(stored, stream_id)
        else:
            position.merge_page(number, Marks.read(stored, stream_id))
    return position


def fates_in(position, history):
    return [position.is_done(seq) + position.is_settled(seq) for seq in sequences(history)]


@given(fates, fates, st.randoms())
def test_merged_positions_give_each_message_the_furthest_fate_in_any_order(ones, others, random):
    furthest = [max(pair) for pair in itertools.zip_longest(ones, others, fillvalue=OPEN)]
    parts = stored_parts(ones) + stored_parts(others)
    random.shuffle(parts)
    assert fates_in(position_from(parts), furthest) == furthest
    some = fates_in(position_from(parts[::2]), furthest)
    assert all(known <= true for known, true in zip(some, furthest, strict=True))


@given(fates)
def test_the_floor_is_just_below_the_first_unsettled_message(history):
    parts = stored_parts(history)
    floor = position_from(parts).head.floor
    settled = [*(fate != SETTLED for fate in history), True].index(True)
    assert sum(seq <= floor for seq in sequences(history)) == settled
    assert set(fates_in(position_from(parts, "b"), history)) <= {OPEN}
    assert len(parts) == 1 or OPEN in history or history != sorted(history, reverse=True)


@given(fates)
def test_a_position_of_version_1_keeps_every_fate(history):
    seqs = sequences(history)
    old = {"stream_id": "a", "through": max(seqs, default=0)}
    for name, wanted in (("open", OPEN), ("held", HELD)):
        old[name] = [seq for seq, fate in zip(seqs, history, strict=True) if fate == wanted]
    position = position_from([(None, old)])
    position.advance(0)
    pages = [(n, position.pages.get(n, Marks()).write("a")) for n in position.changed_pages]
    rewritten = position_from([(None, position.head.write("a")), *pages])
    assert fates_in(rewritten, [*history, OPEN]) == [*history, OPEN]


labels = st.text("aAßé@: ", min_size=1, max_size=4).map(names.tidy).filter(bool)
viewpoints = st.builds(Viewpoint, st.sampled_from(["ann", "bob"]), st.sampled_from(["x/p", "y/p"]))


@given(st.lists(st.tuples(labels, viewpoints), max_size=6), labels, viewpoints)
def test_a_name_in_ones_own_project_wins_and_another_members_needs_the_member(known, text, me):
    index = names.NameIndex()
    for label, place in known:
        index.add(names.Name(label, names.name_inbox(label, place), *place, "p"))
    assert all(name.member == me.member for name in index.lookup(text, me))
    mine = names.Name(text, names.name_inbox(text, me), *me, "p")
    index.add(mine)
    assert index.lookup(unicodedata.normalize("NFD", text.upper()), me) == [mine]
    assert index.lookup(f"{me.member}:{text}@{me.project_id}", Viewpoint("eve")) == [mine]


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
        assert CheckedRegistration(checked(body, RegisterRequest)).id == "a"
        assert None not in messages.for_inbox(checked(body, SendRequest), "a", 1).values()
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
