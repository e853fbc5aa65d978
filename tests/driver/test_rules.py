"""The driver's rules that need no process."""

import claude_agent_sdk as sdk
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.driver import guard, history, permissions, steps, task_messages
from envoy_channel.driver.errors import DriverError
from envoy_channel.driver.history import HistoryPosition
from envoy_channel.driver.options import Options, child_environment, model_argument
from envoy_channel.driver.records import Answer, Message, Question, Step
from envoy_channel.driver.turns import Settled, TurnReader


@pytest.mark.parametrize(
    "command",
    [
        "git push",
        "make && rtk git  push -f",
        "git -C 'dir' -c a=b --no-pager push",
        "sh -c \"/usr/bin/git 'pu'sh\"",
        "git \\\n push",
        "echo $(gh -R a/b pr merge 3)",
        "gh release create v1",
        "yarn publish",
        "python -m twine upload dist/*",
    ],
)
def test_outward_commands_are_seen_anywhere_in_a_command(command):
    assert guard.is_outward(command)


@pytest.mark.parametrize(
    "command",
    ["git stash push", "git log; push", "git log --grep push", "legit push", "gh pr view", "git"],
)
def test_other_commands_are_not_outward(command):
    assert not guard.is_outward(command)


def test_the_child_keeps_the_persons_git_settings_and_loses_the_parent_sessions_identity():
    inherited = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "a.b", "GIT_CONFIG_VALUE_0": "c"}
    foreign = {"CLAUDECODE": "1", "CLAUDE_CODE_MESSAGING_TOKEN": "t", "GIT_DIR": "/elsewhere"}
    env = child_environment(Options(env=inherited | foreign), "me")
    assert (env["GIT_CONFIG_COUNT"], env["GIT_CONFIG_KEY_0"]) == ("4", "a.b")
    assert not foreign.keys() & env.keys()


RULES = ["Bash(pytest:*)", "Bash(git log *)", "Bash(make test)", "WebFetch"]


def allowed(command):
    return permissions.allowed(RULES, Question("Bash", {"command": command}, "/"))


@pytest.mark.parametrize(
    "command",
    ["pytest", "pytest -k 'a; $b' 2>&1", "make  test && git log -1 | pytest", 'pytest "a b"\n'],
)
def test_a_command_is_allowed_when_each_part_has_a_rule(command):
    assert allowed(command)


@pytest.mark.parametrize(
    "command",
    [
        "",
        "pytest-evil",
        "make test all",
        "X=1 pytest",
        "pytest 'open",
        "pytest > file",
        "pytest\r/../sh",
        "pytest 2>&1file",
        "pytest # '\nrm x # '",
        *(f"pytest {joint} rm x" for joint in (";", "&&", "||", "|", "&", "\n")),
        *(f"pytest {inner}" for inner in ("$(rm x)", "`rm x`", '"$(rm x)"', "<(rm x)")),
    ],
)
def test_nothing_rides_along_with_an_allowed_command(command):
    assert not allowed(command)


@given(st.text(" \t\r\n'\"\\;&|$`<>(){}#*2a1"))
def test_any_text_is_decided_without_an_error(text):
    assert not allowed(f"rm {text}")


@pytest.mark.parametrize("rule", ["pytest -q", "Bash(a && b)", "Bash(* --x)", "Read(./x)", "Bash("])
def test_a_rule_that_would_never_match_is_refused(rule):
    with pytest.raises(DriverError, match="not an allow rule"):
        permissions.check_rules([*RULES, rule])


@pytest.mark.parametrize(
    ("name", "passed"),
    [
        ("claude-code/haiku", "haiku"),
        ("claude-haiku-4-5", "claude-haiku-4-5"),
        ("openrouter/anthropic/claude-3.5-sonnet", "sonnet"),
        ("openai/gpt-5", None),
        (None, None),
    ],
)
def test_a_hosts_model_name_becomes_claude_codes(name, passed):
    assert model_argument(name) == passed


def test_edits_have_one_shape():
    change = {"old_string": "a", "new_string": "b"}
    one = steps.record("t", "Edit", {"file_path": "f", **change}, "ok", 1, False)
    many = steps.record("t", "MultiEdit", {"file_path": "f", "edits": [change]}, "ok", 1, False)
    arguments = {"path": "f", "edits": [{"oldText": "a", "newText": "b"}]}
    assert one == many == Step("claude_code_t", "edit", arguments, "ok", 1)


@given(st.text(min_size=1, max_size=4), st.integers(0, 20_000))
def test_long_output_keeps_both_ends_and_counts_the_rest(unit, times):
    output = unit * times
    short = steps.shorten(output)
    if len(output.encode()) <= 16 * 1024:
        assert short == output
    else:
        before, _, end = short.partition(" bytes left out]\n")
        start, _, dropped = before.rpartition("\n[")
        assert output.startswith(start) and output.endswith(end)
        assert 16 * 1024 - 6 <= len((start + end).encode()) == len(output.encode()) - int(dropped)


@given(st.lists(st.tuples(st.integers(1, 3), st.booleans(), st.booleans()), max_size=8))
def test_the_session_hears_every_message_once_whoever_answers(rounds):
    messages, position, heard, expected = [], HistoryPosition(), "", []
    for asks, is_ours, is_kept in [*rounds, (1, True, True)]:
        for role in ("user", "note", "user")[:asks]:
            expected.append(f"<{len(expected)}>")
            messages.append(Message(role, expected[-1]))
        if is_ours:
            heard += history.compose(history.unseen(messages, position), "host").text
            position = HistoryPosition(len(messages), answered=True)
            messages += [Message("assistant", "<own>")] * is_kept
        else:
            expected.append(f"<{len(expected)}>")
            messages.append(Message("assistant", expected[-1]))
    assert [heard.count(text) for text in expected] == [1] * len(expected)
    assert "<own>" not in heard


def result(text="done", **fields):
    return sdk.ResultMessage("success", 0, 0, False, 1, "s", result=text, **fields)


INIT = sdk.SystemMessage("init", {"apiKeySource": "none"})


def read(turns, *messages):
    return [reading for message in messages for reading in turns.read(message, 0.0)]


@given(st.lists(st.booleans(), max_size=6))
def test_a_turn_has_one_answer_however_its_messages_are_folded(own_result):
    turns, messages = TurnReader(), [INIT]
    for number, starts_another in enumerate([False, *own_result]):
        turns.sent(str(number))
        messages += [result("early"), INIT] * starts_another + [sdk.UserMessage("", str(number))]
    *settled, answer = read(turns, *messages, result())
    assert settled == [Settled(str(number), True) for number in range(len(own_result) + 1)]
    assert (answer.text, answer.billed, turns.busy) == ("done", False, False)


def test_a_subagents_usage_is_not_the_conversations():
    def call(tokens, parent=None):
        return sdk.AssistantMessage([], "m", parent, usage={"input_tokens": tokens})

    (answer,) = read(TurnReader(), INIT, call(50), call(900, "toolu_1"), call(0), result())
    assert answer.context_tokens == 50


def test_a_refusal_is_not_an_answer():
    (answer,) = read(TurnReader(), INIT, result("no", stop_reason="refusal"))
    assert answer == Answer("no", "refused", "s", 1)


@given(
    envelope=st.fixed_dictionaries(
        {"payload_summary": st.text(max_size=3)},
        optional={
            "source": st.sampled_from(["agent", "human", "github", "slack", "envoy", "dispatch"]),
            "topic": st.sampled_from(["notifications.role.qa", "notifications.agent.s", "team.ci"]),
            "to": st.sampled_from(["role:qa", "role:other"]),
            "in_reply_to": st.just("1"),
        },
    ),
    allowed=st.booleans(),
    busy=st.integers(0, 3),
)
def test_a_seat_shows_a_model_only_what_an_allowed_agent_or_person_wrote(envelope, allowed, busy):
    kind = task_messages.classify(envelope, allowed=allowed, role="qa", seat="s", busy=busy)
    if kind in (task_messages.MailKind.TASK, task_messages.MailKind.STEER):
        assert allowed and envelope["source"] in ("agent", "human")
        assert envelope["payload_summary"].strip()
    if kind is task_messages.MailKind.STEER:
        assert busy == 1
