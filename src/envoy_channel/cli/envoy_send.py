"""`envoy-send`: one message to one session, from a script."""

# ruff: noqa: E402
import os
import re
import sys

from envoy_channel.util.deferred import import_deferring

import_deferring("getopt", "gettext:gettext")

from getopt import GetoptError, getopt

from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import one_line, printable

USAGE = "envoy-send [--from SESSION] [--idempotency-key KEY] <session-id> <word>..."
HELP = f"""\
Usage: {USAGE}

Stores a message for a session. Everything after the session's id is the message.

  --from SESSION         The session that replies go to. In a session's shell, only that one.
  --idempotency-key KEY  Any text. A second send to the same session under it is stored once.

`claude-envoy sessions` lists the ids. With no settings, the local hub is started and used."""


def main(argv: list[str]) -> int:
    try:
        given, words = getopt(argv, "h", ["help", "from=", "idempotency-key="])
        options = dict(given)
        if options.keys() & {"-h", "--help"}:
            print(HELP)
        elif len(words) < 2 or not all(words) or not all(options.values()):
            raise EnvoyError(f"usage: {USAGE} (no argument may be empty)")
        else:
            _send(words[0], " ".join(words[1:]), options)
    except (GetoptError, EnvoyError) as error:
        print(f"Claude Envoy send failed: {printable(one_line(str(error)))}", file=sys.stderr)
        return 1
    return 0


def _send(target: str, message: str, options: dict[str, str]) -> None:
    from envoy_channel.cli import connect
    from envoy_channel.net import blocking
    from envoy_channel.protocol.hub_api import HubError, message_body

    key = _wire_key(options.get("--idempotency-key"))
    sender = _sender(connect.own_session(), options.get("--from"))
    # A background job that reports to its own session is not that session speaking.
    origin = connect.origin(None if sender == target else sender)
    body = message_body(origin, message, target_session=target, idempotency_key=key)
    try:
        answer = blocking.run(connect.listener().send(body))
    except HubError as error:
        if error.status == 404:
            raise EnvoyError(f"{error}; `claude-envoy sessions` lists the ids") from error
        if not error.uncertain:
            raise
        advice = f"it may have been stored, so send it again with --idempotency-key {key}"
        raise EnvoyError(f"{error}; {advice}") from error
    print(f"Sent Envoy message to {printable(target)}.")
    if answer.get("duplicate"):
        print("A message with this key was stored before; this one is dropped.", file=sys.stderr)
    elif answer.get("state") == "stopped":
        print("That session is not running. The message waits for it.", file=sys.stderr)


def _sender(own: str | None, named: str | None) -> str | None:
    """A script may name the session that it works for. An agent may not name another."""
    from envoy_channel.person.presence import in_agent_shell

    if named not in (None, own) and (own or in_agent_shell(os.environ)):
        raise EnvoyError("a session's shell sends as that session only; leave --from out")
    return named or own


def _wire_key(given: str | None) -> str:
    """A listener drops repeats only under a UUID or 32 hex digits, so other text is hashed."""
    if given is None:
        return os.urandom(16).hex()
    from envoy_channel.protocol.envelope import KEY_PATTERN

    if re.fullmatch(KEY_PATTERN, given):
        return given
    import hashlib

    return hashlib.sha256(os.fsencode(given)).hexdigest()[:32]
