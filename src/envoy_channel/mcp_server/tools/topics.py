"""Tools for following topics."""

from pydantic import ConfigDict, Field

from envoy_channel.mcp_server.tools import following
from envoy_channel.mcp_server.tools.results import interests
from envoy_channel.mcp_server.tools.tool import Arguments, tool
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.session.connection import Connection
from envoy_channel.session.session import Session


class SubscribeArguments(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    topics: list[str] = Field(description="`*` stands for one word; `>` at the end, for the rest.")


class UnsubscribeArguments(Arguments):
    topics: list[str] | None = Field(None, description="Leave out to stop following every topic.")


@tool(SubscribeArguments)
async def envoy_subscribe(session: Session, arguments: SubscribeArguments) -> Json:
    """Follow topics, so that their events wake this session: subscribe and end your turn instead
    of polling. The result says how a pull request stands now; later events arrive.

    GitHub: a pull request's or issue's URL or number, or "this branch". As a topic:
    github.<owner>.<repo>. then pr.<n>.>, issue.<n>.>, branch.<name>.>, workflow.<file>.>,
    push.branch.<name> or mention, with _ for a dot in a name.

    Slack: slack.<team id>.<channel id>.> Dispatch: dispatch.issue.<KEY>.> Between agents:
    team.<name>

    A role is not followed: claim it with envoy_role_set.
    """
    connection = await session.receiving()
    named = await following.topics_to_follow(session, arguments.topics)
    topics = subjects.expand(named)
    result = await interests(session, await connection.topics.follow(topics))
    ours = [warning for topic in topics if (warning := _warning(topic, connection))]
    if ours:
        result["warnings"] = [*result.get("warnings", ()), *ours]
    await following.add_state(session, named, result)
    return result


@tool(UnsubscribeArguments)
async def envoy_unsubscribe(session: Session, arguments: UnsubscribeArguments) -> Json:
    """Stop following topics. Mail to your own inbox and to your role still arrives."""
    topics = subjects.expand(await following.topics_for(session, arguments.topics or []))
    connection = await session.started()
    if connection is None:
        return {"removed": []}
    return {"removed": await connection.topics.unfollow(topics or list(connection.topics))}


@tool(Arguments, read_only=True)
async def envoy_list(session: Session, _: Arguments) -> Json:
    """List the topics this session follows. `source` is `both` when all is well, `registry` when
    only the listener has the topic (as for a role), and `live` when only this process does.
    """
    connection = await session.started()
    row = await session.link.call(lambda hub: hub.interests(session.id))
    result = await interests(session, row)
    listed = dict.fromkeys(result["topics"])
    live = dict.fromkeys([subjects.inbox(session.id), *connection.topics] if connection else ())
    result["topics"] = list(listed | live)
    result["interests"] = [
        {"topic": t, "source": "live" if t not in listed else "both" if t in live else "registry"}
        for t in result["topics"]
    ]
    return result


def _warning(topic: str, connection: Connection) -> str | None:
    if topic == subjects.inbox(connection.id):
        return None
    if subjects.is_role(topic):
        return f"{topic} is a role, and its mail goes to its holder: claim it with envoy_role_set"
    if connection.topics.is_others_mail(topic):
        return f"{topic} covers other sessions' mail, so nothing will arrive on it"
    if subjects.is_private(topic, connection.id):
        return f"{topic} is private: it is heard only while this session runs, and never kept"
    return None
