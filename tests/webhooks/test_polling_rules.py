"""The rules of polling, with no hub: the allowance, what changed, and what a name stands for."""

import contextlib
import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envoy_channel.hub.webhooks.config import Policy
from envoy_channel.hub.webhooks.github import payloads
from envoy_channel.hub.webhooks.github.translate import Delivery, translate
from envoy_channel.hub.webhooks.github.twins import Arrivals, Sighting
from envoy_channel.hub.webhooks.polling import access, changes, poller
from envoy_channel.hub.webhooks.polling.allowance import PER_MINUTE, Allowance
from envoy_channel.hub.webhooks.polling.gh import Unreadable
from envoy_channel.hub.webhooks.polling.reader import Reader
from envoy_channel.hub.webhooks.polling.targets import Target
from envoy_channel.hub.webhooks.polling.watch import IDLE_SECONDS, Watch
from envoy_channel.protocol import sources
from envoy_channel.protocol.http import Response
from support.github_standin import Repository, user

ACTS = [
    lambda repo: repo.comment(7, "Hello @legion"),
    lambda repo: repo.comment(7, "Spam", "stranger", "NONE"),
    lambda repo: repo.comment_on_line(7, "Here"),
    lambda repo: repo.review(7, "APPROVED", "Fine"),
    lambda repo: repo.review(7, "PENDING", "Draft"),
    lambda repo: repo.act(7, "labeled", label={"name": "bug"}),
    lambda repo: repo.act(7, "assigned", assignee=user("reviewer")),
    lambda repo: repo.rename(7, f"Title {len(repo.events)}"),
]


def reading(repo):
    def read(model, rows):
        return [model.model_validate(row) for _, row in rows]

    remarks = {
        changes.COMMENT: read(payloads.Remark, repo.comments),
        changes.REVIEW: read(payloads.Remark, repo.reviews),
        changes.REVIEW_COMMENT: read(payloads.Remark, repo.review_comments),
    }
    return changes.Snapshot(
        payloads.Repository.model_validate(repo.about),
        payloads.Item.model_validate(repo.items[7]),
        changes.Discussion(remarks, read(payloads.IssueEvent, repo.events)),
        changes.CommitChecks(),
    )


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.sampled_from(ACTS), max_size=4), max_size=4),
    st.sampled_from(["OWNER", "NONE"]),
)
def test_wherever_the_polls_fall_they_give_the_events_that_webhooks_give(rounds, association):
    repo = Repository()
    repo.open(7, branch="fix", login="author", association=association)
    _, seen = changes.item_changes(None, reading(repo))
    polled = []
    for acts in [*rounds, [lambda repo: repo.merge(7)], []]:
        for act in acts:
            act(repo)
        stored = changes.Seen.model_validate_json(seen.model_dump_json())
        news, seen = changes.item_changes(stored, reading(repo))
        polled += [translate(Delivery(change.name, change.body, Policy())) for change in news]
    bodies = ((name, payloads.Body.model_validate(body)) for name, body in repo.webhooks)
    assert polled == [translate(Delivery(name, body, Policy())) for name, body in bodies]


@given(st.permutations([(way, at) for way in ("webhook", "poll") for at in (0, 100, 200)] * 2))
def test_each_event_gets_one_id_in_whatever_order_its_copies_come(copies):
    arrivals = Arrivals()
    ids = set()
    for way, at in copies:
        arrivals.add(Sighting(way=way, id=f"{way}{at}", at=at + (way == "poll")))
        ids.add((at, arrivals.id_for(f"{way}{at}")))
    assert len(ids) == len({shared for _, shared in ids}) == 3


@given(st.lists(st.tuples(st.floats(0, 5), st.integers(1, 60)), max_size=60))
def test_no_run_of_requests_takes_over_a_fifth_of_either_limit(bursts):
    allowance = Allowance()
    headers = {"x-ratelimit-limit": "1500", "x-ratelimit-reset": "3600"}
    now = 0
    made = []
    for pause, count in bursts:
        now += pause
        with contextlib.suppress(Unreadable):
            for _ in range(count):
                allowance.take(now)
                allowance.note(Response(200, headers, b""), now)
                made.append(now)
    assert len(made) <= 300
    assert sum(at < made[0] + 60 for at in made) <= PER_MINUTE


@pytest.mark.parametrize(
    ("status", "headers", "pauses"),
    [
        (429, {"retry-after": "7"}, [7, 7]),
        (403, {}, [60, 120, 240]),
        (
            403,
            {
                "x-ratelimit-remaining": "0",
                "x-ratelimit-reset": "500",
                "date": "Thu, 01 Jan 1970 00:01:40 GMT",
            },
            [401],
        ),
    ],
)
def test_a_refusal_for_rate_is_waited_out_as_github_says(status, headers, pauses):
    allowance = Allowance()
    now = 9000  # This machine's clock is far from GitHub's.
    for pause in pauses:
        allowance.take(now)
        with pytest.raises(Unreadable) as refusal:
            allowance.note(Response(status, headers, b'{"message": "a secondary rate limit"}'), now)
        assert refusal.value.pause == pause
        with pytest.raises(Unreadable):
            allowance.take(now + pause - 1)
        now += pause


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("asked", "interval"), [("60", 60), ("1", IDLE_SECONDS), ("", IDLE_SECONDS)]
)
async def test_polls_are_as_far_apart_as_github_asks(asked, interval):
    async def request(host, send):
        return Response(200, {"x-poll-interval": asked}, b"{}")

    api = SimpleNamespace(public_only=False, gh=SimpleNamespace(get=request), request=request)
    reader = Reader(api, access.Repo("github.com", "a/b"))
    await reader.repository()
    watch = Watch(Target("a.b", "issue", "8"), reader, "", None, None)
    assert interval - 5 < watch.interval <= interval


@pytest.mark.parametrize(
    ("url", "repo"),
    [
        ("git@github.com:Acme/site.io.git", ("github.com", "Acme/site.io")),
        ("ssh://git@ssh.github.com:443/acme/site", ("github.com", "acme/site")),
        ("https://me:p@ss@GHE.example.com/acme/.github.git/", ("ghe.example.com", "acme/.github")),
        ("https://github.com/acme/..", None),
        ("https://github.com/acme/site?x=1", None),
        ("https://gitlab.example.com/group/subgroup/site", None),
        ("-oProxyCommand=x:acme/site", None),
    ],
)
def test_which_repository_a_remote_names(url, repo):
    assert access.repo_at(url) == repo


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("https://GitHub.com/a/b.c/pull/7#issuecomment-1", ("github.com", "a/b.c", "pr", 7)),
        ("https://ghe.example.com/a/b/issues/8/", ("ghe.example.com", "a/b", "issue", 8)),
        (" PR #7\n", ("", "", "", 7)),
        ("a/b#7", ("", "a/b", "", 7)),
        ("This Branch", ("", "", "", 0)),
        ("team.7", None),
    ],
)
def test_what_a_model_may_write_in_place_of_a_topic(text, meant):
    assert sources.reference(text) == meant


def test_on_a_busy_repository_polls_slow_down_so_that_the_allowance_lasts_the_hour():
    allowance = Allowance()
    now = 0
    pauses = []
    while now < 3550:
        for _ in range(10):
            allowance.take(now)
        pauses.append(max(10, allowance.rest(now)))
        now += pauses[-1]
    assert (pauses[0], round(max(pauses))) == (10, 72)


def test_a_refused_repository_is_looked_at_less_often_but_an_outage_is_not():
    def pauses(failure):
        schedule = poller._Schedule()
        for _ in range(6):
            schedule.fail(failure)
            yield round(schedule.due_at - time.time())

    assert list(pauses(access.NotAllowed("not a remote"))) == [15, 15, 30, 60, 120, 120]
    assert list(pauses(Unreadable("no network"))) == [15] * 6
