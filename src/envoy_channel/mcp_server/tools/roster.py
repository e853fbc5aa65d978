"""Tools about sessions and the roles they hold."""

from pydantic import Field

from envoy_channel.mcp_server.tools.results import interest, only
from envoy_channel.mcp_server.tools.tool import Arguments, tool
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session

_SESSION = (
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
    return interest(await session.roles.claim(arguments.role))


@tool(RoleArguments, read_only=True)
async def envoy_role_get(session: Session, arguments: RoleArguments) -> Json:
    """Find which session holds a role. It is an error if none does."""
    answer = await session.link.call(lambda it: it.role(arguments.role))
    state = answer.get("holder_state") or answer.get("state") or "live"
    return only(answer, "role holder host last_seen holder_state") | {"state": state}


@tool(Arguments, read_only=True)
async def envoy_whoami(session: Session, _: Arguments) -> Json:
    """This session's id, which others send to, with its machine and folder."""
    await session.link.deployment()
    profile = session.profile
    return {"session_id": session.id, "machine_id": profile.machine, "dir": profile.directory}


@tool(SessionsArguments, read_only=True)
async def envoy_sessions(session: Session, arguments: SessionsArguments) -> list[Json]:
    """List running sessions with their ids, titles, folders and roles, to find whom to message."""
    our_hub = (await session.features()).receipts
    include = "stopped" if arguments.stopped and our_hub else None
    rows = await session.link.call(
        lambda it: it.sessions(dir=arguments.dir, title=arguments.title, include=include)
    )
    return [
        {"topics": [], "state": "live"}
        | only(row, _SESSION)
        | ({"you": True} if row.get("session_id") == session.id else {})
        for row in rows
        if isinstance(row, dict)
        and (not arguments.machine or arguments.machine in (row.get("host"), row.get("machine_id")))
    ]
