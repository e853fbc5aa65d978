"""`claude-envoy send` and `claude-envoy publish`."""

import math
import os
import sys
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

import click

from envoy_channel.cli import connect, output, sessions, targets, waiting
from envoy_channel.net.blocking import run
from envoy_channel.protocol import envelope, subjects
from envoy_channel.protocol.http import Exchange, Json
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.util.errors import EnvoyError

Command = TypeVar("Command", bound=Callable[..., None])

MOST_READ = 16 * 2**20
"""Bytes of stdin. The listener states its own, lower limit."""
STILL_PENDING = 3
"""The exit status of a wait that ran out."""


def _message_options(command: Command) -> Command:
    for add in (
        output.json_option,
        click.option(
            "--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Wait so long."
        ),
        click.option("--wait", is_flag=True, help="Wait until the message has reached the model."),
        click.option("--key", "idempotency_key", type=click.UUID, help="Makes a repeat harmless."),
        click.option("--in-reply-to", metavar="ID", help="The message that this one answers."),
        click.option("--expects-reply", type=click.Choice(envelope.REPLY_WISHES)),
        click.option("--urgency", type=click.Choice(envelope.URGENCIES), help="low wakes nobody."),
        click.argument("text", nargs=-1),
    ):
        command = add(command)
    return command


@click.command()
@click.argument("session")
@_message_options
def send(session: str, text: tuple[str, ...], as_json: bool, **fields: Any) -> None:
    """Send TEXT to SESSION: an id, the start of one, or a title.

    With no TEXT, or with -, the message is read from stdin. A wait that runs out exits with 3,
    and the message stays pending.
    """
    patience = _patience(fields.pop("wait"), fields.pop("timeout"))
    message = _message(text, fields)
    listener, speaker = _connect(patience)
    target = _target(listener, session)
    body = {**speaker, **message, "target_session": target["session_id"]}
    sent = _post(listener.send(body), body)
    _report(listener, sent, _describe_sent(sent, _row_of(listener, target)), patience, as_json)


@click.command()
@click.argument("topic")
@_message_options
def publish(topic: str, text: tuple[str, ...], as_json: bool, **fields: Any) -> None:
    """Publish TEXT on TOPIC, such as team.builds or role.reviewer.

    The leading `notifications.` may be left out. With no TEXT, or with -, the message is read
    from stdin. Only mail to a role can be waited for.
    """
    patience = _patience(fields.pop("wait"), fields.pop("timeout"))
    topic = subjects.rooted(topic)
    subjects.check_subject(topic)
    if patience is not None and not topic.startswith(subjects.ROLES):
        raise click.UsageError("A topic has no one recipient to wait for; only a role has.")
    message = _message(text, fields)
    listener, speaker = _connect(patience)
    body = {**speaker, **message, "topic": topic}
    published = _post(listener.publish(body), body)
    line = f"Published {published['event_id']} on {topic}{_audience(published)}."
    _report(listener, published, line, patience, as_json)


def _patience(wait: bool, timeout: float | None) -> float | None:
    """For how many seconds to wait for delivery, if at all."""
    if timeout is not None and math.isnan(timeout):
        raise click.BadParameter("give a number of seconds", param_hint="--timeout")
    return math.inf if wait and timeout is None else timeout


def _connect(patience: float | None) -> tuple[HubApi, Json]:
    listener, speaker = connect.speaker()
    if patience is not None and "hub" not in run(listener.health()):
        raise EnvoyError(f"{listener.url} keeps no receipts to wait for; nothing was sent")
    return listener, speaker


def _report(listener: HubApi, sent: Json, line: str, patience: float | None, as_json: bool) -> None:
    if not as_json:
        output.say(line)
    receipt = None if patience is None else waiting.for_receipt(listener, sent, patience)
    if as_json:
        output.show_json({**sent, "receipt": receipt} if receipt else sent)
    if receipt is None:
        return
    if receipt["state"] == "expired":
        raise EnvoyError("the message expired before the session took it")
    if receipt["state"] == "refused":
        raise EnvoyError(f"the message was refused: {receipt.get('reason')}")
    if receipt["state"] == "stored":
        output.note(f"Not delivered after {patience:g} s. The message stays pending.")
        click.get_current_context().exit(STILL_PENDING)
    if not as_json:
        output.say("Delivered.")


def _message(words: tuple[str, ...], fields: dict[str, Any]) -> Json:
    if not words and sys.stdin.isatty():
        raise click.UsageError("Give the message as TEXT, or as - to type it on stdin.")
    text = read_stdin() if words in ((), ("-",)) else _decoded(os.fsencode(" ".join(words)))
    if not text.strip():
        raise click.UsageError("The message is empty.")
    given = {name: str(value) for name, value in fields.items() if value}
    return {"message": text, "idempotency_key": str(uuid.uuid4()), **given}


def read_stdin() -> str:
    data = sys.stdin.buffer.read(MOST_READ + 1)
    if len(data) > MOST_READ:
        raise EnvoyError(f"stdin holds more than {MOST_READ >> 20} MiB; nothing was done")
    return _decoded(data).replace("\r\n", "\n").rstrip("\n")


def _decoded(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def _target(listener: HubApi, given: str) -> Json:
    if targets.is_uuid(given):  # The listener knows best, and a long list takes time.
        return {"session_id": given}
    return targets.choose(given, sessions.fetch(listener))


def _row_of(listener: HubApi, target: Json) -> Json:
    """What is known of a recipient that was named by its whole id, and so not looked up."""
    if target.keys() != {"session_id"}:
        return target
    try:
        rows = sessions.fetch(listener)
    except HubError:  # The message is stored all the same.
        return target
    return next((row for row in rows if row["session_id"] == target["session_id"]), target)


def _post(exchange: Exchange[Json], body: Json) -> Json:
    try:
        answer = run(exchange)
        if "event_id" not in answer:
            raise HubError("the listener's answer names no message", uncertain=True)
    except HubError as error:
        if not error.uncertain:
            raise
        again = f"to repeat it without a second copy, add --key {body['idempotency_key']}"
        raise EnvoyError(f"{error}. The message may have been stored; {again}") from error
    return answer


def _describe_sent(sent: Json, target: Json) -> str:
    if sent.get("duplicate"):
        return f"Already sent to {targets.name(target)} under that key."
    line = f"Sent {sent['event_id']} to {targets.name(target)}."
    if sent.get("state") == "stopped" or sent.get("recipient_state") == "unresponsive":
        kept = f"{sent['kept_days']} days" if "kept_days" in sent else "72 hours"
        line += f" The session is stopped; the message waits for up to {kept}."
        return line + targets.how_to_resume(target)
    if target.get("wakeable") is False:
        return f"{line} The session cannot be woken: {target.get('note') or 'no route works'}"
    return line


def _audience(published: Json) -> str:
    if published.get("kept"):
        return "; nobody holds the role, so it is kept for the next holder"
    if holder := published.get("holder"):
        return f", held by {holder}"
    if "recipients" in published:
        return f"; followers: {published['recipients']}"
    return ""
