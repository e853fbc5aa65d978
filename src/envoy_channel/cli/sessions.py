"""`claude-envoy sessions` and `claude-envoy wait`."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING

import click

from envoy_channel.cli import completion, connect, output, prompts, targets, waiting
from envoy_channel.util.clock import seconds_since
from envoy_channel.util.text import age, counted

if TYPE_CHECKING:  # Building the records would slow the command's start.
    from envoy_channel.protocol.records import SessionRow

HEADINGS = (
    *("SESSION", "NAME", "STATE", "WAKEABLE", "PENDING", "ROLES"),
    *("HOST", "PROJECT", "BRANCH", "FOLDER", "WORKING ON"),
)


@click.command()
@click.option("--all", "-a", "everything", is_flag=True, help="Include every stopped session.")
@output.json_option
def sessions(everything: bool, as_json: bool) -> None:
    """List running sessions, and the stopped ones that have mail waiting."""
    known = targets.fetch(connect.listener())
    listed = [row for row in known if everything or row.get("pending") or not targets.stopped(row)]
    listed.sort(key=targets.order)
    if as_json:
        output.show_json(listed)
        return
    if listed:
        short = targets.short_ids(known) if sys.stdout.isatty() else {}
        rows = [(short.get(row["session_id"], row["session_id"]), *_cells(row)) for row in listed]
        output.table(HEADINGS, rows, cut=("NAME", "ROLES", "PROJECT", "BRANCH"))
    else:
        output.note("No session is running.")
    if any(row.get("activity") in ("dialog", "busy") for row in listed):
        for prompt in prompts.waiting():
            output.note(f"{prompts.summary(prompt)} ({prompt['id']}; see `claude-envoy asks`)")
    if any(row.get("pending") and targets.stopped(row) for row in listed):
        output.note("Mail to a name goes to its next session; mail to an id waits for --resume.")
    hidden = len(known) - len(listed)
    if hidden:
        output.note(f"--all adds {counted(hidden, 'stopped session')}.")


@click.command()
@click.argument("session", shell_complete=completion.session_names)
@waiting.timeout_option
def wait(session: str, timeout: float | None) -> None:
    """Wait until SESSION is idle with nothing pending.

    It exits with 3 if the time runs out, and with 1 if the session has closed.
    """
    speaker = connect.speaker()
    speaker.require_names("wait for a session")
    waiter = waiting.Waiter(speaker.hub, math.inf if timeout is None else timeout)
    if waiter.for_idle(session, speaker.origin) is None:
        output.note(f"{session} still has work after {timeout:g} s.")
        click.get_current_context().exit(waiting.TIMED_OUT)


def state(row: SessionRow) -> str:
    word = str(row.get("activity") or row.get("state") or "live")
    if targets.stopped(row) and "last_seen" in row:
        return f"{word} {age(seconds_since(row['last_seen']))}"
    return "waiting on a dialog" if word == "dialog" else word


def _cells(row: SessionRow) -> tuple[object, ...]:
    title = row.get("title", "")
    name = row.get("name") or title
    cells = (
        f"{row['member']}:{name}" if row.get("member") else name,
        state(row),
        {True: "yes", False: "no", None: ""}[row.get("wakeable")],
        str(row.get("pending", "")),
        ",".join(map(str, row.get("roles") or ())),
        row.get("program"),
        row.get("project"),
        row.get("branch"),
        row.get("dir"),
        "; ".join(row.get("tasks", ())) or (title != name and title),
    )
    return tuple(cell or "-" for cell in cells)
