import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hub.webhooks import requests
from envoy_channel.hub.webhooks.config import Policy
from envoy_channel.hub.webhooks.events import envelopes
from envoy_channel.hub.webhooks.github import translate as github
from envoy_channel.hub.webhooks.github.checks import Checks, Pull
from envoy_channel.hub.webhooks.github.payloads import Body
from envoy_channel.hub.webhooks.slack import translate as slack
from envoy_channel.protocol import envelope, subjects
from support import webhook_payloads as made

STRANGER = {"login": "stranger", "association": "CONTRIBUTOR"}
RUN = {"name": "CI", "path": ".github/workflows/ci.yml", "pull_requests": [], "id": 3}
PUSH = {"ref": "refs/tags/v1.0", "commits": [{"added": ["a"], "modified": ["b", "a"]}]}
EVENTS = [
    ("pull_request", made.event("opened", pull_request=made.pull()), ["pr.7"]),
    ("issues", made.event("closed", issue=made.written("", number=2)), ["issue.2"]),
    ("issue_comment", made.comment("hi"), ["pr.7.comment"]),
    ("issue_comment", made.comment("hi", on_pull=False), ["issue.7.comment"]),
    ("issue_comment", made.comment("Ask @Legion."), ["pr.7.mention", "mention", "pr.7.comment"]),
    ("issue_comment", made.comment("@legion-x a@legion @legion.io"), ["pr.7.comment"]),
    ("issue_comment", made.comment("@legion", action="edited"), ["pr.7.comment"]),
    ("pull_request_review", made.review(None), ["pr.7.review"]),
    ("pull_request_review", made.review("@legion"), ["pr.7.mention", "mention", "pr.7.review"]),
    (
        "pull_request_review_comment",
        made.event("created", comment=made.written("x", line=None), pull_request=made.pull()),
        ["pr.7.comment"],
    ),
    (
        "sub_issues",
        made.event("sub_issue_added", parent_issue={"number": 2}),
        ["issue.2.sub_issue"],
    ),
    ("sub_issues", made.event("parent_issue_added", parent_issue_repo={"full_name": "a/b"}), []),
    (
        "workflow_run",
        made.event("completed", workflow_run={**RUN, "path": RUN["path"] + "@refs/heads/main"}),
        ["workflow.ci_yml.completed"],
    ),
    ("push", made.event(None, **PUSH), ["push.tag.v1_0"]),
    ("push", made.event(None, ref="refs/heads/fix/a>b"), ["push.branch.fix/a_b"]),
    ("push", made.event(None, ref="refs/notes/commits"), []),
    ("workflow_run", made.event("completed", workflow_run=RUN), ["workflow.ci_yml.completed"]),
    ("workflow_run", made.event("completed", workflow_run={**RUN, "pull_requests": [{}]}), []),
    ("pull_request_review", {**made.review("Again"), "action": "edited", "changes": {}}, []),
    ("status", made.status(1, "ci", "failure"), []),
    ("release", made.event("published"), ["comment"]),
    ("organization", {"action": "renamed"}, []),
]


def sent(source, event):
    return envelopes(source, "d-1", event, now_ms=1) if event else []


def read(model, body):
    return model.model_validate(requests.parse_body(json.dumps(body).encode()))


def from_github(name, body, **policy):
    delivery = github.Delivery(name, read(Body, body), Policy(**policy))
    return sent("github", github.translate(delivery))


def from_slack(body):
    return sent("slack", slack.translate(read(slack.Callback, body)))


def test_the_signatures_that_the_services_publish_as_examples():
    example = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    assert requests.signed_by_github(made.SECRET.encode(), b"Hello, World!", example)
    assert not requests.signed_by_github(made.SECRET.encode(), b"Hello, World?", example)
    body = (
        b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id="
        b"G8PSS9T3V&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook"
        b"-collect&text=&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F3977"
        b"00885554%2F96rGlfmibIGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d1"
        b"0d2c447fce8b6703c"
    )
    example = "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503"
    request = (b"8f742231b10e8888abcd99yyyzzz85a5", body, example, "1531420618")
    taken = [requests.signed_by_slack(*request, now=1531420618 + s) for s in (-301, 0, 300, 301)]
    assert taken == [False, True, True, False]


@pytest.mark.parametrize(("name", "body", "topics"), EVENTS)
def test_each_event_goes_to_its_topics_under_one_id(name, body, topics):
    copies = from_github(name, body)
    assert [copy["topic"] for copy in copies] == [made.REPO + topic for topic in topics]
    for copy in copies:
        assert (copy["event_id"], envelope.event_key(copy)) == (copies[0]["event_id"], "github.d-1")
        assert "urgency" not in copy


def test_a_merge_says_so_and_an_open_pull_request_has_no_merge_commit():
    merged = made.pull(merged=True, merged_by=made.user("maintainer"))
    (closed,) = from_github("pull_request", made.event("closed", pull_request=merged))
    assert closed["payload_summary"] == "pr merged: acme/site.io#7 Stream the export"
    wanted = {"merged": "true", "merged_by": "maintainer", "merge_commit_sha": "f" * 40}
    assert json.loads(closed["payload"]).items() >= wanted.items()
    (opened,) = from_github("pull_request", made.event("opened", pull_request=made.pull()))
    assert "merge_commit_sha" not in opened["payload"]


def test_a_push_lists_each_changed_path_once():
    (push,) = from_github("push", made.event(None, **PUSH))
    assert json.loads(push["payload"])["changed_paths"] == "a\nb"


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("issue_comment", made.comment("@legion " + "x" * 500, **STRANGER)),
        ("issue_comment", made.comment("hi", association=None)),
        ("pull_request_review", made.review("Looks good", state="approved", **STRANGER)),
        ("pull_request", made.event("opened", "stranger", pull_request=made.pull(**STRANGER))),
        ("pull_request", made.event("synchronize", "friend", pull_request=made.pull(**STRANGER))),
        ("discussion_comment", made.event("created", comment=made.written("hi", **STRANGER))),
    ],
)
def test_an_outsiders_text_is_labelled_and_wakes_nobody(name, body):
    copies = from_github(name, body)
    assert {copy["urgency"] for copy in copies} == {"low"}
    for copy in copies:
        assert copy["payload_summary"].startswith("[not a collaborator")
        assert copy["payload"].startswith('{"warning":"not a collaborator')


def test_a_forks_workflow_and_a_star_wake_nobody():
    forked = {**RUN, "head_repository": {"full_name": "stranger/site.io"}}
    (run,) = from_github("workflow_run", made.event("completed", workflow_run=forked))
    (star,) = from_github("star", made.event("created", "stranger"))
    assert (run["urgency"], star["urgency"]) == ("low", "low")


def test_a_maintainer_wakes_without_carrying_the_outsiders_words():
    theirs = {**made.pull(**STRANGER, title="THEIRS"), "body": "THEIRS"}
    theirs["head"]["ref"] = "THEIRS"
    for name, body in [
        ("pull_request", made.event("reopened", pull_request=theirs)),
        ("pull_request_review", {**made.review("No"), "pull_request": theirs}),
    ]:
        (copy,) = from_github(name, body)
        assert "urgency" not in copy
        assert "THEIRS" not in json.dumps(copy)


def test_a_trusted_login_counts_as_a_collaborator():
    body = made.review("Bug", login="Checker[bot]", association="NONE")
    (copy,) = from_github("pull_request_review", body, trusted=frozenset({"checker[bot]"}))
    assert "urgency" not in copy


@pytest.mark.parametrize(("login", "urgency"), [("colleague", None), ("scanner[bot]", "low")])
def test_on_a_private_repository_every_person_is_a_collaborator(login, urgency):
    body = made.review("Bug", login=login, association="CONTRIBUTOR")
    body["repository"]["private"] = True
    assert from_github("pull_request_review", body)[0].get("urgency") == urgency


def test_an_alert_with_only_attachments_keeps_its_words():
    (copy,) = from_slack(made.slack("", attachments=[{"fallback": "Disk full"}]))
    assert json.loads(copy["payload"])["text"] == "Disk full"


def test_an_edit_that_adds_a_mention_is_not_a_repeat_of_the_message():
    first = made.slack()
    edit = made.slack(type="app_mention", ts=first["event"]["ts"], edited={"user": "U1"})
    assert read(slack.Callback, first).identity != read(slack.Callback, edit).identity


def test_a_long_body_is_cut_and_says_so():
    (copy,) = from_github("issue_comment", made.comment("é" * 65_000))
    payload = json.loads(copy["payload"])
    assert (len(payload["body"]), payload["body_truncated"]) == (16_000, "true")
    assert len(copy["payload_summary"]) == 160


def test_a_slack_reply_goes_to_its_thread_and_then_its_channel():
    thread, channel = from_slack(made.slack(type="app_mention", thread_ts="1482960137.003543"))
    assert thread["topic"] == "notifications.slack.T1.C1.thread.1482960137_003543.mention"
    assert channel["topic"] == "notifications.slack.T1.C1.mention"
    wanted = {"channel_id": "C1", "thread_ts": "1482960137.003543", "text": "Is it out?"}
    assert json.loads(thread["payload"]).items() >= wanted.items()


@pytest.mark.parametrize(
    ("body", "urgencies"),
    [
        (made.slack(), [None]),
        (made.slack(subtype="bot_message", user=None, bot_id="B2"), [None]),
        (made.slack(user="UBOT", bot_id="B1"), ["low"]),
        (made.slack(subtype="message_changed", message={"thread_ts": "1.2"}), ["low", "low"]),
        ({**made.slack(user_team="T2"), "is_ext_shared_channel": True}, ["low"]),
        ({**made.slack(user_team="T1"), "is_ext_shared_channel": True}, [None]),
        (made.slack(type="reaction_added"), []),
    ],
)
def test_only_news_from_the_workspace_wakes(body, urgencies):
    assert [copy.get("urgency") for copy in from_slack(body)] == urgencies


ODD = st.sampled_from([None, True, -1, 1.5, [], [1], {}, "", "a.b *>\r\n\u2003", "\ud800", 10**30])
CHECKS = [("check_run", made.check_run(1, "a", "failure")), ("slack", made.slack(thread_ts="1.2"))]


def damaged(draw, value):
    if draw(st.integers(0, 11)) == 11:
        return draw(ODD)
    if isinstance(value, dict):
        return {key: damaged(draw, part) for key, part in value.items()}
    return value


@given(st.sampled_from([case[:2] for case in EVENTS] + CHECKS * 4), st.data())
def test_a_field_of_any_shape_gives_a_valid_envelope_or_none(case, data):
    name = case[0]
    body = {key: damaged(data.draw, part) for key, part in case[1].items()}
    if name in ("check_run", "status"):
        checks = Checks(repo="a/b", sha="c", pulls={1: Pull()})
        checks.observe(github.Delivery(name, read(Body, body), Policy()))
        copies = sent("github", Checks.model_validate_json(checks.model_dump_json()).event(1))
    else:
        copies = from_slack(body) if name == "slack" else from_github(name, body)
    for copy in copies:
        subjects.check_subject(copy["topic"])
        assert not envelope.read(json.dumps(copy, ensure_ascii=False).encode()).bad_fields
