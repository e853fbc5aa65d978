"""`claude-envoy legion`: prepares the plugin for Legion's daemon."""

import shlex
from pathlib import Path

import click

from envoy_channel.cli import output
from envoy_channel.hosts.legion import staging
from envoy_channel.util.text import counted

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.group()
def legion() -> None:
    """Prepare the plugin for Legion's panes."""


@legion.command()
@click.argument("source", type=_FOLDER)
@click.option(
    "--plugin-dir",
    type=_FOLDER,
    default=staging.ROOT,
    help="The copy of this plugin to stage into. Default: the one that is running.",
)
@output.json_option
def stage(source: Path, plugin_dir: Path, as_json: bool) -> None:
    """Copy Legion's skills and convert its agents from SOURCE.

    SOURCE is the @sjawhar/pi-legion package, a checkout of Legion, or a folder with skills/ and
    agents/. What an earlier run staged is replaced.
    """
    staged = staging.stage(source, plugin_dir)
    variables = {
        "LEGION_CLAUDE_PLUGIN_DIR": str(plugin_dir),
        "LEGION_BUN_PATH": str(plugin_dir / staging.SHIM),
    }
    if as_json:
        output.show_json({**staged._asdict(), "environment": variables})
        return
    skills = counted(len(staged.skills), "skill")
    agents = counted(len(staged.agents), "agent")
    output.say(f"Staged {skills} and {agents} in {plugin_dir / 'legion'}.")
    output.say("Start Legion's daemon with:")
    for name, value in variables.items():
        output.say(f"  {name}={shlex.quote(value)}")
