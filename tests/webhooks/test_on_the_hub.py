"""Webhooks on the real local hub, through to real sessions."""

import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import httpx
import pytest

from support import webhook_payloads as made
from support.claude import TOOL, Claude
from support.hub import Hub
from support.model_standin import Call, Text
from support.sandbox import Sandbox, eventually
from support.server import Server

SECRETS = {"ENVOY_GITHUB_WEBHOOK_SECRET": made.SECRET, "ENVOY_SLACK_SIGNING_SECRET": made.SECRET}
STRANGER = {"login": "stranger", "association": "NONE"}


def post(url, service, request):
    """With no token, as the services send it."""
    return httpx.post(f"{url}/webhook/{service}", **request, trust_env=False, verify=False)


def deliver(url, name, body, **options):
    answer = post(url, "github", made.from_github(name, body, **options))
    assert (answer.status_code, answer.text) == (200, "ok")


@pytest.fixture(scope="module")
def hub():
    with Sandbox() as sandbox:
        yield Hub(sandbox, SECRETS)


def test_a_repeated_delivery_and_its_copies_on_several_topics_are_shown_once(hub):
    server = Server(hub.sandbox, "repeats")
    server.call("envoy_subscribe", topics=[made.REPO + "pr.1.>", "notifications.slack.T1.C1.>"])
    reply = made.slack("IN-THREAD", thread_ts="1482960137.003543")
    for _ in range(2):
        deliver(hub.url, "pull_request_review", made.review("@legion LOOK", 1), delivery="same")
        assert post(hub.url, "slack", made.from_slack(reply)).text == "ok"
    mention = made.slack(**{**reply["event"], "type": "app_mention"})
    assert post(hub.url, "slack", made.from_slack(mention)).text == "ok"
    long = {"before": "é %" * 30_000, **made.review("AS A FORM + é", 1)}
    form = urlencode({"payload": json.dumps(long, ensure_ascii=False)}).encode()
    deliver(hub.url, "pull_request_review", form)
    server.wait_for("AS A FORM + é")
    topics = [[card["meta"]["topic"] for card in server.cards(t)] for t in ("LOOK", "IN-THREAD")]
    assert topics == [
        [made.REPO + "pr.1.mention"],
        ["notifications.slack.T1.C1.thread.1482960137_003543.message"],
    ]


def test_a_request_that_is_not_proven_or_not_readable_stores_nothing(hub):
    receiver, review = hub.receiver(topics=[made.REPO + "pr.2.>"]), made.review("x", 2)
    good = made.from_github("pull_request_review", review)
    refused = [
        ("github", {"content": good["content"]}, 401),
        ("github", made.from_github("pull_request_review", review, secret="guess"), 401),
        ("github", {**good, "content": good["content"] + b" "}, 401),
        ("github", made.from_github("pull_request_review", review, delivery="a b"), 400),
        ("github", made.from_github("push", b"[" * 100_000), 400),
        ("slack", made.from_slack(made.slack(), age=400), 401),
        ("slack", made.from_slack(made.slack(), secret="guess"), 401),
        ("slack", made.from_slack(b" " * (2**20 + 1)), 413),
        ("slack", {**made.from_slack(b""), "content": iter([b" " * 2**20, b" "])}, 413),
    ]
    statuses = [post(hub.url, service, request).status_code for service, request, _ in refused]
    assert statuses == [status for *_, status in refused]
    deliver(hub.url, "pull_request_review", made.review("proven", 2))
    eventually(lambda: receiver.frames)
    assert [text[-6:] for text in receiver.settled()] == ["proven"]


def test_someone_who_has_pushed_is_a_collaborator_whatever_github_calls_them(hub):
    receiver = hub.receiver(topics=[made.REPO + "pr.6.review"])
    for login in ("colleague", "updater[bot]"):
        deliver(hub.url, "push", made.event(None, login, ref="refs/heads/main"))
    for login in ("Colleague", "updater[bot]", "stranger"):
        deliver(
            hub.url, "pull_request_review", made.review("x", 6, login=login, association="NONE")
        )
    eventually(lambda: len(receiver.frames) == 3)
    assert [frame.envelope.get("urgency") for frame in receiver.frames] == [None, "low", "low"]


def test_an_event_that_comes_while_the_broker_is_down_is_not_lost(hub):
    receiver = hub.receiver(topics=[made.REPO + "pr.8.review"])
    status, request = hub.status, made.from_github("pull_request_review", made.review("HELD", 8))
    os.kill(status["keeper_pid"], signal.SIGSTOP)  # So that the broker stays down.
    os.kill(status["broker_pid"], signal.SIGKILL)
    try:
        # GitHub hangs up, and never tries again.
        with pytest.raises(httpx.ReadTimeout):
            post(hub.url, "github", {**request, "timeout": 0.5})
        message = {"topic": "notifications.probe", "message": "x"}
        assert hub.post("/v1/messages/publish", message).status_code >= 500
    finally:
        os.kill(status["keeper_pid"], signal.SIGCONT)
    eventually(lambda: receiver.frames, 60)


def test_slack_gets_its_challenge_back(hub):
    check = {"type": "url_verification", "token": "made-up", "challenge": "3eZbrw1aBm2rZgRNFdxV"}
    assert post(hub.url, "slack", made.from_slack(check)).json() == {
        "challenge": check["challenge"]
    }


def test_checks_are_announced_once_though_the_hub_is_killed_meanwhile(hub):
    receiver = hub.receiver(topics=[made.REPO + f"pr.{n}.checks" for n in (3, 4, 5)])
    runs = [made.check_run(n, f"shard {n}", "success", number=3) for n in range(1, 30)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda run: deliver(hub.url, "check_run", run), runs))
    deliver(hub.url, "check_run", made.check_run(30, "lint", "failure", number=3))
    deliver(hub.url, "check_suite", made.check_suite("failure", number=3))
    fork = made.event(
        "opened", "stranger", pull_request=made.pull(5, repo="stranger/x", **STRANGER)
    )
    for sha, body in [
        ("4" * 40, made.check_run(1, "still running", None, number=4)),
        ("5" * 40, made.status(1, "theirs", "success")),
        ("5" * 40, fork),
    ]:
        deliver(hub.url, made.name_of(body), json.dumps(body).replace(made.SHA, sha).encode())
    hub.kill()

    def announced():
        return {frame.seq: frame.envelope for frame in receiver.frames if "checks" in frame.text}

    eventually(lambda: len(announced()) >= 2, 60)
    receiver.settled()
    ours, theirs = sorted(announced().values(), key=lambda envelope: envelope["topic"])
    payload = json.loads(ours["payload"])
    assert (payload["passed"]["count"], payload["failed"]["checks"]) == (29, ["lint"])
    assert (ours.get("urgency"), theirs["urgency"]) == (None, "low")
    assert theirs["topic"] == made.REPO + "pr.5.checks"


def test_one_command_turns_webhooks_on_for_a_running_hub_and_a_session_is_woken(sandbox):
    claude, hub = Claude(sandbox), Hub(sandbox)
    off = post(hub.url, "github", made.from_github("ping", {}))
    assert (off.status_code, "claude-envoy webhooks" in off.text) == (404, True)

    argv = sandbox.command("cli", "webhooks", "--port", 0, "--slack")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = sandbox.start(argv, text=True, **pipes)
    print("from-slack", file=command.stdin, flush=True)
    door, path = re.match(r"GitHub: (.*)/webhook.* in (.*)", command.stdout.readline()).groups()
    secret = (sandbox.root / path).read_text()
    assert (sandbox.root / path).stat().st_mode & 0o77 == 0
    assert post(door, "slack", made.from_slack(made.slack(), secret="from-slack")).text == "ok"
    assert post(door, "github", made.from_github("ping", {})).status_code == 401
    assert post(door, "github", {"json": {}}).status_code == 401
    assert httpx.get(f"{door}/healthz", trust_env=False, verify=False).status_code == 404

    follow = Call(TOOL + "envoy_subscribe", {"topics": [made.REPO + "pr.7.>"]})
    claude.model.on("FOLLOW", follow, Text("following"))
    terminal = claude.open("--allowedTools", TOOL + "envoy_subscribe")
    eventually(hub.sessions, 60)
    terminal.submit("FOLLOW")
    terminal.wait_for_screen("following")

    deliver(door, "pull_request_review", made.review("PLEASE-RENAME"), secret=secret)
    claude.model.wait_for("PLEASE-RENAME")
    # The stranger's comment has the seconds that checks take to settle in which to wake it.
    eventually(lambda: [row.get("activity") for row in hub.sessions().values()] == ["idle"], 60)
    deliver(door, "issue_comment", made.comment("DRIVE-BY", **STRANGER), secret=secret)
    deliver(door, "check_run", made.check_run(1, "lint", "failure"), secret=secret)
    deliver(door, "check_suite", made.check_suite("failure"), secret=secret)
    woken = claude.model.wait_for("(lint failed)", 60)
    assert claude.model.wait_for("DRIVE-BY") is woken
    assert "not a collaborator" in woken.new_text

    command.terminate()
    said = "".join(command.communicate(timeout=20))
    assert secret not in said
    assert f"200 {made.REPO}pr.7.comment (wakes nobody)" in said
    assert "401 the request is not signed" in said


def test_the_command_refuses_when_the_local_hub_is_not_in_use(sandbox):
    done = sandbox.run(sandbox.command("cli", "webhooks"), env={"ENVOY_URL": "http://127.0.0.1:1"})
    assert (done.returncode, "do not use the local hub" in done.stderr) == (1, True)
