"""Session rows as the commands read them, and which one a person means on Legion's listener.

Our hub resolves an address itself. The listener takes only an id, so `choose` looks titles up.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from envoy_channel.net.blocking import run
from envoy_channel.protocol.envelope import UUID_PATTERN
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import head, one_line

if TYPE_CHECKING:  # Building the records would slow every command's start.
    from envoy_channel.protocol.records import SessionRow

MOST_LISTED = 10

_RESUME_COMMANDS = {
    "claude-code": "claude --resume",
    "codex": "codex resume",
    "opencode": "opencode --session",
    "gemini": "gemini --resume",
}


def fetch(hub: HubApi) -> list[SessionRow]:
    """Stopped sessions too, where the server keeps them."""
    try:
        rows = run(hub.sessions(include="stopped"))
    except HubError as error:
        if error.status != 400:  # Legion's listener has no such filter, and may say so.
            raise
        rows = run(hub.sessions())
    return [row for row in rows if isinstance(row, dict) and isinstance(row.get("session_id"), str)]


def find(hub: HubApi, session_id: str) -> SessionRow | None:
    return next((row for row in fetch(hub) if row["session_id"] == session_id), None)


def choose(target: str, sessions: Sequence[SessionRow]) -> SessionRow:
    """A whole id wins. Otherwise a live session beats a stopped one, and a tie is an error."""
    for session in sessions:
        if session["session_id"] == target:
            return session
    wanted = _fold(target)
    matches = [
        session
        for session in sessions
        if wanted and (session["session_id"].startswith(target) or _title(session) == wanted)
    ]
    best = [session for session in matches if not stopped(session)] or matches
    if len(best) == 1:
        return best[0]
    if best:
        raise EnvoyError(f"{target!r} could be any of these; use an id:{_listing(best)}")
    role = target.removeprefix("role.")
    if role != target or any(role in (session.get("roles") or ()) for session in sessions):
        raise EnvoyError(
            f"no session is called {target!r}; for the role, use `claude-envoy publish role.{role}`"
        )
    if near := [session for session in sessions if wanted in _title(session)]:
        raise EnvoyError(f"no session is called {target!r}; the nearest are:{_listing(near)}")
    raise EnvoyError(f"no session is called {target!r}; `claude-envoy sessions` lists them")


def short_ids(sessions: Sequence[SessionRow]) -> dict[str, str]:
    """For each UUID, its first part, where no other session's id or title has that too."""
    taken = Counter(session["session_id"][:8] for session in sessions)
    taken.update(map(_title, sessions))
    ids = (session["session_id"] for session in sessions)
    return {full: full[:8] for full in ids if is_uuid(full) and taken[full[:8]] == 1}


def is_uuid(text: str) -> bool:
    return re.fullmatch(UUID_PATTERN, text) is not None


def stopped(session: SessionRow) -> bool:
    return session.get("activity") == "stopped" or session.get("state") in ("unresponsive", "gone")


def order(session: SessionRow) -> tuple[bool, str, str]:
    """Running sessions first, and then one that holds from call to call."""
    return (
        stopped(session),
        _fold(session.get("name", "")) or _title(session),
        session["session_id"],
    )


def name(session: SessionRow) -> str:
    title = head(one_line(session.get("title") or ""), 80)
    return f"{session['session_id']} ({title})" if title else str(session["session_id"])


def how_to_resume(session: SessionRow) -> str:
    program = session.get("program") or "claude-code"
    session_id = session["session_id"]
    from_its_host = is_uuid(session_id) or re.fullmatch(r"ses_\w+", session_id)
    if program not in _RESUME_COMMANDS or not from_its_host:
        return ""
    folder = one_line(session.get("dir") or "its folder")
    advice = f"To resume it, run `{_RESUME_COMMANDS[program]} {session_id}` in {folder}"
    if program != "claude-code":
        return f"\n{advice}"
    if session.get("resumable") is False:
        advice = "Claude Code has stored no conversation for it, so it cannot be resumed."
    if session.get("signed_off") is False:
        reconnect = "If Claude Code is still open there, reconnect envoy in its /mcp."
        return f"\nIts Envoy server ended without signing off. {reconnect}\n{advice}"
    return f"\n{advice}"


def _title(session: SessionRow) -> str:
    return _fold(session.get("title") or "")


def _fold(text: str) -> str:
    return one_line(text).casefold()


def _listing(sessions: Sequence[SessionRow]) -> str:
    lines = [
        f"{name(session)} in {one_line(session.get('dir') or '?')}"
        + (", stopped" if stopped(session) else "")
        for session in sessions[:MOST_LISTED]
    ]
    if len(sessions) > MOST_LISTED:
        lines.append(f"and {len(sessions) - MOST_LISTED} more")
    return "".join(f"\n  {line}" for line in lines)
