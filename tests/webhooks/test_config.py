from pathlib import Path

import pytest

from envoy_channel.hub.webhooks.config import Config, secret_file

GITHUB, SLACK = "ENVOY_GITHUB_WEBHOOK_SECRET", "ENVOY_SLACK_SIGNING_SECRET"


@pytest.mark.parametrize(
    ("env", "on", "problem"),
    [
        ({}, [], None),
        ({GITHUB: " "}, [], None),
        ({GITHUB: "a", SLACK: "b"}, ["github", "slack"], None),
        ({GITHUB: "a", SLACK: "b", "ENVOY_WEBHOOKS": " Slack,"}, ["slack"], None),
        ({GITHUB: "a", "ENVOY_WEBHOOKS": "github,slack"}, ["github"], SLACK),
        ({GITHUB: "a", f"{GITHUB}_FILE": "/missing"}, [], "/missing"),
        ({"ENVOY_WEBHOOKS": "fax"}, [], "'fax'"),
    ],
)
def test_a_webhook_is_on_only_with_a_secret(env, on, problem):
    config = Config(env, local=False)
    assert [service for service in ("github", "slack") if config.secrets(service)] == on
    assert [problem in text for text in config.problems] == ([True] if problem else [])


def test_only_the_local_hub_reads_the_persons_secret_file(sandbox):
    path = Path(secret_file(sandbox.env, "github"))
    path.parent.mkdir(parents=True)
    path.write_bytes(b"\xef\xbb\xbftwo words\r\n")
    assert Config(sandbox.env, local=True).secrets("github") == [b"two words"]
    assert Config(sandbox.env, local=False).secrets("github") == []
