"""`claude-envoy hub`: the local hub, and a team's."""

import contextlib
import json
import logging
import os
from collections.abc import Callable
from typing import Any

import click

from envoy_channel.cli import connect
from envoy_channel.cli.output import F, json_option, note, options, say, show_json, table
from envoy_channel.environment import broker_program
from envoy_channel.net import blocking, local_hub
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubApi
from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import counted


@click.group()
def hub() -> None:
    """Start, stop or inspect the hub that stores and relays messages."""


@hub.command()
@json_option
def start(as_json: bool) -> None:
    """Start the local hub, unless it is running. Sessions do this by themselves."""
    broker_program.ensure(os.environ, note)
    local_hub.ensure(os.environ)
    _show_status(as_json)


@hub.command()
@json_option
def stop(as_json: bool) -> None:
    """Stop the local hub. Stored mail stays, and a running session starts it again."""
    running = _running_sessions()
    stopped = local_hub.stop(os.environ)
    if as_json:
        show_json({"stopped": stopped, "sessions": running})
    elif running:
        say(f"The local hub has stopped. {counted(running, 'running session')} will restart it.")
    else:
        say("The local hub has stopped." if stopped else "The local hub was not running.")


@hub.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether the local hub is running, and where."""
    _show_status(as_json)


@hub.command("person-token")
@click.option("--revoke", is_flag=True, help="End every token that this command has printed.")
def person_token(revoke: bool) -> None:
    """Print a new token with which a script acts as you on the local hub.

    Whoever reads it can answer asks as you, so keep it where your agents cannot.
    """
    if revoke:
        say(f"Revoked {counted(int(_person_secret('revoke-script-tokens')), 'token')}.")
    else:
        say(_person_secret("script-token"))


@hub.command("broker-seed")
def broker_seed() -> None:
    """Print the seed of the local hub's own NATS user. It works until the hub stops."""
    say(_person_secret("broker-seed"))


def _person_secret(word: str) -> str:
    local_hub.ensure(os.environ)
    return connect.local_secret(os.environ, word)


@hub.command()
@click.argument("folder", type=click.Path(file_okay=False))
def keys(folder: str) -> None:
    """Make a team's secrets in FOLDER, and the NATS users that go with them.

    Secrets that are there already stay as they are.
    """
    from envoy_channel.hub import keys
    from envoy_channel.hub.team import certificate

    try:
        seed = keys.provide_seed(os.path.join(folder, keys.HUB_SEED))
        users = json.dumps(keys.team_users(seed), indent=2)
        files.replace_file(os.path.join(folder, "users.conf"), f"authorization: {users}\n".encode())
        certificate.provide(os.path.join(folder, certificate.FILE))
    except OSError as error:
        raise EnvoyError(f"cannot write to {folder}: {error.strerror}") from error
    rows = [
        (keys.HUB_SEED, "hubs only"),
        (certificate.FILE, "hubs only, if you have no certificate of your own"),
        ("users.conf", "each nats-server, to include; it holds no secret"),
    ]
    table(("File", "Goes to"), ((os.path.join(folder, name), use) for name, use in rows))


def _file(name: str, text: str, variable: str | None = None) -> Callable[[F], F]:
    return click.option(name, metavar="FILE", envvar=variable, show_envvar=True, help=text)


web_options = options(
    _file("--tls-cert", "The certificate chain to serve HTTPS with."),
    _file("--tls-key", "Its private key."),
    click.option("--no-tls", is_flag=True, help="Serve plain HTTP, behind a proxy."),
)
"""How a team's hub encrypts."""


@hub.command()
@click.option("--listen", default="127.0.0.1:9020", show_default=True, metavar="HOST:PORT")
@click.option(
    "--nats",
    required=True,
    envvar="ENVOY_NATS_URL",
    show_envvar=True,
    metavar="URLS",
    help="The NATS servers, with commas between them.",
)
@click.option("--url", metavar="URL", help="The address at which people reach this hub.")
@click.option("--token-file", envvar=["ENVOY_API_TOKEN_FILE", "ENVOY_API_TOKEN"], hidden=True)
@click.option("--person-token-file", hidden=True)
@_file("--nats-seed-file", "The nkey seed of the hub's NATS user.", "NATS_NKEY_SEED_FILE")
@_file("--nats-ca", "The authority that signed the NATS servers' certificates.")
@web_options
@click.option(
    "--replicas",
    type=click.IntRange(1, 5),
    help="Copies of each new stream.  [default: 3 on a cluster]",
)
@click.option("--asks", metavar="FOLDER", help="Keep the team's asks here. For one hub only.")
def serve(**given: Any) -> None:
    """Run a team's hub in the foreground, on an existing NATS server or cluster."""
    from envoy_channel.hub.team import serve

    if any([given.pop("token_file"), given.pop("person_token_file")]):
        raise EnvoyError(
            "a team no longer shares tokens. Run `claude-envoy hub keys` again and reload NATS; "
            "start the hub without --token-file, --person-token-file and ENVOY_API_TOKEN; then run "
            "`team invite` for each machine and `team assign` for its sessions. See docs/team.md"
        )
    web = serve.WebOptions(**{name: given.pop(name) for name in serve.WebOptions.__annotations__})
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    serve.serve(web, serve.ClusterOptions(**given), os.environ)


def _running_sessions() -> int:
    """0 for a hub that does not answer, which must still be stopped."""
    with contextlib.suppress(EnvoyError):
        if found := local_hub.find(os.environ):
            asking = HubApi(found.url, found.token).call(
                "GET", "/v1/sessions", answer=list, attempts=1, timeout=2
            )
            return len(blocking.run(asking))
    return 0


def _show_status(as_json: bool) -> None:
    notice = dict(local_hub.describe(os.environ) or {})
    shown = ("pid", "url", "nats_url", "broker_pid", "keeper_pid", "release")
    facts: Json = {
        "running": bool(notice),
        **{name: notice.get(name) for name in shown},
        "token_file": local_hub.path(os.environ, local_hub.TOKEN),
        "log_file": local_hub.path(os.environ, local_hub.LOG),
    }
    if as_json:
        show_json(facts)
    elif notice:
        say(f"The local hub is running at {facts['url']} (process {facts['pid']}).")
        say(f"NATS:  {facts['nats_url']}\nToken: {facts['token_file']}\nLog:   {facts['log_file']}")
    else:
        say("The local hub is not running. The first session or command that needs it starts it.")
