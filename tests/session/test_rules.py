"""Properties of dedupe, the resume point, cursors and the stored formats."""

import json
import random
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import event_key
from envoy_channel.protocol.frames import Frame, read_frame
from envoy_channel.session.legacy.cursors import Cursor, Cursors
from envoy_channel.session.mailbox.brakes import LoopBrake, Verdict
from envoy_channel.session.mailbox.states import TRANSITIONS, MessageState, MessageStep
from envoy_channel.session.state import record as encoding
from envoy_channel.session.state.ledger import WINDOW_MS, Ledger
from envoy_channel.session.state.record import StateRecord
from envoy_channel.session.state.resume import Point, Resume
from support.listener_standin import matches

NAMES = st.none() | st.sampled_from("abcdef")
UUID = "5d0c7a52-1f3e-4b6a-9c1d-2e8f7a6b5c4d"
WHEN = "2026-10-03T09:00:00.25Z"


@given(st.lists(st.tuples(NAMES, NAMES, st.sampled_from([0, 1, WINDOW_MS // 2, WINDOW_MS]))))
def test_a_repeat_is_a_match_on_either_name_among_the_newest_rows_in_the_window(steps):
    ledger, rows, now = Ledger(capacity=3), [], 0
    for event_id, key, elapsed in steps:
        now += elapsed
        recent = [row for row in rows[-3:] if now - row[2] < WINDOW_MS]
        known_id = event_id is not None and event_id in [row[0] for row in recent]
        known_key = key is not None and key in [row[1] for row in recent]
        assert ledger.has(event_id, key, now) == (known_id or known_key)
        ledger.add((event_id, key, now))
        new_key = None if known_key else key
        if not known_id and (event_id or new_key):
            rows.append((event_id, new_key, now))
        assert event_id is None or ledger.has(event_id, None, now)
    assert list(ledger) == rows[-3:]


@pytest.mark.parametrize(
    ("source", "key", "names_it"),
    [
        ("dispatch", "anything", True),
        ("github", "github.d-1", True),
        ("github", "github.d-2", False),
        ("whatsapp", "whatsapp.d-1", False),
        ("agent", f"agent.ses-b.{UUID}", True),
        ("agent", f"agent.ses.b.{UUID}", False),
        ("agent", f"publish.{UUID.upper()}", False),
        ("agent", f"publish.{UUID}\n", False),
        ("agent", f"envoy.role.forward.publish.{'0' * 32}", True),
    ],
)
def test_only_a_key_that_names_its_event_counts(source, key, names_it):
    fields = {"source": source, "dedupe_key": key, "source_event_id": "d-1"}
    assert event_key(fields) == (key if names_it else None)


@given(st.lists(st.integers(1, 60), unique=True, min_size=1).map(sorted), st.randoms())
def test_the_resume_point_is_below_all_that_is_open_and_ends_at_the_last(seqs, chance):
    resume, coming, opened = Resume(), [Frame("s", "st", n, 1, n, False) for n in seqs], []
    while coming or opened:
        if coming and (not opened or chance.random() < 0.6):
            opened.append(coming.pop(0))
            assert resume.receive(opened[-1]) is None
        else:
            resume.finish(opened.pop(chance.randrange(len(opened))))
        assert all(
            resume.offer(Point("st", 99) if opened else None).seq < f.seq for f in opened + coming
        )
    assert resume.point == Point("st", seqs[-1])


@given(st.lists(st.sampled_from("abc"), max_size=40), st.integers(1, 5), st.integers())
def test_cursors_read_everything_once_and_never_pass_a_hole(stream, limit, seed):
    chance, cursors = random.Random(seed), Cursors()
    cursors.by_topic = {topic: Cursor(0, 0) for topic in "ab"}
    unfinished, read, unsettled, floors = set("ab"), [], [], {"a": 0, "b": 0}
    while unfinished:
        asked, room, entries = cursors.ask(unfinished), limit, []
        for request in asked:
            topic, after = request["subject"], request["after"]
            found = [n for n, on in enumerate(stream, 1) if on == topic and n > after]
            given_, more = found[:room], len(found) > room
            room -= len(given_)
            messages = [{"seq": n, "subject": topic, "time": WHEN, "data": ""} for n in given_]
            reached = max([after, *given_]) if more else len(stream)
            entries.append(
                {"subject": topic, "next_after": reached, "more": more, "messages": messages}
            )
        about = {"id": "st", "first_seq": 1, "last_seq": len(stream)}
        page = cursors.take(asked, {"stream": about, "subjects": entries})
        assert page.notice is None
        unfinished -= page.finished
        read += [message.seq for message in page.messages]
        unsettled += page.messages
        for message in chance.sample(unsettled, chance.randint(0, len(unsettled))):
            unsettled.remove(message)
            message.cursor.holes.discard(message.seq)
        assert all(message.cursor.after < message.seq for message in unsettled)
        for topic, cursor in cursors.by_topic.items():
            assert cursor.after >= floors[topic]
            floors[topic] = cursor.after
    assert sorted(read) == [n for n, on in enumerate(stream, 1) if on != "c"]


HEADERS = ["Subject", "Stream-Seq", "Stream-Id", "Delivered", "Stored-At"]


@given(
    st.fixed_dictionaries(
        {f"Envoy-{h}": st.text() | st.sampled_from(["1", "-1", WHEN]) for h in HEADERS}
    )
)
def test_any_headers_give_a_sound_frame_or_none(headers):
    frame = read_frame(headers)
    assert frame is None or (frame.seq > 0 and frame.delivered > 0 and frame.stream_id)


@pytest.mark.parametrize("time", ["00Z", "00.0Z", "00.000999999Z", "00+00:00"])
def test_a_stored_time_may_have_up_to_nine_digits_of_fraction(time):
    values = ["a", "1", "st", "1", f"1970-01-01T00:01:{time}"]
    headers = {f"Envoy-{name}": value for name, value in zip(HEADERS, values, strict=True)}
    assert read_frame(headers).stored_at == 60_000


def full_state():
    state = StateRecord()
    state.cursors.by_topic = {"a.b": Cursor(1, 5, {4}), "a.c": Cursor()}
    state.follows.add("a.b", 1000)
    state.resume = Resume(Point("st", 9))
    for n in range(5):
        state.ledger.add((f"e{n}", f"k{n}" if n % 2 else None, 1000 + n))
    return state


JOURNAL_1 = (
    b'\n["journal",1]\n["handed",["e1","e2"]]\n["shown",1000,[["e1","k1"],[null,"k2"]]]'
    b'\n["position",{"state":{"subjects":{"a.b":{"after":3}}},'
    b'"consumer":{"resume":{"stream_id":"st","seq":9},"follows":{"a.b":1000}}},["a.c"],'
    b'[["before",["st",7]],["older",null]],42]'
)


def test_a_version_1_journal_opens_whole():
    state = StateRecord()
    state.load_journal(JOURNAL_1.splitlines(), base=42)
    assert list(state.ledger) == [("e1", "k1", 1000), (None, "k2", 1000)]
    assert (state.handed, state.follows.dropped) == ({"e2"}, {"a.c"})
    assert (state.resume.point, state.follows.times) == (("st", 9), {"a.b": 1000})
    assert state.previous_ids == [("before", ("st", 7)), ("older", None)]
    assert JOURNAL_1.startswith(encoding.version_line())


def mutations(data):
    edits = st.tuples(
        st.integers(0, len(data)),
        st.integers(0, 12),
        st.sampled_from(
            [b"", b"null", b"-1", b"[]", b"{}", b'"x"', b"1e999", b"\xff", b"\n", b"true"]
        ),
    )
    return edits.map(lambda edit: data[: edit[0]] + edit[2] + data[edit[0] + edit[1] :])


@given(mutations(full_state().to_file()), mutations(JOURNAL_1))
def test_any_damage_leaves_a_state_that_the_original_could_read(file, journal):
    state = StateRecord()
    state.load_file(file)
    assert len(list(state.ledger)) >= 3 or b'"ledger":' not in file
    state.load_journal(journal.splitlines(), base=None)
    written = state.to_file()
    assert StateRecord().load_file(written) == []
    json.loads(
        written,
        parse_constant=pytest.fail,
        object_hook=lambda o: None in o.values() and pytest.fail(),
    )


def test_a_state_file_with_a_bom_reads_like_a_clean_one():
    state = StateRecord()
    assert state.load_file(b"\xef\xbb\xbf" + full_state().to_file()) == []
    assert state.to_file() == full_state().to_file()


PATTERNS = st.tuples(st.lists(st.sampled_from("ab*"), min_size=1, max_size=3), st.booleans()).map(
    lambda drawn: ".".join(drawn[0] + [">"] * drawn[1])
)


@given(PATTERNS, PATTERNS)
def test_two_patterns_overlap_exactly_when_some_subject_matches_both(one, other):
    every = (".".join(words) for size in range(1, 5) for words in product("ab", repeat=size))
    assert subjects.overlap(one, other) == any(matches(one, s) and matches(other, s) for s in every)


@given(
    st.sets(PATTERNS), st.sets(PATTERNS), st.lists(st.sampled_from("ab"), min_size=1, max_size=4)
)
def test_a_subject_is_covered_exactly_when_a_followed_topic_matches_it(followed, left, words):
    follows, subject = StateRecord().follows, ".".join(words)
    for topic in followed:
        follows.add(topic, 0)
    follows.remove(left)
    assert follows.covers(subject, 0) == any(matches(t, subject) for t in followed - left)


def test_expansion_adds_the_base_of_a_plain_tail_wildcard():
    assert subjects.expand(["a.b.>", "a.*.>", "a.b"]) == ["a.b", "a.b.>", "a.*.>"]


@given(st.lists(st.sampled_from(list(MessageStep)), max_size=12))
def test_only_a_confirmation_of_what_was_taken_delivers_a_message(steps):
    state, taken = MessageState.WAITING, False
    for step in steps:
        following = TRANSITIONS.get(state, {}).get(step, state)
        taken = taken or following is MessageState.OUT
        if following is MessageState.DELIVERED and state is not following:
            assert taken
            assert step is MessageStep.CONFIRM
        if state in (MessageState.OUT, MessageState.READING):  # The model may have it by now.
            assert following not in (MessageState.WITHDRAWN, MessageState.EXPIRED)
        state = following


@given(st.integers(1, 6), st.lists(st.integers(0, 5), min_size=200, max_size=300))
def test_no_chain_of_agents_wakes_a_session_without_end(peers, speakers):
    brake, wakes = LoopBrake(), 0
    for second, speaker in enumerate(speakers):
        brake.sent(second)
        wakes += brake.received(f"peer{speaker % peers}", second) is Verdict.PASS
    assert wakes <= peers * LoopBrake.ROUNDS
