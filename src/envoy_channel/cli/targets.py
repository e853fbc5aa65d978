"""Which session a person means by an id, the start of one, or a title."""

from collections.abc import Sequence

from envoy_channel.errors import EnvoyError
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.text import head, one_line

MOST_LISTED = 10


class NoSuchSession(EnvoyError):
    """Nothing matches."""


def choose(target: str, sessions: Sequence[Json]) -> Json:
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
    if near := [session for session in sessions if wanted in _title(session)]:
        raise NoSuchSession(f"no session is called {target!r}; the nearest are:{_listing(near)}")
    raise NoSuchSession(f"no session is called {target!r}; `claude-envoy sessions` lists them")


def stopped(session: Json) -> bool:
    return session.get("activity") == "stopped" or session.get("state") in ("unresponsive", "gone")


def name(session: Json) -> str:
    title = head(one_line(session.get("title") or ""), 80)
    return f"{session['session_id']} ({title})" if title else str(session["session_id"])


def _title(session: Json) -> str:
    return _fold(session.get("title") or "")


def _fold(text: str) -> str:
    return one_line(text).casefold()


def _listing(sessions: Sequence[Json]) -> str:
    lines = [
        f"{name(session)} in {one_line(session.get('dir') or '?')}"
        + (", stopped" if stopped(session) else "")
        for session in sessions[:MOST_LISTED]
    ]
    if len(sessions) > MOST_LISTED:
        lines.append(f"and {len(sessions) - MOST_LISTED} more")
    return "".join(f"\n  {line}" for line in lines)
