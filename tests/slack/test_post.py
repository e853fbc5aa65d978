"""`slack_post` against a stand-in Slack, through a stand-in `agent-secrets`."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from envoy_channel.mcp_server.slack import reply
from envoy_channel.util.errors import EnvoyError
from support.sandbox import eventually
from support.server import Server, ToolFailed

pytestmark = pytest.mark.anyio

TOKEN = "xoxb-made-up"
REPLY = {"channel": "C123ABC456", "thread_ts": "1503435956.000247", "text": "Déployé ✓ $(x)"}
POSTED = {"ok": True, "channel": "C123ABC456", "ts": "1503435957.000001"}
GRANT = f"""echo 'granted'
while [ "$1" != -- ]; do shift; done; shift
LEGION_SLACK_BOT_TOKEN={TOKEN} exec "$@"
"""


class Slack(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = self.server.answer
        if self.path != "/api/chat.postMessage":
            answer = {"ok": False, "error": "unknown_method"}
        elif self.headers["Authorization"] != f"Bearer {TOKEN}":
            answer = {"ok": False, "error": "invalid_auth"}
        elif self.headers.get_content_type() != "application/json":
            answer = {"ok": False, "error": "invalid_post_type"}
        self.server.posts.append(json.loads(body))
        if answer is not None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def slack(sandbox):
    with ThreadingHTTPServer(("127.0.0.1", 0), Slack) as server:
        server.answer, server.posts = POSTED, []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        sandbox.env["SLACK_POST_API_URL"] = f"http://127.0.0.1:{server.server_port}/api/"
        install_broker(sandbox, GRANT)
        yield server
        server.shutdown()


def install_broker(sandbox, script):
    path = sandbox.bin / "agent-secrets"
    path.write_text(f"#!/bin/sh\nprintf '%s\\n' \"$@\" > {sandbox.tmp}/argv\n{script}")
    path.chmod(0o755)


async def failure(sandbox, env=None, **changes):
    with pytest.raises(EnvoyError) as raised:
        await reply.post(sandbox.environment(env), **{**REPLY, **changes})
    assert TOKEN not in str(raised.value)
    return str(raised.value)


async def test_a_reply_is_posted_once_with_a_token_that_only_the_poster_holds(sandbox, slack):
    result = await reply.post(sandbox.env, **REPLY)
    assert result == {"channel": "C123ABC456", "thread_ts": REPLY["thread_ts"], "ts": POSTED["ts"]}
    assert slack.posts == [REPLY]
    name, flag, reason, *rest = (sandbox.tmp / "argv").read_text().splitlines()
    assert (name, flag, rest[:3]) == ("LEGION_SLACK_BOT_TOKEN", "--reason", ["--wait", "0s", "--"])
    assert REPLY["channel"] in reason
    assert REPLY["thread_ts"] in reason


@pytest.mark.parametrize(
    ("answer", "start", "uncertain"),
    [
        (
            {"ok": False, "error": "is_archived"},
            "Slack refused chat.postMessage: is_archived",
            False,
        ),
        (
            {"ok": False, "error": "fatal_error"},
            "Slack refused chat.postMessage: fatal_error",
            True,
        ),
        ({"ok": False, "error": TOKEN}, "Slack refused chat.postMessage with", False),
        (None, "Slack did not answer", True),
        (f"<p>{TOKEN}</p>".encode(), "the answer", True),
        ({**POSTED, "ts": TOKEN}, "the answer", True),
        ({**POSTED, "channel": TOKEN}, "the answer", True),
    ],
)
async def test_a_failure_says_whether_the_reply_may_be_out(
    sandbox, slack, answer, start, uncertain
):
    slack.answer = answer
    error = await failure(sandbox)
    assert error.startswith(start)
    assert ("may have been posted" in error) == uncertain
    assert len(slack.posts) == 1


@pytest.mark.parametrize(
    ("status", "state"), [(75, "awaiting approval"), (77, "denied"), (1, "not released")]
)
async def test_the_brokers_refusal_is_quoted(sandbox, slack, status, state):
    install_broker(sandbox, f"echo 'agent-secrets: request 12' >&2; exit {status}")
    error = await failure(sandbox)
    assert all(part in error for part in (state, "request 12", "Nothing was posted"))


@pytest.mark.parametrize("ending", ["exit 1", "kill -9 $$", "sleep 60 & sleep 60"])
async def test_a_poster_that_dies_or_hangs_is_not_quoted(sandbox, slack, ending, monkeypatch):
    monkeypatch.setattr(reply, "SECONDS", 0.5)
    install_broker(sandbox, f"echo {TOKEN}; echo {TOKEN} >&2; {ending}")
    assert "may have been posted" in await failure(sandbox)
    eventually(lambda: not sandbox.processes())


async def test_what_can_be_refused_is_refused_before_the_token_is_asked_for(sandbox, slack):
    urls = {"DISPATCH_URL": "http://in.example.com", "DISPATCH_PUBLIC_URL": "https://example.com"}
    assert "'in.example.com'" in await failure(sandbox, urls, text="See https://in.example.com/x")
    # Were the check to fail, this broker would still start no poster.
    install_broker(sandbox, "exit 1")
    assert "must be https" in await failure(sandbox, {"SLACK_POST_API_URL": "http://example.com"})
    assert not (sandbox.tmp / "argv").exists()
    assert "not on PATH" in await failure(sandbox, {"PATH": sandbox.tmp})


def test_the_server_offers_it_as_a_tool_that_needs_no_listener(sandbox, slack):
    server = Server(sandbox, "s-1", env={"ENVOY_URL": sandbox.env["SLACK_POST_API_URL"]})
    assert server.call("slack_post", **REPLY)["ts"] == POSTED["ts"]
    for text in ("", "x" * 4001):
        with pytest.raises(ToolFailed, match="text: "):
            server.call("slack_post", **{**REPLY, "text": text})
    assert slack.posts == [REPLY]


async def test_a_reader_sees_what_was_written_and_only_links_and_mentions_are_markup(
    sandbox, slack
):
    text = "a < b && List<T> &amp; <!channel> <@U12> <https://example.com/?a&b|R&D>"
    await reply.post(sandbox.env, **{**REPLY, "text": text})
    assert slack.posts[0]["text"] == (
        "a &lt; b &amp;&amp; List&lt;T&gt; &amp;amp; &lt;!channel&gt; <@U12> "
        "<https://example.com/?a&amp;b|R&amp;D>"
    )


async def test_a_bot_token_in_the_settings_goes_only_to_the_server_written_beside_it(
    sandbox, slack
):
    (sandbox.bin / "agent-secrets").unlink()
    settings = sandbox.folder("home/.config/legion") / "envoy.json"
    settings.write_text(json.dumps({"slack": {"botToken": f"!echo {TOKEN}"}}))
    assert "slack.botToken is for https://slack.com" in await failure(sandbox)
    assert not slack.posts

    await reply.post({**sandbox.env, "ENVOY_SLACK_BOT_TOKEN": TOKEN}, **REPLY)
    section = {"botToken": f"!echo {TOKEN}", "apiUrl": sandbox.env.pop("SLACK_POST_API_URL")}
    settings.write_text(json.dumps({"slack": section}))
    assert (await reply.post(sandbox.env, **REPLY))["ts"] == POSTED["ts"]
    assert slack.posts == [REPLY, REPLY]
