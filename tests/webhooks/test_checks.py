from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hub.webhooks.config import Policy
from envoy_channel.hub.webhooks.github.checks import (
    QUIET_SECONDS,
    STALLED_SECONDS,
    UNSURE_SECONDS,
    Checks,
)
from envoy_channel.hub.webhooks.github.payloads import Body
from envoy_channel.hub.webhooks.github.translate import Delivery
from support.webhook_payloads import SHA, URL, check_run, check_suite, event, name_of, pull, status

PUSH = [
    check_suite(None, suite=9, updated=0),  # An installed app that never starts a run.
    check_run(1, "lint", None),
    check_run(2, "unit", None),
    check_run(1, "lint", "failure"),
    check_run(2, "unit", "success"),
    check_suite("failure"),
]


OPENED = event("opened", pull_request=pull())


def observe(checks, body):
    checks.observe(Delivery(name_of(body), Body.model_validate(body), Policy()))


def after(*bodies):
    checks = Checks(repo="acme/site.io", sha=SHA)
    for body in bodies:
        observe(checks, body)
    return checks


def announce(checks):
    checks.pulls[7].announced = checks.snapshot()
    checks.pulls[7].announcements += 1


def groups(checks):
    payload = checks.event(7).payload
    names = ("failed", "passed", "cancelled", "skipped")
    return {name: payload[name]["checks"] for name in names if payload[name]["count"]}


def test_checks_settle_only_when_every_run_has_ended():
    waits = [after(*PUSH[:count]).wait() for count in range(len(PUSH) + 1)]
    assert waits == [None] * 4 + [STALLED_SECONDS, UNSURE_SECONDS, QUIET_SECONDS]


@given(st.permutations(PUSH + PUSH))
def test_order_and_repeats_change_nothing(bodies):
    checks = after(*bodies)
    assert (checks.wait(), checks.delivery(7)) == (QUIET_SECONDS, after(*PUSH).delivery(7))
    assert checks.event(7).payload["failing_checks"] == [{"name": "lint", "url": f"{URL}/runs/1"}]


def test_a_result_is_announced_once_and_a_rerun_supersedes_it():
    checks = after(*PUSH)
    announce(checks)
    assert checks.wait() is None
    observe(checks, check_run(3, "lint", None, created=100))
    assert checks.wait() is None
    observe(checks, check_run(3, "lint", "success", created=100))
    assert checks.wait()
    assert groups(checks) == {"passed": ["lint", "unit"]}
    assert checks.event(7).payload["superseded_settlement"] == "true"


def test_a_pass_does_not_hide_another_workflows_failure_of_the_same_name():
    failed = check_run(1, "build", "failure")
    beside = after(failed, check_run(2, "build", "success", suite=2))
    assert groups(beside) == {"failed": ["build"], "passed": ["build"]}
    triggered_again = after(failed, check_run(2, "build", "success", suite=2, created=100))
    assert groups(triggered_again) == {"passed": ["build"]}


def test_an_unknown_conclusion_is_a_failure():
    conclusions = ["timed_out", "new_word", "neutral", "cancelled", "skipped"]
    checks = after(*(check_run(n, word, word) for n, word in enumerate(conclusions, 1)))
    assert groups(checks) == {
        "failed": ["new_word", "timed_out"],
        "passed": ["neutral"],
        "cancelled": ["cancelled"],
        "skipped": ["skipped"],
    }


def test_a_missed_webhook_does_not_hold_the_result_for_ever():
    checks = after(check_run(1, "unit", None), check_suite("failure"))
    assert (checks.wait(), groups(checks)) == (UNSURE_SECONDS, {"failed": ["unit"]})


def test_a_workflow_that_cannot_start_is_a_failure():
    checks = after(check_suite("startup_failure"))
    assert checks.wait()
    assert groups(checks) == {"failed": ["github-actions (no check started)"]}


STATUSES = [
    status(1, "Jenkins", "pending"),
    status(2, "jenkins", "error"),
    status(3, "cla", "success"),
]


@given(st.permutations([*STATUSES, OPENED]))
def test_commit_statuses_count_as_checks_and_the_latest_of_each_wins(bodies):
    checks = after(*bodies)
    assert (checks.wait(), groups(checks)) == (
        QUIET_SECONDS,
        {"failed": ["jenkins"], "passed": ["cla"]},
    )
    announce(checks)
    observe(checks, status(4, "cla", "success"))
    assert checks.wait() is None


def test_passing_runs_are_not_announced_while_a_status_is_pending():
    assert (
        after(check_run(1, "unit", "success"), check_suite("success"), STATUSES[0]).wait() is None
    )


def test_a_check_that_failed_before_the_pull_request_was_opened_counts():
    early = check_run(1, "lint", "failure", number=None)
    assert after(early).wait() is None
    checks = after(early, OPENED, check_run(2, "unit", "success", suite=2))
    assert groups(checks) == {"failed": ["lint"], "passed": ["unit"]}


def test_a_failure_is_told_once_though_another_check_never_ends():
    checks = after(check_run(1, "lint", "failure"), status(1, "approval", "pending"))
    assert checks.wait() == STALLED_SECONDS
    assert "1 failed, 1 running" in checks.event(7).summary
    announce(checks)
    observe(checks, check_run(2, "unit", "success"))
    assert checks.wait() is None
    observe(checks, status(2, "approval", "success"))
    assert checks.due() == [7]


def test_each_open_pull_request_of_a_commit_hears_once():
    checks = after(*PUSH)
    announce(checks)
    observe(checks, event("opened", pull_request=pull(8)))
    assert checks.due() == [8]
    observe(checks, event("closed", pull_request=pull(8, state="closed")))
    assert checks.due() == []
