from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hosts.claude_code.evidence import Fate
from envoy_channel.hosts.claude_code.mod.rules import START_SECONDS, NoteEvidence, TurnState

LOOKS = st.lists(st.just("request") | st.tuples(st.booleans(), st.booleans()), max_size=8)


@given(LOOKS, st.booleans())
def test_a_note_is_settled_only_at_a_response_and_taken_only_if_present(looks, is_tool_result):
    evidence = NoteEvidence(is_tool_result=is_tool_result)
    requests, was_present = 0, False
    for look in looks:
        if look == "request":
            evidence.request_began()
            requests += 1
            continue
        present, answered = look
        fate = evidence.see(present=present, answered=answered)
        assert (fate is Fate.TAKEN) == (
            present and answered and (requests or not is_tool_result) > 0
        )
        if fate is Fate.LOST:
            assert answered and not present
            assert was_present or requests, "it may only have missed the request under way"
        was_present |= present


def test_a_note_that_misses_two_requests_is_lost():
    evidence = NoteEvidence()
    assert [evidence.see(present=False, answered=True) for _ in range(3)] == [Fate.IN_DOUBT] * 3
    evidence.request_began()
    assert evidence.see(present=False, answered=True) is Fate.LOST


@given(st.integers(0, 2))
def test_one_wake_up_makes_one_turn_wherever_its_entry_is_told(position):
    turn = TurnState()
    steps = [turn.started, turn.ended]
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
