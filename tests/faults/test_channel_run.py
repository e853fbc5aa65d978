import pytest

from support.faults.channel_checker import Output, Sent, Showing, check
from support.faults.channel_run import ChannelRun

KINDS = ChannelRun.KINDS


@pytest.mark.timeout(300)
def test_nothing_is_lost_under_each_kind_of_fault(sandbox):
    run = ChannelRun(sandbox, seed=1)
    for kind in run.plan(len(KINDS)):
        run.strike(kind, 300)
    verdict = run.settle()
    assert verdict.kept_the_promise, f"{verdict}\n{run.logs()}"
    assert (verdict.stored, set(run.faults)) == (300 * len(KINDS), set(KINDS))


def test_the_checker_catches_a_planted_loss(sandbox):
    """A thief on the relay acknowledges mail while the session is down."""
    run = ChannelRun(sandbox, seed=1)
    near = run.receivers[0]
    near.kill(near.server)
    thief = run.hub.receiver(near.id)
    run.senders[0].allow(1)
    thief.wait_for(f"#{near.id}#0#")
    thief.settled()
    thief.vanish()
    near.start()
    run.senders[0].allow(5)
    near.server.wait_for(f"#{near.id}#5#")
    verdict = run.settle(patience=0)
    assert (verdict.lost, verdict.kept_the_promise) == (1, False)


def showings(*numbers, event_id="e"):
    return [Showing(Sent("lane", number), f"{event_id}{number}") for number in numbers]


@pytest.mark.parametrize(
    ("outputs", "fault"),
    [
        ([Output(showings(1, 0), False)], "misordered"),
        ([Output(showings(0, 1, 1), True)], "other_repeats"),
        ([Output(showings(0), False), Output(showings(0, 1), False)], "other_repeats"),
        ([Output(showings(0), True), Output(showings(0, 1, event_id="x"), False)], "other_repeats"),
        ([Output(showings(0, 1, 2), False)], "misdelivered"),
        ([Output(showings(0), True), Output(showings(0, 1), False)], "repeats_around_a_crash"),
    ],
)
def test_the_checker_counts_each_kind_of_fault(outputs, fault):
    verdict = check({"r": [Sent("lane", 0), Sent("lane", 1)]}, {"r": outputs})
    assert {name: n for name, n in verdict._asdict().items() if n} == {"stored": 2, fault: 1}
    assert verdict.kept_the_promise == (fault == "repeats_around_a_crash")
