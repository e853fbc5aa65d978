"""`claude-envoy log` and `show`: past mail, asks and answers."""

import os
import re
import sys
import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta

import click

from envoy_channel.cli import completion, connect, output
from envoy_channel.net import blocking
from envoy_channel.protocol import history
from envoy_channel.protocol.history import Entry, HistoryRequest, short_id
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.protocol.projects import checkout_of
from envoy_channel.util import clock
from envoy_channel.util.text import head, one_line, printable

USUAL_LIMIT = 100
PAGE = 1000
PREVIEW = 160
"""Characters of a message in its line."""
WAIT_SECONDS = 25

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AGO = r"(\d{1,5}) ?(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?(?: ago)?"
_STATES = {"stored": "pending"}


def moment(text: str, now: datetime) -> datetime:
    """What `--since` means. Raises ValueError."""
    words = one_line(text).lower()
    midnight = datetime.combine(now.date(), datetime.min.time())
    if words in ("today", "yesterday"):
        return midnight - timedelta(days=words == "yesterday")
    if found := re.fullmatch(_AGO, words):
        return now - timedelta(**{_UNITS[found[2][0]]: int(found[1])})
    if found := re.fullmatch(r"(\d\d?):(\d\d)", words):
        return midnight.replace(hour=int(found[1]), minute=int(found[2]))
    return datetime.fromisoformat(words.upper())


def _read_since(_: click.Context, __: click.Parameter, text: str | None) -> int:
    try:
        return max(int(moment(text, datetime.now()).timestamp() * 1000), 0) if text else 0
    except (ValueError, OverflowError):
        examples = f"today, yesterday, 90m, 2h, 3d, 14:30 or {date.today()}"
        raise click.BadParameter(f"{text!r} is not a time; write {examples}") from None


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME [NAME]]", shell_complete=completion.session_names)
@click.option("--since", metavar="WHEN", callback=_read_since, help="As yesterday, 2h or a date.")
@click.option("--grep", metavar="WORDS", default="", help="Only what has all of these words.")
@click.option("--pending", is_flag=True, help="Only unread mail and open asks.")
@click.option("--follow", "-f", is_flag=True, help="Go on to print what comes next.")
@click.option("--limit", "-n", type=click.IntRange(0), help="Only the latest so many; 0 for all.")
@output.json_option
def log(
    names: tuple[str, ...],
    since: int,
    grep: str,
    pending: bool,
    follow: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """List direct mail, asks and answers, oldest first.

    With a NAME, what it sent and was sent. With two, what they sent each other.
    """
    if len(names) > 2:
        raise click.UsageError("Give at most two names.")
    hub = connect.listener()
    request: HistoryRequest = {"since": since, "words": grep, "pending": pending}
    if names:
        request["between"] = list(names)
        request["project"] = checkout_of(os.getcwd()).project
    if not as_json:
        request["text_limit"] = 4 * PREVIEW
    if limit is None:
        limit = 0 if as_json or since else USUAL_LIMIT
    entries, more = _latest(hub, request, limit)
    if more:
        output.note(f"The latest {limit}. --limit 0 lists them all.")
    if as_json and not follow:
        output.show_json(entries)
        return
    for entry in entries:
        _print(entry, as_json)
    if follow:
        for entry in _following(hub, request, entries[-1]["position"] if entries else 0):
            _print(entry, as_json)
    elif not entries:
        output.note("Nothing in the history fits.")


@click.command()
@click.argument("event_id", metavar="ID")
@click.option("--thread", is_flag=True, help="Print the whole conversation that it is part of.")
@output.json_option
def show(event_id: str, thread: bool, as_json: bool) -> None:
    """Print one message exactly as it was sent. The start of its ID is enough.

    At a terminal, control characters are spelled out.
    """
    hub = connect.listener()
    if thread:
        entries, _ = _latest(hub, {"thread": event_id}, 0)
        if as_json:
            output.show_json(entries)
            return
        for entry in entries:
            output.say(_heading(entry), bold=True)
            # Indented, so that no line of a message can pass for a heading.
            lines = printable(entry["text"]).rstrip("\n").split("\n")
            output.say("".join(f"    {line}\n" for line in lines))
        return
    entry = blocking.run(history.entry(hub, event_id))
    if as_json:
        output.show_json(entry)
    elif sys.stdout.isatty():
        output.say(entry["text"].removesuffix("\n"))
    else:
        sys.stdout.buffer.write(entry["text"].encode())


def _latest(hub: HubApi, request: HistoryRequest, limit: int) -> tuple[list[Entry], bool]:
    """The entries, oldest first, and whether `limit` left some out."""
    entries: list[Entry] = []
    asked = request.copy()
    while True:
        asked["limit"] = min(limit - len(entries), PAGE) if limit else PAGE
        page = blocking.run(history.page(hub, asked))
        if not (page["complete"] or entries):
            output.note("The hub is behind in writing its history, so some mail may be missing.")
        entries[:0] = page["entries"]
        if not page["more"] or len(entries) == limit:
            return entries, page["more"]
        asked["before"] = entries[0]["position"]


def _following(hub: HubApi, request: HistoryRequest, position: int) -> Iterator[Entry]:
    """Each later entry. It outlasts a restart of the hub, and misses nothing."""
    while True:
        try:
            page = blocking.run(
                history.page(hub, {**request, "after": position, "wait": WAIT_SECONDS})
            )
        except HubError as error:
            if 0 < error.status < 500:
                raise
            time.sleep(1)
            hub = connect.listener()  # After a restart it may have another port.
            continue
        for entry in page["entries"]:
            position = entry["position"]
            yield entry


def _print(entry: Entry, as_json: bool) -> None:
    if as_json:
        output.show_json(entry, indent=False)
    else:
        output.say(f"{_heading(entry)}  {head(one_line(entry['text']), PREVIEW)}")


def _heading(entry: Entry) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry["at"] / clock.SECOND_MS))
    sender, recipient = (one_line(p["name"]) for p in (entry["sender"], entry["recipient"]))
    state = _STATES.get(entry.get("state", ""), entry.get("state", ""))
    kind = "" if entry["kind"] == "mail" else entry["kind"]
    about = ", ".join(filter(None, [kind, state]))
    return f"{when}  {short_id(entry)}  {sender} -> {recipient}  [{about}]"
