"""`claude-envoy completion`, and the session names that it offers."""

import os

import click

from envoy_channel.util.errors import EnvoyError


@click.command()
@click.argument("shell", type=click.Choice(("bash", "zsh", "fish")))
def completion(shell: str) -> None:
    """Print a script that completes commands, options and session names in SHELL.

    \b
    In ~/.bashrc or ~/.zshrc:  eval "$(claude-envoy completion bash)"
    In fish's config:          claude-envoy completion fish | source
    """
    from click.shell_completion import get_completion_class

    kind = get_completion_class(shell)
    assert kind
    root = click.get_current_context().find_root().command
    click.echo(kind(root, {}, "claude-envoy", "_CLAUDE_ENVOY_COMPLETE").source())


def session_names(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """The addresses that start like the last of a list. It starts no hub, and says nothing."""
    import re

    from envoy_channel.cli import targets
    from envoy_channel.net import local_hub
    from envoy_channel.protocol.hub_api import HubApi
    from envoy_channel.protocol.projects import checkout_of
    from envoy_channel.settings import envoy
    from envoy_channel.settings.outcomes import Deployment, Local

    found = envoy.resolve(os.environ, rule="command", inbound=False)
    server = local_hub.find(os.environ) if isinstance(found, Local) else found
    if not isinstance(server, Deployment):
        return []
    try:
        rows = targets.fetch(HubApi(server.url, server.token))
    except EnvoyError:
        return []
    here = checkout_of(os.getcwd()).project["id"]
    before, comma, last = typed.rpartition(",")
    addresses = {
        row["name"] if row.get("project_id", here) == here else f"{row['name']}@{row['project']}"
        for row in rows
        if "name" in row
    }
    # Bash inserts a completion unquoted, and others choose these names.
    plain = (address for address in addresses if re.fullmatch(r"[\w.@-]+", address))
    return sorted(before + comma + a for a in plain if a.casefold().startswith(last.casefold()))
