"""A client that is not Claude Code."""

import os

import pytest

from support.sandbox import eventually
from support.server import Server


@pytest.mark.parametrize("loaded", [None, "0"])
def test_mail_stays_pending_until_the_client_reads_it(sandbox, post, loaded):
    env = {"ENVOY_SESSION_ID": "plain", "ENVOY_CHANNEL_LOADED": loaded, "CLAUDE_PID": os.getppid()}
    client = Server(sandbox, "of-a-claude-above", env=env, client="some-client").ready()
    event = post.send("plain", "some news")
    assert post.hub.receipt(event, wait=1)["state"] == "stored"
    assert post.sessions()["plain"]["wakeable"] is False
    assert "some news" in str(eventually(lambda: client.call("envoy_read")["mail"]))
    assert post.hub.receipt(event, wait=5)["state"] == "delivered"
    assert not client.shown
