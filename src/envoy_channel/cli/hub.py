"""`claude-envoy hub`: the local hub, and a team's."""

import os

import click

from envoy_channel import broker_program, local_hub
from envoy_channel.cli.output import json_option, note, say, show_json
from envoy_channel.protocol.http import Json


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
    stopped = local_hub.stop(os.environ)
    if as_json:
        show_json({"stopped": stopped})
    else:
        say("The local hub has stopped." if stopped else "The local hub was not running.")


@hub.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether the local hub is running, and where."""
    _show_status(as_json)


def _show_status(as_json: bool) -> None:
    notice = local_hub.describe(os.environ) or {}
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
