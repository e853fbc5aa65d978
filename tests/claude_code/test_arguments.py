import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hosts.claude_code.arguments import ClaudeArguments

ENTRY = "plugin:claude-envoy@envoy"
WORDS = st.one_of(
    st.sampled_from(["--", "-", "", "=", "-p", "-r", "-n", "--channels", "--channels=", "--tools"]),
    st.text(max_size=6),
)


@pytest.mark.parametrize(
    ("words", "entries"),
    [
        (["--channels", "a", "b", "--verbose", "c"], ["a", "b"]),
        (["--channels=a", "b"], ["a"]),
        (["--channels", "a", "-", "--channels", "b"], ["a", "-", "b"]),
        (["--append-system-prompt", "--channels", "a"], []),
        (["--name", "", "--channels", "a"], ["a"]),
        (["--resume", "--channels", "a"], ["a"]),
        (["--", "--channels", "a"], []),
        (["--channels"], []),
    ],
)
def test_an_options_values_are_read_as_claude_code_reads_them(words, entries):
    assert ClaudeArguments(words).values("--channels") == entries


@pytest.mark.parametrize(
    ("line", "one_shot"),
    [
        ("-p hello", True),
        ("--print --output-format stream-json", True),
        ("-p --input-format stream-json", False),
        ("-p --input-format=stream-json", False),
        ("--name -p", False),
        ("hello", False),
    ],
)
def test_print_mode_is_one_shot_unless_it_reads_a_stream(line, one_shot):
    assert ClaudeArguments(line.split()).one_shot is one_shot


@given(st.lists(WORDS, max_size=12))
def test_any_command_line_gives_only_values_that_it_holds(words):
    values = ClaudeArguments(words).values("--channels")
    assert len(values) <= len(words)
    assert all(value in words or f"--channels={value}" in words for value in values)


@given(st.lists(WORDS, max_size=12))
def test_nothing_after_an_entry_takes_it_away(words):
    assert ClaudeArguments(["--channels", ENTRY, *words]).values("--channels")[0] == ENTRY


@given(WORDS, st.lists(WORDS, max_size=8))
def test_the_value_of_a_prompt_option_changes_nothing(value, words):
    plain, prompted = ClaudeArguments(words), ClaudeArguments(["--system-prompt", value, *words])
    assert prompted.values("--channels") == plain.values("--channels")
    assert (prompted.headless, prompted.reopens) == (plain.headless, plain.reopens)
