"""Awkward webhooks on the real hub: what a follower is told, and whether it wakes."""

import json

import httpx
import psutil
import pytest

from support import webhook_payloads as made
from support.hub import Hub
from support.sandbox import Sandbox

SECRETS = {"ENVOY_GITHUB_WEBHOOK_SECRET": made.SECRET, "ENVOY_SLACK_SIGNING_SECRET": made.SECRET}


@pytest.fixture(scope="module")
def hub():
    with Sandbox() as sandbox:
        yield Hub(sandbox, SECRETS)


@pytest.fixture(scope="module")
def receiver(hub):
    return hub.receiver(topics=["notifications.github.>", "notifications.slack.>"])


def post(hub, name, body):
    service = "slack" if name == "slack" else "github"
    request = made.from_slack(body) if name == "slack" else made.from_github(name, body)
    return httpx.post(f"{hub.url}/webhook/{service}", **request, trust_env=False, timeout=60)


@pytest.fixture
def told(hub, receiver):
    def deliver(name, body):
        """The one envelope that the webhook becomes, with its payload read."""
        before = len(receiver.frames)
        assert post(hub, name, body).text == "ok"
        receiver.settled()
        (frame,) = (frame for frame in receiver.frames[before:] if "marker" not in frame.text)
        return {**frame.envelope, "payload": json.loads(frame.envelope["payload"])}

    return deliver


def shared(outer, installed=("T1", None), enterprise=None, **event):
    """A message in a Slack Connect channel."""
    installation = {"team_id": installed[0], "enterprise_id": installed[1], "user_id": "UBOT"}
    return made.slack(**event) | {
        "team_id": outer,
        "enterprise_id": enterprise,
        "is_ext_shared_channel": True,
        "authorizations": [{**installation, "is_bot": True}],
    }


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        (shared("T2", team="T2"), "not a member"),
        (shared("T2", team="T1"), ""),
        (shared("T1", type="app_mention", team="T1", user_team="E2"), "not a member"),
        (shared("T2", ("T1", "E1"), type="app_mention", team="T2", user_team="E1"), ""),
        (shared("T3", ("T1", "E1"), "E1", team="T3"), ""),
        (shared("T2", ("T1", "E1"), "E2", team="T2"), "not a member"),
        (shared("T1", subtype="file_share", files=[{"user_team": "T2"}]), "not a member"),
        (shared("T1"), "in a shared "),
    ],
)
def test_a_shared_channel_has_one_topic_and_only_members_wake(told, body, warning):
    message = told("slack", body)
    assert message["topic"].startswith("notifications.slack.T1.C1.")
    assert message["payload"].get("warning", "")[:12] == warning
    assert message.get("urgency") == ("low" if warning else None)


def test_a_post_carries_all_that_a_reader_in_slack_sees(told):
    def text(words):
        return {"type": "mrkdwn", "text": words}

    typed = [{"type": "text", "text": "Ask "}, {"type": "user", "user_id": "U2"}]
    button = {"type": "button", "text": text("Open"), "url": "https://example.com/1"}
    blocks = [
        {"type": "header", "text": text("Disk full")},
        {"type": "section", "text": text("R&amp;D"), "fields": [text("99%")], "accessory": button},
        {"type": "divider"},
        {"type": "image", "alt_text": "A graph", "image_url": "https://example.com/g.png"},
        {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": typed}]},
        {"type": "table", "rows": [[{"type": "raw_text", "text": cell} for cell in "ab"]]},
    ]
    attached = {"title": "db-1", "fields": [{"title": "Free", "value": "&lt;1 GB"}]}
    alert = told("slack", made.slack(None, blocks=blocks, attachments=[attached]))
    assert alert["payload"].get("text", "").splitlines() == [
        *("Disk full", "R&D", "99%", "Open", "https://example.com/1", "A graph", "Ask <@U2>"),
        *("a | b", "db-1", "Free: <1 GB"),
    ]
    person = told("slack", made.slack("a &amp;&amp; b &amp;lt;", blocks=blocks[4:5]))
    assert person["payload"]["text"] == "a && b &lt;"


def test_a_run_that_lists_only_another_repositorys_pull_request_is_told(told):
    elsewhere = [{"number": 2, "base": {"repo": {"id": 99}}}]
    run = {"path": "ci.yml", "conclusion": "failure", "pull_requests": elsewhere}
    message = told("workflow_run", made.event("completed", workflow_run=run))
    assert message["topic"] == made.REPO + "workflow.ci_yml.completed"


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("issue_comment", made.comment("SECRET", action="deleted")),
        ("issues", made.event("deleted", issue=made.written("SECRET", number=2, title="SECRET"))),
        (
            "slack",
            made.slack(
                subtype="message_deleted",
                previous_message={"text": "SECRET", "files": [{"name": "SECRET"}]},
            ),
        ),
    ],
)
def test_what_was_deleted_is_not_shown(told, name, body):
    assert "SECRET" not in json.dumps(told(name, body))


@pytest.mark.parametrize(
    ("action", "key", "subject"),
    [
        ("labeled", "label", {"name": "which"}),
        ("unassigned", "assignee", {"login": "which"}),
        ("review_requested", "requested_reviewer", {"login": "which"}),
        ("review_requested", "requested_team", {"slug": "which"}),
        ("milestoned", "milestone", {"title": "which"}),
    ],
)
def test_an_action_names_what_it_was_about_and_who_took_it(told, action, key, subject):
    message = told("pull_request", made.event(action, pull_request=made.pull(), **{key: subject}))
    assert message["payload_summary"].startswith(f"pr {action} which by maintainer: ")
    assert (message["payload"][key], message["payload"]["sender"]) == ("which", "maintainer")


def test_half_a_surrogate_pair_is_replaced_wherever_it_is(hub, told):
    half = "cut \ud83d"
    run = made.check_run(1, half, half)
    run["check_run"] |= {"html_url": half, "started_at": half, "head_sha": half}
    assert post(hub, "check_run", run).text == "ok"
    check = post(hub, "slack", {"type": "url_verification", "challenge": half})
    assert check.json() == {"challenge": "cut \ufffd"}
    assert told("issue_comment", made.comment(half))["payload"]["body"] == "cut \ufffd"


def test_a_body_of_countless_tiny_values_is_refused_before_it_is_parsed(hub):
    process = psutil.Process(hub.status["pid"])
    before = process.memory_info().rss
    answer = post(hub, "push", b'{"commits":[' + b"[]," * 8_700_000 + b"[]]}")
    assert (answer.status_code, "500000 values" in answer.text) == (413, True)
    assert process.memory_info().rss - before < 100 << 20
    files = [f"vendor/some/long/path/{number}.c" for number in range(200_000)]
    push = made.event(None, ref="refs/heads/main", commits=[{"added": files}])
    assert post(hub, "push", push).text == "ok"
