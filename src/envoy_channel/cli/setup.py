"""`claude-envoy setup`. The launcher has built the environment by the time this runs."""

import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import click

from envoy_channel.cli import allowance, on_path, other_hosts, output
from envoy_channel.environment import broker_program, build, pruning
from envoy_channel.environment.layout import Layout
from envoy_channel.person import presence
from envoy_channel.settings import approvals, envoy
from envoy_channel.settings.outcomes import Deployment
from envoy_channel.util.errors import EnvoyError


@click.command()
@click.option("--driver", is_flag=True, help="Also install what run, chat and seat need.")
@click.option(
    "--for",
    "hosts",
    type=click.Choice(other_hosts.NAMES, case_sensitive=False),
    multiple=True,
    help="Connect this agent program, and ask nothing.",
)
@click.option("--remove", is_flag=True, help="Undo what setup changed, or only for --for.")
def setup(driver: bool, hosts: tuple[str, ...], remove: bool) -> None:
    """Install the libraries and the broker, or repair them.

    At a terminal it offers to allow the plugin's tools in Claude Code's settings, and to connect
    Codex, OpenCode and Gemini CLI.
    """
    if remove:
        _remove(hosts)
        return
    at_terminal = sys.stdin.isatty() and sys.stdout.isatty() and not hosts
    pruning.prune(Layout(os.environ))
    output.say(f"Libraries: {sys.prefix} (Python {sys.version.split()[0]})")
    if driver:
        _install_driver()
        output.say("Driver: installed")
    _provide_broker(at_terminal)
    if at_terminal:
        _offer_allowances()
        _offer_answering_elsewhere()
        _offer_command()
    elif not hosts:
        again = f"{on_path.spelling(on_path.plugin_root())} setup"
        output.say(f"In a terminal of your own, this also offers to stop approval prompts: {again}")
    for installer in other_hosts.installers(os.environ, hosts):
        other_hosts.connect(installer)
    if not hosts:
        other_hosts.offer(may_ask=at_terminal)
    output.say("Ready.")


def _remove(hosts: tuple[str, ...]) -> None:
    """One file that cannot be changed does not stop the rest."""
    installers = other_hosts.installers(os.environ, hosts or other_hosts.NAMES)
    steps: list[Callable[[], None]] = [partial(other_hosts.disconnect, one) for one in installers]
    failures = []
    for step in steps if hosts else [*steps, _withdraw_allowances, _remove_command]:
        try:
            step()
        except (EnvoyError, OSError) as error:
            failures.append(str(error))
    if failures:
        raise EnvoyError(f"{'; '.join(failures)}. Mend that, and run this again")


def _withdraw_allowances() -> None:
    if approvals.is_on(os.environ):
        approvals.turn(os.environ, on=False)
        output.say("Permission prompts are answered in their own terminals again")
    path = allowance.settings_path(os.environ)
    if allowance.withdraw(path):
        output.say(f"Claude Code: took Envoy's rules out of {path}")


def _remove_command() -> None:
    if place := on_path.remove(os.environ, on_path.plugin_root()):
        output.say(f"Removed {place}")


def prepare_driver() -> None:
    """Before `run`, `chat` or `seat`."""
    if not _has_driver():
        from envoy_channel.driver import readiness

        readiness.find_program(os.environ)  # Without Claude Code the download would be for nothing.
        _install_driver()


def _has_driver() -> bool:
    layout = Layout(os.environ)
    if layout.running_in_it():
        return os.path.exists(layout.driver_marker)
    return importlib.util.find_spec("claude_agent_sdk") is not None


def _install_driver() -> None:
    if Layout(os.environ).running_in_it():
        build.ensure_extra(os.environ, "driver", output.note)
        importlib.invalidate_caches()
    elif not _has_driver():
        raise EnvoyError(
            f"{sys.executable} lacks the `driver` extra. Install the project there again with "
            "[driver] after its path, as in `pip install '.[driver]'`."
        )


def _provide_broker(at_terminal: bool) -> None:
    env = os.environ
    if not broker_program.find(env):
        if isinstance(found := envoy.resolve(env, rule="command", inbound=False), Deployment):
            output.say(f"Broker: not needed, as your settings name {found.url}")
            return
        install = ["brew", "install", broker_program.NAME]
        brew = at_terminal and shutil.which("brew")
        if brew and click.confirm(f"Run `{' '.join(install)}`?", default=True):
            subprocess.run(install, check=False)
    path = broker_program.ensure(env, output.note)
    output.say(f"Broker: {path} ({broker_program.checked_version(path)})")


def _offer_answering_elsewhere() -> None:
    try:
        presence.require_person(os.getpid(), presence.own_terminal())
    except presence.NotThePerson:
        return
    question = (
        "Let you answer sessions' permission prompts with `claude-envoy answer` and the page?"
    )
    approvals.turn(os.environ, on=click.confirm(question, default=approvals.is_on(os.environ)))


def _offer_command() -> None:
    root = on_path.plugin_root()
    place = on_path.free_place(os.environ, root)
    if place and click.confirm(f"Put claude-envoy in {place.parent}?", default=False):
        on_path.install(place, root)
        if not on_path.is_searched(os.environ, place):
            output.say(f"Add {place.parent} to your PATH.")


def _offer_allowances() -> None:
    path = allowance.settings_path(os.environ)
    try:
        if rules := allowance.missing(path):
            names = ", ".join(rule.removeprefix(allowance.PREFIX) for rule in rules)
            output.say(f"Sessions stop for your approval each time they use: {names}")
            if click.confirm(f"Allow these in {path}?", default=False):
                allowance.grant(path)
                output.say("Allowed. slack_post still asks.")
        if patterns := allowance.sandboxed(os.environ, os.getcwd()):
            output.say(f"Claude Code's Bash sandbox cuts these off: {', '.join(patterns)}")
            if click.confirm(f"Add them to sandbox.excludedCommands in {path}?", default=False):
                allowance.exempt(path, patterns)
    except EnvoyError as error:
        output.note(f"Claude Code's settings were left alone: {error}")
