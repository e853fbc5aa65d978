"""The tool that replies in Slack."""

from pydantic import Field

from envoy_channel.mcp_server.tools.tool import Arguments, tool
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session


class ReplyArguments(Arguments):
    channel: str = Field(min_length=1, max_length=200, description="The event's `channel_id`.")
    thread_ts: str = Field(
        min_length=1, max_length=200, description="The event's `thread_ts`, or else its `ts`."
    )
    text: str = Field(
        min_length=1, max_length=4000, description="In Slack's mrkdwn, with no &amp; escapes."
    )


@tool(ReplyArguments)
async def slack_post(session: Session, arguments: ReplyArguments) -> Json:
    """Reply in a Slack thread as the team's bot. It refuses text that names an internal address.
    If an error says that the message may have been posted, do not post it again.
    """
    from envoy_channel.mcp_server.slack import reply  # Few sessions ever need it.

    await session.link.deployment()  # Refuses while Envoy is off.
    return await reply.post(session.profile.env, **arguments.model_dump())
