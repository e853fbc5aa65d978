"""`claude-envoy join`: moving this machine from its local hub to a team's, and back."""

import contextlib
import hashlib
import json
import os
import socket
import ssl
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import click

from envoy_channel.cli import checkup, moving_mail, output
from envoy_channel.cli.moving_mail import Destination
from envoy_channel.net import blocking, local_hub, pins, servers, tunnel
from envoy_channel.person import holder, presence
from envoy_channel.protocol import team
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.settings import schema
from envoy_channel.settings.addresses import http_url
from envoy_channel.settings.location import chosen_path, read_small_file
from envoy_channel.settings.outcomes import gate_url
from envoy_channel.util import files
from envoy_channel.util.errors import EnvoyError

_BEFORE = ".before-join"
_SERVERS = ("envoy", "dispatch")
_OVERRIDING = ("ENVOY_URL", "ENVOY_NATS_URL", "ENVOY_TOKEN", "DISPATCH_URL", "DISPATCH_TOKEN")


@click.command()
@click.argument("invitation", required=False)
@click.option(
    "--machine", metavar="NAME", help="What to call this machine. [default: its host name]"
)
@click.option("--undo", is_flag=True, help="Leave the team, and put the earlier settings back.")
def join(invitation: str | None, machine: str | None, undo: bool) -> None:
    """Join a team's hub. Paste the invitation, or pipe it in: as an argument it shows in `ps`."""
    env = os.environ
    if undo:
        _leave(env)
        return
    invited = team.Invitation.read(_invitation_text(invitation))
    url = http_url(invited.url, "the invitation's address")
    # Whatever can fail here does so before the invitation is spent.
    _refuse_overrides(env)
    documents = {path: _read_settings(path) for path in _settings_paths(env)}
    _pin(env, url, invited.pin)

    token = team.new_secret(team.AGENT_TOKEN)
    terminal = _persons_terminal()
    key = team.new_secret(team.PERSON_KEY)
    request = {"machine": machine or socket.gethostname(), "agent_token_hash": team.digest(token)}
    if terminal is not None:
        request["person_key_hash"] = team.digest(key)
        request["send_token_hash"] = team.digest(team.send_token(key))
    joined = blocking.run(
        HubApi(url, invited.code).call("POST", team.MACHINE_PATH, request, attempts=4)
    )
    sections = {
        "envoy": {"url": url, "natsUrls": [gate_url(url)], "token": token},
        "dispatch": {"serverUrl": joined["asks_url"] or url, "token": token},
    }
    if invited.pin and joined["asks_url"]:  # Hubs that pin share one certificate.
        _copy_pin(env, url, joined["asks_url"])
    for path, document in documents.items():
        _save_settings(path, document, sections)
    output.say(f"Joined {url} as {joined['member']}, machine {joined['machine']}.")
    output.say(f"Saved in {' and '.join(documents)}; `claude-envoy join --undo` takes it back.")
    if earlier := _joined_hub(documents):
        _revoke(earlier)

    holder.forget(env)
    person = None
    if joined["acts_as_person"] and terminal is not None:
        person = HubApi(url, key)
        _show_key(terminal, key)
        holder.keep(env, key)
    else:
        output.say(
            "Agents can work here. To answer asks here too, give `claude-envoy team sign-in` the "
            "person key of another machine of yours, or join again in your own terminal."
        )
    _say_what_moves(env, Destination(HubApi(url, token), person), ask=terminal is not None)
    finding = checkup.round_trip(env, servers.for_mail(env))
    if finding.level != "ok":
        raise EnvoyError(f"joined, but a test message did not come back: {finding.detail}")
    output.say("A test message made the round trip.")


def _say_what_moves(env: Mapping[str, str], team_hub: Destination, *, ask: bool) -> None:
    """The machine has joined by now, so trouble with the local hub is only noted."""
    try:
        moving_mail.bring_to_team(env, team_hub, ask=ask and sys.stdin.isatty())
    except EnvoyError as error:
        output.note(f"Mail on the local hub stays there for now: {error}")
    if local_hub.find(env):
        output.say(
            "Sessions that are running move over when you restart them. "
            "`claude-envoy team move-mail` then brings any mail that is left."
        )


def _invitation_text(given: str | None) -> str:
    if given not in (None, "-"):
        return given or ""
    if sys.stdin.isatty():
        return str(click.prompt("Invitation", err=True))
    return sys.stdin.buffer.read(8192).decode(errors="replace")


def _refuse_overrides(env: Mapping[str, str]) -> None:
    names = [name + suffix for name in _OVERRIDING for suffix in ("", "_FILE")]
    if in_the_way := [name for name in names if env.get(name)]:
        raise EnvoyError(
            f"{', '.join(in_the_way)} would override the team's settings: unset that, here and in "
            "your shell's profile, and join again. The invitation is unused"
        )


def _persons_terminal() -> int | None:
    """None if a script or an agent is joining. It is then given nothing that acts as the person."""
    try:
        terminal = presence.own_terminal()
        presence.require_person(os.getpid(), terminal)
    except presence.NotThePerson:
        return None
    return terminal


def _show_key(terminal: int, key: str) -> None:
    """On the terminal itself, so that redirecting the output does not put it in a file."""
    sys.stdout.flush()
    text = (
        f"\nYour person key: {key}\n"
        "It answers asks as you, and is not saved on disk, where agents could read it. Put it in\n"
        "your password manager: `claude-envoy team sign-in` asks for it after a restart.\n\n"
    )
    os.write(terminal, text.encode())


def _pin(env: Mapping[str, str], url: str, pin: str) -> None:
    """Save the hub's certificate if it is the one that the invitation names. Nothing is sent."""
    host, port = _host_and_port(url)
    if not pin:
        files.remove_file(pins.path(env, host, port))
        return
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname = False
    unchecked.verify_mode = ssl.CERT_NONE
    try:
        with contextlib.closing(tunnel.connection(host, port, unchecked)) as connection:
            connection.timeout = 10
            connection.connect()
            shown = connection.sock.getpeercert(binary_form=True) or b""
    except (OSError, ValueError) as error:
        raise EnvoyError(f"cannot reach {url}: {error}. The invitation is unused") from error
    if hashlib.sha256(shown).hexdigest() != pin:
        raise EnvoyError(
            f"the server at {url} is not the one that made the invitation, so nothing was sent. "
            "If a proxy there adds TLS, start the hub with --no-tls"
        )
    pem = ssl.DER_cert_to_PEM_cert(shown).encode()
    files.replace_file(pins.path(env, host, port), pem, durable=True)


def _copy_pin(env: Mapping[str, str], url: str, other_url: str) -> None:
    pem = read_small_file(pins.path(env, *_host_and_port(url)))
    files.replace_file(pins.path(env, *_host_and_port(other_url)), pem, durable=True)


def _host_and_port(url: str) -> tuple[str, int]:
    address = urlsplit(url)
    return address.hostname or "", address.port or 443


def _settings_paths(env: Mapping[str, str]) -> list[str]:
    """Sessions and commands read different files if `CLAUDE_CONFIG_DIR` is set."""
    return list(dict.fromkeys([chosen_path(env, "claude"), chosen_path(env, "command")]))


def _read_settings(path: str) -> dict[str, Any]:
    try:
        if not os.access(files.private_dir(os.path.dirname(path)), os.W_OK):
            raise EnvoyError("its folder cannot be written")
        return schema.parse(read_small_file(path))
    except FileNotFoundError:
        return {}
    except (OSError, EnvoyError) as error:
        raise EnvoyError(f"{path}: {error}. Mend that; nothing was done") from error


def _has_joined(document: Mapping[str, Any]) -> bool:
    envoy = document.get("envoy")
    return isinstance(envoy, dict) and team.is_members(str(envoy.get("token")))


def _save_settings(path: str, document: dict[str, Any], sections: Mapping[str, object]) -> None:
    """The old file is renamed, not changed: it may be a link into a repository of dotfiles."""
    if os.path.lexists(path) and not _has_joined(document):
        os.replace(path, path + _BEFORE)
    _write_settings(path, {**document, **sections})


def _write_settings(path: str, document: dict[str, Any]) -> None:
    text = json.dumps(document, indent=2) + "\n"
    files.replace_file(path, text.encode(), durable=True)


def _joined_hub(documents: Mapping[str, Mapping[str, Any]]) -> HubApi | None:
    """The team's hub that these settings name, with this machine's token for it."""
    for document in filter(_has_joined, documents.values()):
        return HubApi(document["envoy"]["url"], document["envoy"]["token"])
    return None


def _revoke(team_hub: HubApi) -> None:
    """A token that no settings hold any more must not go on working."""
    try:
        blocking.run(team_hub.call("DELETE", team.MACHINE_PATH))
    except HubError as error:
        if error.status != 401:  # Or it is revoked already.
            output.note(f"{team_hub.url} did not revoke this machine's earlier token: {error}")


def _leave(env: Mapping[str, str]) -> None:
    documents = {path: _read_settings(path) for path in _settings_paths(env)}
    team_hub = _joined_hub(documents)
    if not team_hub:
        raise EnvoyError("this machine has not joined a team")
    joined = [path for path, document in documents.items() if _has_joined(document)]
    earlier = {path: _read_settings(path + _BEFORE) for path in joined}
    try:
        moving_mail.return_from_team(env, team_hub)
    except EnvoyError as error:
        output.note(f"Pending mail was not moved back: {error}")
    _revoke(team_hub)
    holder.forget(env)
    files.remove_file(pins.path(env, *_host_and_port(team_hub.url)))
    for path in joined:
        _restore(path, documents[path], earlier[path])
    output.say(f"Left {team_hub.url}. Mail there waits for you, should you join again.")


def _restore(path: str, present: dict[str, Any], earlier: dict[str, Any]) -> None:
    """Put the earlier servers back. What the person has changed since, such as `slack`, stays."""
    restored = {key: value for key, value in present.items() if key not in _SERVERS}
    restored |= {key: value for key, value in earlier.items() if key in _SERVERS}
    if restored == earlier and os.path.lexists(path + _BEFORE):
        os.replace(path + _BEFORE, path)
    elif restored:
        _write_settings(path, restored)
    else:
        files.remove_file(path)
