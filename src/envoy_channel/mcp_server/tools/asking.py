"""The tool for asking a person."""

from typing import Literal

import anyio
from pydantic import Field

from envoy_channel.dispatch.client import Dispatch, actor
from envoy_channel.dispatch.fields import read_option
from envoy_channel.mcp_server.tools.tool import Arguments, tool
from envoy_channel.net import servers
from envoy_channel.protocol.asks import DEFAULT_ISSUE
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session
from envoy_channel.util.errors import EnvoyError


class AskArguments(Arguments):
    question: str = Field(description="The facts, the choice and your recommendation.")
    options: list[str] | None = Field(None, description="Each as `Label: what follows from it`.")
    multiple: bool = Field(False, description="Whether several options may be picked.")
    urgency: Literal["low", "med", "high", "blocking"] | None = None
    issue: str | None = Field(None, description="Its issue's key. A Dispatch server needs one.")
    ask_id: str | None = Field(None, description="Reply under this open ask, if asked back.")


@tool(AskArguments)
async def envoy_ask(session: Session, arguments: AskArguments) -> Json:
    """Ask your person a question that can wait. Write it for someone who has not seen your work.

    The answer arrives as a message, so go on with other work or end your turn.
    """
    profile = session.profile
    server = await anyio.to_thread.run_sync(
        servers.for_asks, profile.env, profile.directory, abandon_on_cancel=True
    )
    asker = actor(session.id, session_title=profile.title, cwd=profile.directory)
    issue = arguments.issue or profile.env.get("LEGION_ISSUE") or DEFAULT_ISSUE
    client = Dispatch(server.url, server.token, patient=not server.local)
    if arguments.ask_id:
        if arguments.options:
            raise EnvoyError("a reply under an ask has no options; ask a new question instead")
        reply = {"ask_id": arguments.ask_id, "body": arguments.question, "actor": asker}
        await session.link.http.run(client.write("POST", ("issues", issue, "comments"), reply))
        return {"message": "replied; the answer will arrive as a message"}
    body: Json = {
        "question": arguments.question,
        "options": [read_option(text) for text in arguments.options or ()],
        "multiple": arguments.multiple,
        "urgency": arguments.urgency or "med",
        "actor": asker,
    }
    ask = await session.link.http.run(client.write("POST", ("issues", issue, "asks"), body))
    return {"message": "asked; the answer will arrive as a message", "ask_id": ask["id"]}
