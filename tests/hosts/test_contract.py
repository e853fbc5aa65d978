"""What every route promises, whatever the host. Starting a host is slow, so one session goes
through all the clauses."""

import re

import pytest

from support.agents.subjects import AGENTS
from support.post import Post
from support.routes import SUBJECTS
from support.sandbox import eventually


@pytest.mark.parametrize("kind", [*SUBJECTS, *AGENTS])
def test_the_route_keeps_the_contract(sandbox, kind):
    subject = kind(sandbox, Post(sandbox))
    subject.start()
    its_row_names_the_route_and_says_whether_it_wakes(subject)
    a_burst_is_given_once_and_in_order(subject)
    mail_stays_pending_while_a_tool_runs(subject)
    unanswered_mail_outlives_the_host(subject)
    assert re.findall(r"#burst (\d+)#", subject.given()) == [str(n) for n in range(10)]


def deliver(subject, *events):
    def delivered():
        subject.nudge()
        return all(subject.post.hub.receipt(e, wait=0.3)["state"] == "delivered" for e in events)

    eventually(delivered, 40)


def its_row_names_the_route_and_says_whether_it_wakes(subject):
    wanted = {"session_id": subject.id, "route": subject.route, "wakeable": subject.wakeable}
    subject.post.wait_for_session(**wanted)


def a_burst_is_given_once_and_in_order(subject):
    deliver(subject, *[subject.post.send(subject.id, f"#burst {n}#") for n in range(10)])
    assert re.findall(r"#burst (\d+)#", subject.given()) == [str(n) for n in range(10)]


def mail_stays_pending_while_a_tool_runs(subject):
    if go_on := subject.begin_work():
        event = subject.post.send(subject.id, "#news in mid-turn#")
        assert subject.post.hub.receipt(event, wait=0.5)["state"] == "stored"
        go_on()
        deliver(subject, event)
        assert subject.given().count("#news in mid-turn#") == 1


def unanswered_mail_outlives_the_host(subject):
    events = []
    subject.leave_unanswered(
        "#fatal news#", lambda: events.append(subject.post.send(subject.id, "#fatal news#"))
    )
    assert subject.post.hub.receipt(events[0], wait=0.5)["state"] == "stored"
    subject.kill()
    eventually(lambda: subject.id not in subject.post.sessions())
    before = subject.given().count("#fatal news#")
    subject.answer_again("#fatal news#")
    subject.start(again=True)
    deliver(subject, *events)
    assert subject.given().count("#fatal news#") > before
