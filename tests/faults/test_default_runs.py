"""Short fault runs on default settings. Each ends by planting faults that it must then report."""

import pytest

from support.faults.claude_run import ClaudeRun
from support.faults.scripted_run import ScriptedRun
from support.sandbox import eventually


def strike_and_settle(run, kinds, messages):
    for kind in kinds:
        run.strike(kind, messages)
    verdict = run.settle()
    assert verdict.kept_the_promise, f"{verdict}\n{run.logs()}"
    assert verdict.stored >= messages * len(kinds)


def plant_faults(run, session):
    """A thief takes the place of the closed session, and acknowledges what no model has seen."""
    thief = run.hub.receiver(session.id)

    def steal(kind):
        message = run.mailer.send(session, kind)
        eventually(lambda: any(f"Report {message.number}" in text for text in thief.texts))
        thief.settled()
        verdict = run.verdict()
        assert not verdict.kept_the_promise
        return verdict.lost, verdict.false_receipts

    assert steal("event") == (1, 0)
    steal("plain")
    eventually(lambda: run.verdict()[1:3] == (2, 1))


@pytest.mark.timeout(400)
def test_the_scripted_host_under_each_kind_of_fault(sandbox):
    run = ScriptedRun(sandbox, seed=1)
    strike_and_settle(run, run.plan(len(run.KINDS)), 10)
    session = run.sessions[0]
    session.exit()
    plant_faults(run, session)


@pytest.mark.timeout(400)
def test_the_real_claude_code_under_a_short_mix(sandbox):
    run = ClaudeRun(sandbox, seed=1)
    kinds = ["edit_what_was_typed_ahead", "esc", "api_error_then_compact", "clear", "kill_claude"]
    strike_and_settle(run, kinds, 6)
    [session] = run.sessions
    session.terminal.exit()
    plant_faults(run, session)
