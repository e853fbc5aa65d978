"""`claude-envoy sessions`."""

import sys
import time

import click

from envoy_channel.cli import connect, output, targets
from envoy_channel.net.blocking import run
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.util.text import age, counted

HEADINGS = ("SESSION", "TITLE", "STATE", "WAKEABLE", "PENDING", "ROLES", "FOLDER")


@click.command()
@click.option("--all", "-a", "everything", is_flag=True, help="Include every stopped session.")
@output.json_option
def sessions(everything: bool, as_json: bool) -> None:
    """List running sessions, and the stopped ones that have mail waiting."""
    known = fetch(connect.listener())
    listed = [row for row in known if everything or row.get("pending") or not targets.stopped(row)]
    listed.sort(key=targets.order)
    if as_json:
        output.show_json(listed)
        return
    if listed:
        short = targets.short_ids(known) if sys.stdout.isatty() else {}
        rows = [(short.get(row["session_id"], row["session_id"]), *_cells(row)) for row in listed]
        output.table(HEADINGS, rows, cut=("TITLE", "ROLES"))
    else:
        output.note("No session is running.")
    if any(row.get("pending") and targets.stopped(row) for row in listed):
        output.note("A stopped session gets its mail once resumed, as by `claude --resume`.")
    if hidden := len(known) - len(listed):
        output.note(f"--all adds {counted(hidden, 'stopped session')}.")


def fetch(listener: HubApi) -> list[Json]:
    """Stopped sessions too, where the listener keeps them."""
    try:
        rows = run(listener.sessions(include="stopped"))
    except HubError as error:
        if error.status != 400:  # Legion's listener has no such filter, and may say so.
            raise
        rows = run(listener.sessions())
    return [row for row in rows if isinstance(row, dict) and isinstance(row.get("session_id"), str)]


def state(row: Json) -> str:
    word = str(row.get("activity") or row.get("state") or "live")
    if targets.stopped(row) and isinstance(seen := row.get("last_seen"), int):
        return f"{word} {age(time.time() - seen / 1000)}"
    return "waiting on a dialog" if word == "dialog" else word


def _cells(row: Json) -> tuple[object, ...]:
    return (
        row.get("title") or "-",
        state(row),
        "-" if "wakeable" not in row else "yes" if row["wakeable"] else "no",
        row.get("pending", "-"),
        ",".join(map(str, row.get("roles") or ())) or "-",
        row.get("dir") or "-",
    )
