"""Mail to `person`, as `asks` shows it."""

import contextlib

from envoy_channel.cli import connect, output
from envoy_channel.net.blocking import run
from envoy_channel.protocol import history
from envoy_channel.protocol.history import Entry, HistoryRequest
from envoy_channel.util.clock import seconds_since
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import age, one_line

_PENDING: HistoryRequest = {
    "between": ["person"],
    "kinds": ["mail"],
    "pending": True,
    "limit": 1000,
    "text_limit": 2000,
}


def waiting() -> list[Entry]:
    """Oldest first. None on a server that keeps no history."""
    try:
        entries = run(history.page(connect.listener(), _PENDING))["entries"]
    except EnvoyError:
        return []
    return [entry for entry in entries if entry["recipient"]["kind"] in ("person", "script")]


def show(entries: list[Entry]) -> None:
    """Print them. They count as read only if it is the person who runs this."""
    for entry in entries:
        output.say(_describe(entry) + "\n")
    if entries:
        read = {"event_ids": [entry["event_id"] for entry in entries]}
        with contextlib.suppress(EnvoyError):
            run(connect.as_person().call("POST", "/v1/person/read", read))


def _describe(entry: Entry) -> str:
    """Only its first line starts at the margin, so no message can pose as an ask."""
    short_id = history.short_id(entry)
    waited = age(seconds_since(entry["at"]))
    first = f"{short_id}  {one_line(entry['sender']['name'])} · {waited} ago · a message for you"
    lines = [f"| {line}" for line in entry["text"].splitlines()]
    if entry["length"] > len(entry["text"]):
        lines.append(f"All of it: claude-envoy show {short_id}")
    if entry["sender"]["kind"] in ("session", "person"):
        lines.append(f"To reply: claude-envoy send --in-reply-to {short_id} 'TEXT'")
    return "\n    ".join([first, *lines])
