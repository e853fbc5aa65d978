"""`claude-envoy send`, `publish` and `cancel`."""

from __future__ import annotations

import fcntl
import math
import os
import re
import stat
import sys
import termios
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import click

from envoy_channel.cards.outcomes import OUTCOMES
from envoy_channel.cli import completion, connect, output, targets, waiting
from envoy_channel.cli.connect import Speaker
from envoy_channel.net.blocking import run
from envoy_channel.protocol import envelope, subjects
from envoy_channel.protocol.http import Exchange, T
from envoy_channel.protocol.hub_api import HubError, message_body
from envoy_channel.util.errors import EnvoyError

if TYPE_CHECKING:  # Building the records would slow every command's start.
    from envoy_channel.protocol.records import (
        MessageRequest,
        Published,
        PublishRequest,
        Receipt,
        SendRequest,
        Sent,
    )

MOST_READ = 16 * 2**20
"""Bytes of stdin. The hub states its own, lower limit."""
FAILED = 1

_URGENCY = click.Choice(envelope.URGENCIES, case_sensitive=False)
_REPLY_WISH = click.Choice(envelope.REPLY_WISHES, case_sensitive=False)
_OUTCOMES = OUTCOMES | {"person": "`claude-envoy asks` and the page show it"}
_CANCELLED = {
    "in_time": "Cancelled in time: no model was given it.",
    "maybe_seen": "Cancelled, but its session was cut off while it had it, and may have shown it.",
    "stopped": "Cancelled. The seat had begun the task, and stops it.",
}


class _Ending(NamedTuple):
    """How the wait for one recipient ended."""

    status: int
    text: str
    fields: dict[str, object]
    """What `--json` adds to the message."""


_message_options = output.options(
    click.option("--urgency", type=_URGENCY, help="low wakes nobody."),
    click.option("--expects-reply", type=_REPLY_WISH),
    click.option("--in-reply-to", metavar="ID", help="The message that this one answers."),
    click.option("--key", "idempotency_key", type=click.UUID, help="Makes a repeat harmless."),
    click.option("--wait", is_flag=True, help="Wait until the message has reached the model."),
    waiting.timeout_option,
    output.json_option,
)


@click.command(options_metavar="[OPTIONS] TO")
@click.argument("to", required=False, metavar="", shell_complete=completion.session_names)
@click.argument("text", nargs=-1)
@click.option("--all", "everyone", is_flag=True, help="To all running in this project; give no TO.")
@click.option("--reply", is_flag=True, help="Wait for the answer, and print only that.")
@_message_options
def send(to: str | None, text: tuple[str, ...], everyone: bool, reply: bool, **given: Any) -> None:
    """Send TEXT to TO: a name, name@project, role:NAME or an id, or several with commas.

    With no TEXT the message is read from stdin, and a last - adds stdin below TEXT. With
    --in-reply-to, TO may be left out. A wait that runs out exits with 3, and the message stays
    pending.
    """
    as_json = given.pop("as_json")
    patience = _patience(given.pop("wait") or reply, given.pop("timeout"))
    if reply:
        given["expects_reply"] = given["expects_reply"] or "required"
    words = () if to is None else (to, *text)
    addresses, body = _split(words, everyone=everyone, is_reply=bool(given["in_reply_to"]))
    speaker = connect.speaker()
    if patience is not None:
        speaker.require_names("wait for a message")
    copies = _send(speaker, addresses, _request(speaker, body, given))
    several = everyone or len(addresses) > 1
    if not as_json:
        for copy in copies:
            (output.note if reply else output.say)(_describe_sent(speaker, copy))
    if patience is not None:
        waiter = waiting.Waiter(speaker.hub, patience)
        _follow(waiter, copies, several=several, reply=reply, as_json=as_json)
    elif as_json:
        output.show_json(copies if several else copies[0])


@click.command()
@click.argument("topic")
@click.argument("text", nargs=-1)
@_message_options
def publish(topic: str, text: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Publish TEXT on TOPIC, such as team.builds or role.reviewer.

    The leading `notifications.` may be left out. With no TEXT the message is read from stdin,
    and a last - adds stdin below TEXT. Only mail to a role can be waited for.
    """
    patience = _patience(given.pop("wait"), given.pop("timeout"))
    topic = subjects.rooted(topic)
    subjects.check_subject(topic)
    if patience is not None and not topic.startswith(subjects.ROLES):
        raise click.UsageError("A topic has no one recipient to wait for; only a role has.")
    body = _text(text)
    speaker = connect.speaker()
    if patience is not None:
        speaker.require_names("wait for a message")
    request = _request(speaker, body, given)
    published = _post(
        speaker.hub.publish(cast("PublishRequest", {**request, "topic": topic})), request
    )
    if not as_json:
        output.say(f"Published {published['event_id']} on {topic}{_audience(published)}.")
    if patience is not None:
        waiter = waiting.Waiter(speaker.hub, patience)
        _follow(waiter, [cast("Sent", published)], several=False, reply=False, as_json=as_json)
    elif as_json:
        output.show_json(published)


@click.command()
@click.argument("event_id", metavar="ID")
@output.json_option
def cancel(event_id: str, as_json: bool) -> None:
    """Withdraw a message that no model has been given, or stop a seat's task.

    ID is the message's id, or its first 8 characters. It exits with 1 if it is too late.
    """
    speaker = connect.speaker()
    speaker.require_names("cancel a message")
    answer = run(speaker.hub.cancel(event_id.strip(), speaker.origin))
    if as_json:
        output.show_json(answer)
    if answer["result"] == "too_late":
        why = waiting.failure(answer["receipt"]) or "the model has been given it"
        raise EnvoyError(f"too late to cancel: {why}")
    if not as_json:
        output.say(_CANCELLED[answer["result"]])


def read_stdin() -> str:
    data = sys.stdin.buffer.read(MOST_READ + 1)
    if len(data) > MOST_READ:
        raise EnvoyError(f"stdin holds more than {MOST_READ >> 20} MiB; nothing was done")
    text = _decoded(data)
    if re.search(r"^(@@ -\d|diff --git )", text, re.MULTILINE):
        return text  # In a patch every line ending counts, the last one too.
    return text.replace("\r\n", "\n").rstrip("\n")


def _decoded(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def _patience(wait: bool, timeout: float | None) -> float | None:
    """For how many seconds to wait, if at all."""
    return math.inf if wait and timeout is None else timeout


def _split(words: tuple[str, ...], *, everyone: bool, is_reply: bool) -> tuple[list[str], str]:
    """The addresses and the message. With no address, it goes to whom it answers."""
    if everyone:
        return ["all"], _text(words)
    if is_reply and words in ((), ("-",)):
        return [], _text(words)
    if not words:
        raise click.UsageError("Say whom it is for, or give --all.")
    addresses = [address.strip() for address in words[0].split(",")]
    if is_reply and len(words) == 1:  # That word is the message, unless one is piped in.
        piped = "" if sys.stdin.isatty() else read_stdin()
        return (addresses, piped) if piped.strip() else ([], _text(words))
    if not all(addresses):
        raise click.UsageError(f"{words[0]!r} has an empty address; write several as a,b.")
    return addresses, _text(words[1:])


def _text(words: tuple[str, ...]) -> str:
    if not words and sys.stdin.isatty():
        raise click.UsageError("Give the message as TEXT, or as - to type it on stdin.")
    *typed, last = words or ("-",)
    if last == "-":
        text = "\n\n".join(filter(None, (_joined(typed), read_stdin())))
    else:
        text = _joined(words)
        if _is_piped_in():
            output.note("What was piped in is not sent. To send it below the text, end with -")
    if not text.strip():
        raise click.UsageError("The message is empty.")
    return text


def _joined(words: Sequence[str]) -> str:
    return _decoded(os.fsencode(" ".join(words)))


def _is_piped_in() -> bool:
    """Whether input waits on stdin. None is read, as it may be for the loop around this command."""
    mode = os.fstat(sys.stdin.fileno()).st_mode
    can_count = stat.S_ISFIFO(mode) or stat.S_ISREG(mode)
    return can_count and any(fcntl.ioctl(sys.stdin, termios.FIONREAD, bytes(4)))


def _request(speaker: Speaker, text: str, given: dict[str, Any]) -> MessageRequest:
    chosen = {name: str(value) for name, value in given.items() if value}
    return message_body(speaker.origin, text, **chosen)


def _send(speaker: Speaker, addresses: list[str], request: MessageRequest) -> list[Sent]:
    hub = speaker.hub
    body = cast("SendRequest", dict(request))
    if len(addresses) > 1 or addresses == ["all"]:
        speaker.require_names("send to several sessions at once")
        body["to"] = addresses
        return _post(hub.send_to_several(body), request)
    if not addresses:
        speaker.require_names("find whom a message was from")
    elif targets.is_uuid(addresses[0]) or speaker.has_names:
        body["target_session"] = addresses[0]
    else:
        body["target_session"] = targets.choose(addresses[0], targets.fetch(hub))["session_id"]
    sent = _post(hub.send(body), request)
    sent.setdefault("recipient", body.get("target_session", ""))
    return [sent]


def _post(exchange: Exchange[T], request: MessageRequest) -> T:
    try:
        answer = run(exchange)
        if isinstance(answer, dict) and "event_id" not in answer:
            raise HubError("the listener's answer names no message", uncertain=True)
    except HubError as error:
        if not error.uncertain:
            raise
        again = f"to repeat it without a second copy, add --key {request['idempotency_key']}"
        raise EnvoyError(f"{error}. The message may have been stored; {again}") from error
    return answer


def _follow(
    waiter: waiting.Waiter, copies: Sequence[Sent], *, several: bool, reply: bool, as_json: bool
) -> None:
    """Wait for each copy's receipt or reply. A failure outranks a timeout in the exit status."""
    results = []
    statuses = set()
    for copy in copies:
        label = f"{_recipient(copy)}: " if several else ""
        ending = _wait_for_reply(waiter, copy) if reply else _wait_for_receipt(waiter, copy)
        results.append({**copy, **ending.fields})
        if ending.status:
            statuses.add(ending.status)
            output.note(label + ending.text)
        elif not as_json:
            output.say(label + ending.text)
    if as_json:
        output.show_json(results if several else results[0])
    click.get_current_context().exit(min(statuses, default=0))


def _wait_for_reply(waiter: waiting.Waiter, copy: Sent) -> _Ending:
    try:
        answer = waiter.for_reply(copy)
    except EnvoyError as error:
        return _Ending(FAILED, f"claude-envoy: {error}", {})
    if answer is None:
        return _Ending(waiting.TIMED_OUT, "No reply yet.", {})
    return _Ending(0, envelope.whole_text(answer), {"reply": answer})


def _wait_for_receipt(waiter: waiting.Waiter, copy: Sent) -> _Ending:
    receipt = waiter.for_receipt(copy)
    if receipt is None:
        pending = {"event_id": copy["event_id"], "state": "stored"}
        text = "Not delivered yet. The message stays pending."
        return _Ending(waiting.TIMED_OUT, text, {"receipt": pending})
    why = waiting.failure(receipt)
    if why:
        return _Ending(FAILED, f"claude-envoy: {why}", {"receipt": receipt})
    return _Ending(0, _describe_delivery(receipt), {"receipt": receipt})


def _describe_delivery(receipt: Receipt) -> str:
    if receipt["state"] == "cut":
        return "Shown only in part. The model has been told how to read the rest."
    return "Delivered."


def _recipient(sent: Sent) -> str:
    return sent.get("to") or sent.get("recipient", "")


def _describe_sent(speaker: Speaker, sent: Sent) -> str:
    if sent.get("duplicate"):
        return f"Already sent to {_recipient(sent)} under that key."
    line = f"Sent {sent['event_id']} to {_recipient(sent)}"
    if sent.get("state") == "stopped" or sent.get("recipient_state") == "unresponsive":
        kept = f"{sent['kept_days']} days" if "kept_days" in sent else "72 hours"
        if sent.get("recipient", "").startswith("role:"):
            return f"{line}: nobody holds it; the message waits up to {kept} for its next holder."
        line += f": closed; the message waits for up to {kept}"
        if sent.get("by_name"):
            return f"{line}, for the next session of that name."
        return f"{line}.{_how_to_resume(speaker, sent)}"
    outcome = _OUTCOMES.get(sent.get("outcome", ""))
    return ": ".join(filter(None, (line, outcome, sent.get("note")))).rstrip(".") + "."


def _how_to_resume(speaker: Speaker, sent: Sent) -> str:
    try:
        session = targets.find(speaker.hub, sent.get("recipient", ""))
    except HubError:  # The message is stored all the same.
        return ""
    return targets.how_to_resume(session) if session else ""


def _audience(published: Published) -> str:
    if published.get("kept"):
        return "; nobody holds the role, so it is kept for the next holder"
    if "holder" in published:
        return f", held by {published['holder']}"
    if "recipients" in published:
        return f"; followers: {published['recipients']}"
    return ""
