import json
import logging
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hosts.legion import notices
from envoy_channel.hosts.legion.environment import PaneLimits, read_limits
from envoy_channel.hosts.legion.stall import Input, Stall, StallState
from envoy_channel.hosts.legion.stall_file import StallFile


@pytest.fixture
def file(tmp_path):
    return StallFile(tmp_path, "s-1")


@pytest.mark.parametrize(
    ("message", "waits"),
    [
        ("WAITING for CI", True),
        ("Pushed.\n\n- **WAITING**: review", True),
        ("Pushed.\rWAITING", True),
        ("é WAITINGé", True),
        ("\n" * 200_000 + "no", False),
        ("waiting for CI", False),
        ("I am WAITING", False),
        ("WAITING_ROOM", False),
        ("1. WAITING", False),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_waiting_is_the_first_word_of_any_line(message, waits):
    assert (Stall(StallState.OPEN).settled(message).state is StallState.WAITING) == waits


def test_waiting_counts_beyond_the_part_of_the_message_that_is_kept():
    stall = Stall(StallState.OPEN).settled("x" * 600 + "\nWAITING")
    assert (stall.state, stall.last_message) == (StallState.WAITING, "x" * 500)


@pytest.mark.parametrize("call", ["<function_calls>", "<a-b:invoke  name =", '<parameter name="x"'])
def test_a_tool_call_written_as_text_is_pointed_out_first(call):
    text = notices.reminder(f"Now: {call}")
    assert text.startswith("Your last message holds a tool call")
    assert text.endswith(notices.REMINDER)
    assert notices.reminder("invoke name= <function_callsign>") == notices.REMINDER


@given(st.lists(st.sampled_from(Input) | st.sampled_from(["done", "WAITING"])))
def test_only_an_assignment_opens_a_phase_and_no_report_outlives_its_count(happenings):
    stall = Stall(StallState.OPEN, 3, True, "key")
    for happened in happenings:
        before = stall
        stall = stall.after(happened) if isinstance(happened, Input) else stall.settled(happened)
        if before.state is StallState.CLOSED and happened is not Input.ASSIGNMENT:
            assert stall.state is StallState.CLOSED
        if stall.state is StallState.CLOSED:
            assert before.state is StallState.CLOSED or happened is Input.PHASE_CLOSED
        assert stall.count or not (stall.reported or stall.report_key)


def test_the_file_has_the_original_form_and_is_private(file, tmp_path):
    stall = Stall(StallState.OPEN, 3, True, "9b1d", "Tests pass \ud83d", True)
    file.save(stall)
    assert [path.name for path in tmp_path.iterdir()] == ["legion-phase-stall-s-1.json"]
    assert stat.S_IMODE(file.path.stat().st_mode) == 0o600
    assert json.loads(file.path.read_text()) == {
        "state": "open",
        "count": 3,
        "reported": True,
        "reportKey": "9b1d",
        "lastMessage": "Tests pass \ud83d",
        "recreatedNoticeSent": True,
    }
    assert file.load() == stall


def test_awaiting_an_update_is_stored_as_waiting_and_empty_keys_are_left_out(file):
    file.save(Stall(StallState.AWAITING_UPDATE))
    assert json.loads(file.path.read_text()) == {"state": "waiting", "count": 0, "reported": False}


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ({"state": "quiet", "count": 4, "reported": True}, Stall(StallState.OPEN)),
        ({"state": "text-call", "count": 4}, Stall(StallState.OPEN)),
        ({"state": "waiting", "count": -1}, Stall(StallState.WAITING)),
        ({"state": "open", "count": 1.5}, Stall(StallState.OPEN)),
        ({"state": "open", "count": True}, Stall(StallState.OPEN)),
        ({"state": "open", "count": 2, "reported": 1, "reportKey": 7}, Stall(StallState.OPEN, 2)),
        (
            {"state": "open", "lastMessage": "x" * 501},
            Stall(StallState.OPEN, last_message="x" * 500),
        ),
    ],
)
def test_legacy_and_odd_values_are_read_without_complaint(file, caplog, saved, expected):
    file.path.write_text("\ufeff" + json.dumps(saved) + "\r\n")
    assert file.load() == expected
    assert not caplog.records


@pytest.mark.parametrize("data", [b"", b"\xff", b"[]", b'{"state":"new"}', b'{"state":[]}'])
def test_an_unreadable_file_warns_once_but_a_missing_one_does_not(file, caplog, data):
    assert file.load() == Stall()
    file.path.write_bytes(data)
    assert file.load() == Stall()
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_a_failed_write_only_warns_and_leaves_nothing(file, caplog, tmp_path):
    file.path.mkdir()
    file.save(Stall(StallState.OPEN))
    assert "could not write" in caplog.text
    assert list(tmp_path.iterdir()) == [file.path]


def test_limits_come_from_the_environment_in_milliseconds(caplog):
    assert read_limits({}) == PaneLimits(reminder=300, waiting=900, resume=120, architect_after=3)
    given = {"REMINDER_MS": "0", "WAITING_MS": " 1500 ", "RESUME_MS": "20", "ARCHITECT_AFTER": "2"}
    limits = read_limits({f"LEGION_STALL_{name}": value for name, value in given.items()})
    assert limits == PaneLimits(reminder=0, waiting=1.5, resume=0.02, architect_after=2)
    assert not caplog.records


@pytest.mark.parametrize(
    ("name", "value"),
    [("REMINDER_MS", ""), ("WAITING_MS", "1.5"), ("RESUME_MS", "-1"), ("ARCHITECT_AFTER", "1")],
)
def test_a_bad_limit_gives_one_warning_and_the_default(caplog, name, value):
    assert read_limits({f"LEGION_STALL_{name}": value}) == PaneLimits()
    (warning,) = caplog.messages
    assert name in warning
