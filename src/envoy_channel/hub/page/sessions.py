"""Which sessions the page lists, and what it shows of each. No I/O."""

from collections.abc import Callable, Collection, Sequence

from envoy_channel.hub.directory.names import NAME
from envoy_channel.hub.page.records import SessionPage, ShownSession
from envoy_channel.protocol.records import SessionRow
from envoy_channel.util.text import printable


def lasting_inbox(inboxes: Sequence[str]) -> str:
    """Of a session's inboxes, that of its name, which outlives it; or else its id."""
    return next((inbox for inbox in inboxes if inbox.startswith(NAME)), inboxes[0])


def listing(
    rows: Sequence[SessionRow],
    inboxes_of: Callable[[str], list[str]],
    *,
    words: str,
    stopped: int,
    including: Collection[str],
) -> SessionPage:
    """All that run or have mail, those in `including`, and the latest `stopped` that fit `words`.

    They are in the order of project and name, so that a heartbeat moves none.
    """
    listed = []
    others = []
    for row in rows:
        matters = row.get("activity") != "stopped" or row.get("pending")
        if matters or row["session_id"] in including:
            listed.append(row)
        elif _fits(row, words):
            others.append(row)
    shown = [_shown(row, inboxes_of(row["session_id"])) for row in listed + others[:stopped]]
    shown.sort(key=_place)
    return {"sessions": shown, "hidden": max(len(others) - stopped, 0)}


def _fits(row: SessionRow, words: str) -> bool:
    facts = ("name", "project", "branch", "host", "session_id")
    about = " ".join(str(row.get(fact, "")) for fact in facts).lower() if words else ""
    return all(word in about for word in words.lower().split())


def _place(session: ShownSession) -> tuple[object, ...]:
    project = (not session["project"], session["project"].casefold())
    return (*project, session["activity"] == "stopped", session["name"].casefold(), session["id"])


def _shown(row: SessionRow, inboxes: list[str]) -> ShownSession:
    return {
        "id": row["session_id"],
        "address": lasting_inbox(inboxes),
        "inboxes": inboxes,
        "name": printable(row.get("name", "")),
        "project": printable(row.get("project", "")),
        "branch": printable(row.get("branch", "")),
        "host": printable(row.get("host", "")),
        "dir": printable(row.get("dir", "")),
        "note": printable(row.get("note", "")),
        "activity": row.get("activity", "running"),
        "wakeable": row.get("wakeable", True),
        "pending": row.get("pending", 0),
        "roles": row.get("roles", []),
        "tasks": [printable(task) for task in row.get("tasks", [])],
    }
