"""The part of `setup` and `doctor` that is about Codex, OpenCode and Gemini CLI."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import click

from envoy_channel.cli import output
from envoy_channel.hosts.installer import Installer
from envoy_channel.util.errors import EnvoyError

if TYPE_CHECKING:
    from envoy_channel.cli.checkup import Finding

NAMES = ("codex", "opencode", "gemini")


def installers(env: Mapping[str, str], names: Sequence[str] = NAMES) -> Iterator[Installer]:
    from envoy_channel.hosts.codex.install import CodexInstaller
    from envoy_channel.hosts.gemini.install import GeminiInstaller
    from envoy_channel.hosts.opencode.install import OpenCodeInstaller

    kinds = (CodexInstaller, OpenCodeInstaller, GeminiInstaller)
    return (kind(env) for kind in kinds if kind.name in names)


def connect(installer: Installer) -> None:
    output.note(f"Connecting {installer.title}…")  # Its own command can take ten seconds.
    try:
        installer.connect()
    except OSError as error:
        raise EnvoyError(f"cannot connect {installer.title}: {error}") from error
    output.say(f"{installer.title}: connected. Sessions that start from now on have an inbox.")


def disconnect(installer: Installer) -> None:
    was_connected = installer.is_connected()
    try:
        installer.disconnect()
    except OSError as error:
        raise EnvoyError(f"cannot disconnect {installer.title}: {error}") from error
    output.say(f"{installer.title}: {'disconnected' if was_connected else 'was not connected'}")


def offer(*, may_ask: bool) -> None:
    """Offer to connect each installed host that is not connected, or not as it should be."""
    for installer in installers(os.environ):
        try:
            if installer.program():
                _offer(installer, may_ask=may_ask)
        except (EnvoyError, OSError) as error:  # One host's trouble must not stop the rest.
            output.note(f"{installer.title} was left alone: {error}")


def _offer(installer: Installer, *, may_ask: bool) -> None:
    if installer.is_connected() and not installer.fault():
        output.say(f"{installer.title}: connected")
    elif not may_ask:
        output.say(f"{installer.title}: `claude-envoy setup --for {installer.name}` connects it")
    elif click.confirm(f"Connect {installer.title}? This {installer.changes}", default=False):
        connect(installer)


def examine(env: Mapping[str, str]) -> "Iterator[Finding]":
    """For `doctor`: one finding about each host that is installed."""
    from envoy_channel.cli.checkup import Finding

    for installer in installers(env):
        if not installer.program():
            continue
        fix = f"Run `claude-envoy setup --for {installer.name}`."
        try:
            if not installer.is_connected():
                yield Finding(installer.title, "note", "it is installed but not connected", fix)
            elif fault := installer.fault():
                yield Finding(installer.title, "fault", fault, fix)
            else:
                yield Finding(installer.title, "ok", "connected")
        except (EnvoyError, OSError) as error:
            yield Finding(installer.title, "fault", str(error), f"Correct that file. {fix}")
