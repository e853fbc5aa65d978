"""`claude-envoy accept`: the person's consent to the server that a checkout names."""

import os

import click

from envoy_channel.cli import output
from envoy_channel.person import presence
from envoy_channel.settings import accepted
from envoy_channel.settings.location import checkout_path
from envoy_channel.settings.sources import File
from envoy_channel.util.errors import EnvoyError


@click.command()
@click.option("--undo", is_flag=True, help="Stop using that server.")
def accept(undo: bool) -> None:
    """Use the Dispatch server that this folder's .envoy/envoy.json names."""
    project = os.getcwd()
    if undo:
        accepted.accept(os.environ, project, None)
        output.say(f"No server is accepted for {project}.")
        return
    presence.require_person(os.getpid(), presence.own_terminal())
    path = checkout_path(project)
    url = File(path).section("dispatch").get("serverUrl")
    if not url:
        raise EnvoyError(f"{path} names no Dispatch server, so there is nothing to accept")
    output.note(
        f"{path} names the server {url}\n"
        "It would get the questions of agents in this folder, and they would take its answers "
        "for a person's."
    )
    click.confirm("Use it?", abort=True, err=True)
    accepted.accept(os.environ, project, url)
    output.say(f"Accepted for {project}.")
