from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hosts.claude_code.evidence import Fate
from envoy_channel.hosts.claude_code.mod.rules import START_SECONDS, NoteEvidence, TurnState

PLACES = st.sampled_from(["before", "after", "nowhere"])


@given(st.lists(st.just("request") | st.tuples(PLACES, st.booleans()), max_size=8))
def test_a_note_is_taken_only_before_an_answer_and_lost_only_after_a_response(looks):
    evidence = NoteEvidence()
    requests, was_present = 0, False
    for look in looks:
        if look == "request":
            evidence.request_began()
            requests += 1
            continue
        place, responded = look
        fate = evidence.see(place, responded=responded)
        assert (fate is Fate.TAKEN) == (place == "before")
        if fate is Fate.LOST:
            assert (place, responded) == ("nowhere", True)
            assert was_present or requests, "it may only have missed the request under way"
        was_present |= place != "nowhere"


def test_a_note_that_misses_two_requests_is_lost():
    evidence = NoteEvidence()
    assert [evidence.see("nowhere", responded=True) for _ in range(3)] == [Fate.IN_DOUBT] * 3
    evidence.request_began()
    assert evidence.see("nowhere", responded=True) is Fate.LOST


@given(st.integers(0, 2))
def test_one_wake_up_makes_one_turn_wherever_its_entry_is_told(position):
    turn = TurnState()
    steps = [lambda: turn.started("one"), turn.ended]
    steps.insert(position, lambda: turn.entered(0, dropped=False))
    turn.submitted(wake_up=True)
    for step in steps:
        assert not turn.may_wake(0)
        step()
    assert turn.may_wake(0)
    assert turn.started_by_mail


def test_a_prompt_that_starts_no_turn_holds_mail_back_for_a_moment_only():
    turn = TurnState()
    turn.submitted(wake_up=False)
    turn.entered(0, dropped=False)
    assert (turn.may_wake(1), turn.may_wake(START_SECONDS)) == (False, True)
