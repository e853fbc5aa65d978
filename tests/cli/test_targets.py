import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.cli.targets import MOST_LISTED, choose, short_ids
from envoy_channel.util.errors import EnvoyError


def session(session_id, title="", activity="idle"):
    return {"session_id": session_id, "title": title, "activity": activity, "dir": "/srv/app"}


SESSIONS = [
    session("ab", "first", "stopped"),
    session("ab12", "Code  Review"),
    session("ab34", "builder"),
    session("cd56", "builder", "stopped"),
    session("ef78", "archive", "stopped"),
]


@pytest.mark.parametrize(
    ("target", "chosen"),
    [
        ("ab", "ab"),  # A whole id wins, even a stopped one that starts two live ids.
        ("ab1", "ab12"),
        ("code review", "ab12"),
        ("builder", "ab34"),  # Live beats stopped.
        ("archive", "ef78"),
    ],
)
def test_a_target_is_an_id_a_unique_prefix_or_a_title(target, chosen):
    assert choose(target, SESSIONS)["session_id"] == chosen


def test_an_ambiguous_target_lists_the_candidates():
    with pytest.raises(EnvoyError, match=r"ab12 \(Code Review\) in /srv/app\n  ab34"):
        choose("a", SESSIONS)


def test_a_title_cannot_capture_mail_meant_for_a_prefix():
    with pytest.raises(EnvoyError, match="could be any of these"):
        choose("ab1", [*SESSIONS, session("zz", "ab1")])


def test_part_of_a_title_is_suggested_and_never_chosen():
    with pytest.raises(EnvoyError, match=r"nearest are:\n  ab12"):
        choose("review", SESSIONS)


def test_an_id_is_shortened_only_where_the_short_form_finds_it():
    one, twin, other, titled = (
        f"{start * 8}-0000-0000-0000-{end * 12}" for start, end in ("a1", "a2", "b1", "c1")
    )
    sessions = [*map(session, (one, twin, titled, "a-long-name")), session(other, "cccccccc")]
    assert short_ids(sessions) == {other: "bbbbbbbb"}


def test_an_empty_target_names_nobody():
    with pytest.raises(EnvoyError):
        choose("", [session("only")])


def test_a_long_list_of_candidates_is_cut():
    with pytest.raises(EnvoyError, match=f"and {500 - MOST_LISTED} more"):
        choose("s", [session(f"s{number}") for number in range(500)])


@given(st.permutations(SESSIONS), st.sampled_from(["ab", "builder", "e", "first"]))
def test_the_choice_does_not_depend_on_the_order_of_the_list(shuffled, target):
    assert choose(target, shuffled) == choose(target, SESSIONS)
