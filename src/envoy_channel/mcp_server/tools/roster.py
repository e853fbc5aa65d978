"""Tools about sessions and the roles they hold."""

from collections.abc import Mapping

from pydantic import Field

from envoy_channel.mcp_server.tools.results import interests, only
from envoy_channel.mcp_server.tools.tool import Arguments, tool
from envoy_channel.protocol.http import Json
from envoy_channel.session.profile import PLUGIN
from envoy_channel.session.session import Session

_SHORT_FIELDS = "name member project branch dir activity roles pending tasks session_id"
_ORIGINAL_FIELDS = (
    "session_id machine_id host dir port title topics roles capabilities self_subscribed last_seen "
    "state plugin plugin_version activity wakeable pending note"
)


class RoleArguments(Arguments):
    role: str = Field(min_length=1, description="Lower-case letters, digits, - and _.")


class RoleClaimArguments(RoleArguments):
    release: bool = Field(False, description="Give the role up instead.")


class SessionsArguments(Arguments):
    machine: str | None = Field(None, description="Only those on this host.")
    dir: str | None = Field(None, description="Only those whose folder holds this text.")
    title: str | None = Field(None, description="Only those whose title holds this text.")
    stopped: bool = Field(False, description="Also list closed sessions, whose mail waits.")


@tool(RoleClaimArguments)
async def envoy_role_set(session: Session, arguments: RoleClaimArguments) -> Json:
    """Claim a role, so that messages published to notifications.role.<role> come to this session.
    A role has one holder and the last claim wins, so check envoy_role_get first. The claim lasts
    through /clear and a resume.
    """
    await session.started()
    if arguments.release:
        await session.roles.release(arguments.role)
        return {"released": arguments.role}
    return await interests(session, await session.roles.claim(arguments.role))


@tool(RoleArguments, read_only=True)
async def envoy_role_get(session: Session, arguments: RoleArguments) -> Json:
    """Find which session holds a role. It is an error if none does."""
    answer = await session.link.call(lambda it: it.role(arguments.role))
    state = answer.get("holder_state") or answer.get("state") or "live"
    return only(answer, "role holder host last_seen holder_state") | {"state": state}


@tool(Arguments, read_only=True)
async def envoy_whoami(session: Session, _: Arguments) -> Json:
    """This session's name and id, either of which others send to, with its machine and folder."""
    await session.started()
    profile = session.profile
    return {
        **({"name": session.name} if session.name else {}),
        "session_id": session.id,
        "machine_id": profile.machine,
        "dir": profile.folder or profile.directory,
    }


@tool(SessionsArguments, read_only=True)
async def envoy_sessions(session: Session, arguments: SessionsArguments) -> list[Json]:
    """List running sessions with their names, projects, folders, roles and activity."""
    features = await session.features()
    include = "stopped" if arguments.stopped and features.receipts else None
    rows = await session.link.call(
        lambda hub: hub.sessions(dir=arguments.dir, title=arguments.title, include=include)
    )
    listed = []
    for row in rows:
        if isinstance(row, dict) and _is_on(arguments.machine, row):
            shown = _short_row(row, session) if features.addresses else _original_row(row)
            listed.append(shown | ({"you": True} if row.get("session_id") == session.id else {}))
    return listed


def _is_on(machine: str | None, row: Mapping[str, object]) -> bool:
    return not machine or machine in (row.get("host"), row.get("machine_id"))


def _original_row(row: Mapping[str, object]) -> Json:
    return {"topics": [], "state": "live"} | only(row, _ORIGINAL_FIELDS)


def _short_row(row: Mapping[str, object], reader: Session) -> Json:
    """Only what differs from the usual."""
    short = {name: value for name, value in only(row, _SHORT_FIELDS).items() if value}
    if row.get("title") != row.get("name") and row.get("plugin") != PLUGIN:
        short |= only(row, "title")
    if row.get("host") not in (None, "", reader.profile.machine):
        short |= only(row, "host")
    if row.get("wakeable") is False and row.get("activity") != "stopped":
        short |= only(row, "wakeable note")
    return short
