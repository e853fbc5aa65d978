"""Makes and names the sessions of every host but Claude Code, which names its own."""

import contextlib
import os
from collections.abc import Mapping

from envoy_channel.hosts import titles
from envoy_channel.session.session import Session
from envoy_channel.util import files


def new_session(env: Mapping[str, str], program: str, session_id: str, folder: str) -> Session:
    """With an empty id it receives nothing until `enter`."""
    session = Session(
        env,
        session_id=session_id,
        title="",
        directory=folder,
        data_dir=files.data_dir(env),
        program=program,
    )
    _show(session, titles.clean(env.get("ENVOY_SESSION_TITLE")) or given_name(session))
    return session


async def enter(session: Session, session_id: str, *, cleared: bool = False) -> None:
    """Go on as another conversation. After `cleared`, the name and pending mail come along."""
    carried = given_name(session) if cleared else None
    await session.switch(session_id, cleared=cleared)
    if carried:
        give(session, carried)
    else:
        chosen = titles.clean(session.profile.env.get("ENVOY_SESSION_TITLE"))
        _show(session, chosen or given_name(session))


def given_name(session: Session) -> str | None:
    """What `give` last named this conversation, in this run or an earlier one."""
    return titles.GivenNames(session.profile.data_dir).get(session.id)


def give(session: Session, name: str) -> None:
    """Name the session. The name is its address, and comes back when it is resumed."""
    with contextlib.suppress(OSError):  # It still holds for this run.
        titles.GivenNames(session.profile.data_dir).put(session.id, name)
    _show(session, titles.clean(name))


def _show(session: Session, name: str | None) -> None:
    # These hosts' ids begin with the time, so it is the end that tells two apart.
    place = titles.clean(os.path.basename(session.profile.directory)) or "session"
    session.set_title(name or f"{place} {session.id[-8:]}", given=bool(name))
