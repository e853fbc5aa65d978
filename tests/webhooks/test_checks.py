from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hub.webhooks.checks import QUIET_SECONDS, UNSURE_SECONDS, Checks
from envoy_channel.hub.webhooks.fields import Fields
from support.webhook_payloads import SHA, URL, check_run, check_suite

PUSH = [
    check_suite(None, suite=9, updated=0),  # An installed app that never starts a run.
    check_run(1, "lint", None),
    check_run(2, "unit", None),
    check_run(1, "lint", "failure"),
    check_run(2, "unit", "success"),
    check_suite("failure"),
]


def after(*bodies):
    checks = Checks(repo="acme/site.io", number=7, sha=SHA)
    for body in bodies:
        checks.observe(Fields(body))
    return checks


def groups(checks):
    payload = checks.event().payload
    names = ("failed", "passed", "cancelled", "skipped")
    return {name: payload[name]["checks"] for name in names if payload[name]["count"]}


def test_checks_settle_only_when_every_run_has_ended():
    waits = [after(*PUSH[:count]).wait() for count in range(len(PUSH) + 1)]
    assert waits == [None] * 5 + [UNSURE_SECONDS, QUIET_SECONDS]


@given(st.permutations(PUSH + PUSH))
def test_order_and_repeats_change_nothing(bodies):
    checks = after(*bodies)
    assert (checks.wait(), checks.delivery()) == (QUIET_SECONDS, after(*PUSH).delivery())
    assert checks.event().payload["failing_checks"] == [{"name": "lint", "url": f"{URL}/runs/1"}]


def test_a_result_is_announced_once_and_a_rerun_supersedes_it():
    checks = after(*PUSH)
    checks.announced, checks.announcements = checks.snapshot(), 1
    assert checks.wait() is None
    checks.observe(Fields(check_run(3, "lint", None, created=100)))
    assert checks.wait() is None
    checks.observe(Fields(check_run(3, "lint", "success", created=100)))
    assert checks.wait()
    assert groups(checks) == {"passed": ["lint", "unit"]}
    assert checks.event().payload["superseded_settlement"] == "true"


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
