"""The one tool that only hosts other than Claude Code list. There, `/rename` does its work."""

from pydantic import Field

from envoy_channel.hosts import naming, titles
from envoy_channel.mcp_server.tools.tool import Arguments, tool
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session
from envoy_channel.util.errors import EnvoyError


class NameArguments(Arguments):
    name: str = Field(max_length=64)


@tool(NameArguments)
async def envoy_name(session: Session, arguments: NameArguments) -> Json:
    """Give this session the name by which others write to it, such as `reviewer`. Only when your
    user asks.
    """
    name = titles.clean(arguments.name)
    if not name:
        raise EnvoyError("the name is blank")
    await session.receiving()
    naming.give(session, name)
    return {"name": name}
