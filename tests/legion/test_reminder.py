"""The reminder as the hooks drive it, on a virtual clock with the default limits."""

import asyncio
import json
import logging
from dataclasses import replace

import pytest

from envoy_channel.hosts.legion import notices, phase_hook
from envoy_channel.hosts.legion.claim import Claim
from envoy_channel.hosts.legion.environment import PaneLimits
from envoy_channel.hosts.legion.reminder import Reminder
from envoy_channel.hosts.legion.stall import Input, Stall, StallState
from envoy_channel.hosts.legion.stall_file import StallFile
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.util.errors import EnvoyError
from support import virtual_time

pytestmark = pytest.mark.anyio

CLAIM = Claim(
    session_id="s-1", token="t", tree="APP-3", issue="APP-7", role="tester", generation=1, secret=""
)
BLOCK = {"decision": "block", "reason": notices.REMINDER}
A_DAY = 86400


@pytest.fixture
def anyio_backend():
    return virtual_time.ANYIO_BACKEND


def now():
    return round(asyncio.get_running_loop().time())


class Pane:
    """Plays Claude Code, the bridge, the daemon and the listener around a reminder."""

    def __init__(self, file, claim):
        self.file = file
        self.reminder = Reminder(file, PaneLimits(), self)
        self.reminder.watch(claim)
        self.record = {"phase": "testing"}
        self.record_seconds = 0
        self.has_inbox = True
        self.reply = None
        """What the model says to a line from the inbox; None leaves the turn running."""
        self.bridge_faults, self.listener_faults = [], []
        self.told, self.reports = [], []
        self.tasks = [asyncio.create_task(self.reminder.run())]

    @property
    def times(self):
        return [at for at, _ in self.told]

    @property
    def cell(self):
        return self.reminder.stall.state.value, self.reminder.stall.count

    async def hook(self, event, **texts):
        return await phase_hook.answer({"event": event, **texts}, self.reminder)

    async def prompt(self, text="Test APP-7."):
        assert await self.hook("UserPromptSubmit", prompt=text) == {}

    async def stop(self, message="Done."):
        return await self.hook("Stop", lastAssistantMessage=message, stopHookActive="false")

    async def stall(self):
        """An assignment whose run ends after its one block."""
        await self.prompt()
        assert await self.stop() == BLOCK
        assert await self.stop() == {}

    async def own_record(self):
        await asyncio.sleep(self.record_seconds)
        if isinstance(self.record, Exception):
            raise self.record
        return self.record

    async def tell_worker(self, text):
        if not self.has_inbox:
            return False
        self.told.append((now(), text))
        if self.bridge_faults:
            await self.bridge_faults.pop(0)()
            raise EnvoyError("the bridge refused")
        await self.prompt(text)  # The hook comes before the bridge's answer.
        await asyncio.sleep(0)
        if self.reply is not None:
            self.tasks.append(asyncio.create_task(self.stop(self.reply)))
        return True

    async def tell_architect(self, record, stall):
        assert self.file.load().report_key == stall.report_key
        self.reports.append(notices.stalled("acme", CLAIM, record, stall))
        if self.listener_faults:
            await self.listener_faults.pop(0)()


def raising(error):
    async def fault():
        raise error

    return fault


@pytest.fixture
async def start(tmp_path):
    panes = []

    def start(saved=None, claim=CLAIM):
        file = StallFile(tmp_path, "s-1")
        if saved:
            file.save(saved)
        panes.append(Pane(file, claim))
        return panes[-1]

    yield start
    for task in (task for pane in panes for task in pane.tasks):
        if not task.cancel():
            task.result()


STATES = ("closed", "open", "waiting", "awaiting-update")
SAME = None
TABLE = {
    "assignment": [("open", 0)] * 4,
    "inbound-event": [SAME, ("open", 0), ("open", 0), ("open", 0)],
    "tool-call": [(state, 0) for state in STATES],
    "phase-closed": [("closed", 0)] * 4,
    "update-answered": [SAME, ("awaiting-update", 0), ("awaiting-update", 0), SAME],
    "reminded": [SAME, ("open", 3), ("open", 3), ("open", 3)],
    "settle-waiting": [SAME, ("waiting", 2), SAME, SAME],
    "settle-other": [SAME] * 4,
}
SETTLE_TIMERS = {"settle-waiting": [[], [900], [900], []], "settle-other": [[], [300], [900], []]}


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("happened", TABLE)
async def test_every_cell_of_the_machine(start, happened, state):
    pane, column = start(), STATES.index(state)
    pane.reminder.stall = Stall(StallState(state), 2, True, "key")
    pane.reminder.note_line("a delivery")
    match happened:
        case "assignment":
            await pane.prompt()
        case "inbound-event":
            await pane.prompt("a delivery")
        case "tool-call":
            assert await pane.hook("PostToolUse", toolName="Bash", agentId="") == {}
        case "settle-waiting" | "settle-other":
            assert await pane.stop("WAITING" if happened == "settle-waiting" else "Hm.") == {}
        case _:
            pane.reminder.apply(Input[happened.upper().replace("-", "_")])
    assert pane.cell == (TABLE[happened][column] or (state, 2))
    kept = (pane.reminder.stall.reported, pane.reminder.stall.report_key)
    assert kept == ((True, "key") if pane.cell[1] else (False, ""))
    await asyncio.sleep(A_DAY)
    assert pane.times == SETTLE_TIMERS.get(happened, [[]] * 4)[column]


async def test_a_stalled_worker_is_reminded_without_end_and_its_architect_told_once(start):
    pane = start()
    pane.reply = "Tests pass."
    await pane.stall()
    await asyncio.sleep(1501)
    assert pane.told == [(at, notices.REMINDER) for at in (300, 600, 900, 1200, 1500)]
    assert (pane.file.load().count, pane.file.load().reported) == (6, True)
    (report,) = pane.reports
    assert report.topic == "notifications.role.legion-acme-app-3-architect"
    assert json.loads(report.payload) == {
        "issue": "APP-7",
        "role": "tester",
        "phase": "testing",
        "reminders": 3,
        "lastMessage": "Tests pass.",
    }
    for fact in ("tester", "APP-7", "3 reminders", "testing", "Tests pass."):
        assert fact in report.message


async def test_a_run_is_blocked_once_even_if_a_tool_call_zeroed_the_count(start):
    pane = start()
    await pane.prompt()
    assert await pane.stop() == BLOCK
    await pane.hook("PostToolUseFailure", toolName="Bash", agentId="")
    assert pane.cell == ("open", 0)
    assert await pane.stop() == {}
    await asyncio.sleep(301)
    await pane.hook("PostToolUse", toolName="Bash", agentId="")
    assert await pane.stop() == BLOCK


async def test_a_turn_that_failed_is_never_blocked(start):
    pane = start()
    await pane.prompt()
    assert await pane.hook("StopFailure", lastAssistantMessage="API Error: 529") == {}
    assert pane.cell == ("open", 0)
    await asyncio.sleep(A_DAY)
    assert pane.times == [300]


async def test_a_subagents_calls_leave_the_count(start):
    pane = start(Stall(StallState.OPEN, 2))
    await pane.hook("PostToolUse", toolName="Bash", agentId="a-1")
    assert pane.cell == ("open", 2)


async def test_waiting_buys_quiet_time_but_the_count_still_climbs(start):
    pane = start()
    pane.reply = "WAITING for CI"
    await pane.prompt()
    assert await pane.stop(pane.reply) == {}
    await asyncio.sleep(2701)
    assert pane.times == [900, 1800, 2700]
    assert len(pane.reports) == 1


async def test_a_timed_reminder_points_out_a_call_written_as_text(start):
    pane = start(Stall(StallState.OPEN, 1))
    await pane.stop("x" * 600 + '<invoke name="legion">')
    await asyncio.sleep(301)
    assert "did not run" in pane.told[0][1]
    assert pane.cell == ("open", 2)


@pytest.mark.parametrize(
    ("record", "reminded"),
    [
        ({"phase": "testing"}, True),
        ({"phase": "reviewing"}, False),
        ({"phase": "held"}, False),
        (None, True),
        (EnvoyError("timed out"), True),
    ],
)
async def test_only_a_record_in_anothers_phase_holds_a_reminder_back(start, record, reminded):
    pane = start()
    pane.record = record
    await pane.prompt()
    assert await pane.stop() == (BLOCK if reminded else {})
    await pane.hook("StopFailure")
    await asyncio.sleep(A_DAY)
    assert pane.times == ([300] if reminded else [])


@pytest.mark.parametrize("at", [299, 302], ids=["before it fires", "during the record check"])
@pytest.mark.parametrize("happened", ["turn", "settle", "closed"])
async def test_a_timer_goes_stale(start, happened, at):
    pane = start()
    await pane.stall()
    pane.record_seconds = 4
    await asyncio.sleep(at)
    if happened == "turn":
        await pane.prompt()
    elif happened == "settle":
        await pane.stop()
    else:
        pane.reminder.apply(Input.PHASE_CLOSED)
    await asyncio.sleep(A_DAY)
    assert pane.times == ([at + 304] if happened == "settle" else [])


async def test_a_phase_closed_during_the_record_check_is_not_blocked(start):
    pane = start()
    pane.record_seconds = 4
    await pane.prompt()
    asyncio.get_running_loop().call_later(1, pane.reminder.apply, Input.PHASE_CLOSED)
    assert await pane.stop() == {}


async def test_a_reminder_that_was_not_taken_is_not_counted_and_goes_again(start, caplog):
    pane = start()
    pane.bridge_faults = [lambda: asyncio.sleep(0)] * 2
    await pane.stall()
    await asyncio.sleep(601)
    assert pane.cell == ("open", 1)
    await asyncio.sleep(A_DAY)
    assert (pane.times, pane.cell, pane.reports) == ([300, 600, 900], ("open", 2), [])
    assert len(caplog.messages) == 2


async def test_a_failed_write_undoes_nothing_that_happened_meanwhile(start):
    pane = start()
    pane.bridge_faults = [pane.prompt]
    await pane.stall()
    await asyncio.sleep(A_DAY)
    assert (pane.times, pane.cell) == ([300], ("open", 0))


async def test_with_no_inbox_a_timed_reminder_only_warns(start, caplog):
    pane = start()
    pane.has_inbox = False
    await pane.stall()
    await asyncio.sleep(A_DAY)
    (warning,) = caplog.messages
    assert "LEGION_CLAUDE_INBOX" in warning


async def test_a_failed_report_is_repeated_under_its_key_until_the_count_resets(start, caplog):
    caplog.set_level(logging.DEBUG, "envoy_channel.hosts.legion")
    pane = start()
    pane.reply = "Hm."
    pane.listener_faults = [
        raising(HubError("nobody", status=404, body={"reason": "holder_lapsed"})),
        raising(HubError("down")),
    ]
    await pane.stall()
    await asyncio.sleep(1801)
    assert len(pane.reports) == 3
    levels = [r.levelname for r in caplog.records if "architect" in r.getMessage()]
    assert levels == ["DEBUG", "WARNING"]
    await pane.stall()
    await asyncio.sleep(601)
    first, second, third, after_reset = (report.key for report in pane.reports)
    assert first == second == third != after_reset


async def test_a_report_accepted_after_the_count_reset_marks_nothing(start):
    pane = start(Stall(StallState.OPEN, 2))
    pane.listener_faults = [pane.prompt]
    await pane.stop()
    await asyncio.sleep(301)
    assert len(pane.reports) == 1
    assert not pane.file.load().reported


@pytest.mark.parametrize(
    ("record", "key", "phase"),
    [
        ({"phase": "testing", "architect": {"state": "working"}}, "app-7", "testing"),
        ({"phase": "testing", "architect": {"state": "retired"}}, "app-3", "testing"),
        ({"phase": "testing", "architect": {"state": "failed"}}, "app-3", "testing"),
        (None, "app-3", "unknown"),
    ],
)
def test_the_report_goes_to_the_issues_own_architect_while_it_has_one(record, key, phase):
    report = notices.stalled("acme", CLAIM, record, Stall(StallState.OPEN, 3))
    assert report.topic == f"notifications.role.legion-acme-{key}-architect"
    assert json.loads(report.payload)["phase"] == phase


async def test_a_line_of_ours_is_recognised_once_and_only_among_the_newest_32(start):
    pane = start()
    for number in range(33):
        pane.reminder.note_line(f"line {number}")
    for text, state in [("line 1", "closed"), ("line 1", "open"), ("line 0", "open")]:
        pane.reminder.apply(Input.PHASE_CLOSED)
        await pane.prompt(text)
        assert pane.cell == (state, 0)


@pytest.mark.parametrize("claim", [None, replace(CLAIM, role="architect")])
async def test_hooks_change_nothing_before_the_claim_or_for_an_architect(start, claim):
    pane = start(saved := Stall(StallState.OPEN, 1), claim)
    await pane.reminder.booted(None)
    await pane.prompt()
    await pane.hook("PostToolUse")
    assert await pane.stop() == {}
    await asyncio.sleep(A_DAY)
    assert (pane.file.load(), pane.told) == (saved, [])


@pytest.mark.parametrize(
    "given",
    [{}, {"event": "SessionEnd"}, {"event": "Stop", "prompt": 1}, {"event": "Stop", "x": ""}],
)
async def test_arguments_that_fail_the_schema_get_the_description(start, given):
    pane = start(saved := Stall(StallState.OPEN))
    assert await phase_hook.answer(given, pane.reminder) == {"error": phase_hook.DESCRIPTION}
    assert pane.reminder.stall == saved


@pytest.mark.parametrize(("state", "times"), [("closed", []), ("open", [120]), ("waiting", [120])])
async def test_a_phase_left_open_by_the_last_launch_gets_a_plain_reminder(start, state, times):
    pane = start(Stall(StallState(state), last_message="<function_calls>"))
    await pane.reminder.booted(None)
    await asyncio.sleep(A_DAY)
    assert pane.told == [(at, notices.REMINDER) for at in times]


async def test_the_end_of_boot_does_not_cut_short_a_wait_that_began_before_it(start):
    pane = start()
    await pane.prompt()
    await pane.stop("WAITING")
    await pane.reminder.booted(None)
    await asyncio.sleep(A_DAY)
    assert pane.times == [900]


@pytest.mark.parametrize("role", ["tester", "architect"])
async def test_the_workspace_notice_comes_once_a_launch_and_opens_no_phase(start, role):
    told = []
    for notice in ("rebuilt", "rebuilt", None, "rebuilt again"):
        pane = start(claim=replace(CLAIM, role=role))
        await pane.reminder.booted(notice)
        told += [text for _, text in pane.told]
        assert pane.cell == ("closed", 0)
    assert told == ["rebuilt", "rebuilt again"]


async def test_the_workspace_notice_is_lost_rather_than_repeated(start):
    pane = start()

    async def already_saved():
        assert pane.file.load().recreated_notice_sent

    pane.bridge_faults = [already_saved]
    await pane.reminder.booted("rebuilt")
    again = start()
    await again.reminder.booted("rebuilt")
    assert (len(pane.told), again.told) == (1, [])
