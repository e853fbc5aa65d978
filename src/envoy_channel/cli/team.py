"""`claude-envoy team`: running a team's hub, and saying who belongs to it."""

import contextlib
import glob
import logging
import os
import re
import time
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

import click

from envoy_channel.cli import connect, output
from envoy_channel.cli.hub import web_options
from envoy_channel.net import blocking
from envoy_channel.person import holder, presence, secret_socket
from envoy_channel.protocol.hub_api import HubApi
from envoy_channel.protocol.team import (
    JOIN_COMMAND,
    MACHINE_PATH,
    PERSON_KEY,
    Invitation,
    is_members,
    server_folder,
)
from envoy_channel.settings.outcomes import Deployment
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import counted

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@click.group()
def team() -> None:
    """Run a team's hub, and invite, list or remove its members."""


@team.command()
@click.option("--url", required=True, metavar="URL", help="Where members reach this machine.")
@click.option("--listen", metavar="HOST:PORT", help="[default: the port of --url]")
@web_options
def start(**options: Any) -> None:
    """Run the hub and its broker in the foreground. With no certificate given, it makes one."""
    from envoy_channel.hub.team import serve

    def on_ready(url: str) -> None:
        output.say(f"The team's hub is ready at {url}. Next: claude-envoy team invite NAME")

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    serve.start(serve.WebOptions(**options), os.environ, on_ready)


@team.command()
@click.argument("member")
@click.option("--expires", default="24h", show_default=True, help="Such as 30m, 12h or 7d.")
@click.option("--agents-only", is_flag=True, help="For a CI job: it cannot act as the person.")
def invite(member: str, expires: str, agents_only: bool) -> None:
    """Print an invitation with which one machine of MEMBER's joins, once."""
    period = re.fullmatch(r"([1-9][0-9]{0,5}) ?([smhd])", expires.strip().lower())
    if not period:
        raise click.BadParameter("give a number with s, m, h or d", param_hint="--expires")
    seconds = int(period[1]) * _SECONDS[period[2]]
    text = _order("invite", member=member.lower(), seconds=seconds, for_person=not agents_only)
    if urlsplit(Invitation.read(text).url).hostname in ("0.0.0.0", "::"):
        raise EnvoyError("restart the hub with --url, so that an invitation can say where it is")
    output.say(text)
    output.note(
        f"Send it privately. Within {expires}, they run `{JOIN_COMMAND}` and paste it there."
    )


@team.command()
@output.json_option
def members(as_json: bool) -> None:
    """List the members and their machines."""
    found = _order("members")
    if as_json:
        output.show_json(found)
        return
    rows = []
    for member in found["members"]:
        for machine in member["machines"]:
            state = "active" if machine["acts_as_person"] else "active, agents only"
            joined = time.strftime("%Y-%m-%d", time.localtime(machine["joined_at"] / 1000))
            rows.append(
                (
                    member["name"],
                    machine["name"],
                    joined,
                    "revoked" if machine["revoked_at"] else state,
                )
            )
        if member["invitations"]:
            rows.append(
                (member["name"], "-", "-", counted(member["invitations"], "open invitation"))
            )
    if rows:
        output.table(("Member", "Machine", "Joined", "State"), rows)
    else:
        output.say("There are no members yet. `claude-envoy team invite NAME` makes one.")
    for host, count in Counter(row.get("host", "") for row in found["unassigned"]).items():
        output.note(
            f"Nobody has the {counted(count, 'stored session')} from the host {host!r}; "
            "see `claude-envoy team assign --help`."
        )


@team.command()
@click.argument("member")
@click.argument("machine", required=False)
def revoke(member: str, machine: str | None) -> None:
    """Cut off MEMBER, or only their MACHINE. Their mail stays, should they be invited again."""
    machines = _order("revoke", member=member.lower(), machine=machine and machine.lower())
    invitations = "" if machine else ", and any open invitation"
    output.say(f"Revoked {', '.join(machines) or 'no machine'} of {member}'s{invitations}.")


@team.command()
@click.argument("member")
@click.argument("sessions", metavar="[SESSION_ID]...", nargs=-1)
@click.option("--host", "hosts", multiple=True, help="All the sessions that ran on this host.")
def assign(member: str, sessions: tuple[str, ...], hosts: tuple[str, ...]) -> None:
    """Give MEMBER sessions from before the team had members, with their mail, roles and asks."""
    if not (sessions or hosts):
        raise click.UsageError("Name sessions or a --host; `team members --json` lists them.")
    assigned = _order("assign", member=member.lower(), hosts=hosts, sessions=sessions)
    output.say(f"{member} now has {counted(len(assigned), 'more session')}.")


@team.command("sign-in")
def sign_in() -> None:
    """On a member's machine, type the person key that `join` showed. Needed after a restart."""
    presence.require_person(os.getpid(), presence.own_terminal())
    hub = _joined_hub()
    key = click.prompt("Your person key", hide_input=True, err=True).strip()
    if not re.fullmatch(PERSON_KEY + "[0-9a-f]+", key):
        raise EnvoyError(f"that is not a person key, which starts with {PERSON_KEY}")
    caller = blocking.run(HubApi(hub.url, key).call("GET", MACHINE_PATH))
    holder.keep(os.environ, key)
    output.say(f"Signed in as {caller['member']}, until this machine restarts.")


@team.command("move-mail")
def move_mail() -> None:
    """On a member's machine, bring closed sessions' pending mail over from the local hub."""
    from envoy_channel.cli.moving_mail import Destination, bring_to_team

    hub = _joined_hub()
    person = None
    with contextlib.suppress(EnvoyError):
        person = connect.as_person()
    bring_to_team(os.environ, Destination(HubApi(hub.url, hub.token), person), ask=False)


def _joined_hub() -> Deployment:
    hub = connect.deployment()
    if not is_members(hub.token):
        raise EnvoyError(f"this machine has not joined a team; that takes `{JOIN_COMMAND}`")
    return hub


def _order(verb: str, **arguments: object) -> Any:
    """Have any hub that runs here, as this user, do it."""
    for path in sorted(glob.glob(os.path.join(glob.escape(server_folder(os.environ)), "*.sock"))):
        with (
            contextlib.suppress(secret_socket.NobodyListens),
            secret_socket.connect(path) as connection,
            connection.makefile("rb") as incoming,
        ):
            connection.sendall(jsontext.encode({"do": verb, **arguments}) + b"\n")
            reply = jsontext.parse_object(incoming.read()) or {"error": "the hub gave no answer"}
            if "error" in reply:
                raise EnvoyError(reply["error"])
            return reply["result"]
    raise EnvoyError(
        "no team hub is running on this machine as this user: run this where `claude-envoy team "
        "start` or `hub serve` runs"
    )
