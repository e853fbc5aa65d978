"""`claude-envoy webhooks`: GitHub and Slack events for the local hub."""

import os
import secrets
import socket
import sys
from shlex import quote

import click
import uvicorn

from envoy_channel.cli import output
from envoy_channel.hub.webhooks import proxy
from envoy_channel.hub.webhooks.config import secret_file
from envoy_channel.net import local_hub
from envoy_channel.settings import envoy
from envoy_channel.settings.outcomes import Local
from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import one_line

EVENTS = (
    "pull_request,pull_request_review,pull_request_review_comment,issues,issue_comment,"
    "push,check_run,check_suite,status,workflow_run"
)


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=9021, show_default=True, help="On loopback."
)
@click.option("--slack", is_flag=True, help="First store your Slack app's signing secret.")
def webhooks(port: int, slack: bool) -> None:
    """Receive GitHub and Slack events on the local hub, until Ctrl-C.

    It makes a secret for GitHub, and opens a port that serves the two webhooks and nothing else.
    Point `gh webhook forward` or a tunnel at it.
    """
    env = os.environ
    if not isinstance(envoy.resolve(env, rule="command", inbound=False), Local):
        raise EnvoyError(
            "your settings do not use the local hub; webhooks go to the server that they name"
        )
    github_file = secret_file(env, "github")
    slack_file = secret_file(env, "slack")
    if slack:
        files.replace_file(slack_file, _ask_for_slack_secret().encode(), durable=True)
    if not os.path.exists(github_file):
        files.replace_file(github_file, secrets.token_hex(32).encode(), durable=True)
    try:
        listening = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise EnvoyError(f"cannot listen on port {port} ({reason}); try --port") from error
    local_hub.ensure(env)

    url = f"http://127.0.0.1:{listening.getsockname()[1]}/webhook"
    output.say(f"GitHub: {url}/github, with the secret in {github_file}")
    slack_state = "" if os.path.exists(slack_file) else ", off until you run this with --slack"
    output.say(f"Slack:  {url}/slack{slack_state}")
    output.say("Point a tunnel at that port. Or, on a machine that only you use, run:")
    output.say(f"  gh webhook forward --repo OWNER/REPO --url {url}/github \\")
    output.say(f'    --secret "$(cat {quote(github_file)})" --events {EVENTS}')
    app = proxy.application(env, lambda line: output.note(one_line(line)))
    config = uvicorn.Config(app, log_level="error", lifespan="off", timeout_graceful_shutdown=2)
    uvicorn.Server(config).run([listening])


def _ask_for_slack_secret() -> str:
    if sys.stdin.isatty():
        given: str = click.prompt("Signing secret (Basic Information page)", hide_input=True)
    else:
        given = sys.stdin.readline()
    if not given.strip():
        raise EnvoyError("no signing secret was given on stdin")
    return given.strip()
