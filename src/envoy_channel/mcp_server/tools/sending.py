"""Tools for sending."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from envoy_channel.mcp_server.tools.tool import Arguments, tool
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.session.session import Session
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import counted

_ReplyWish = Annotated[
    Literal["none", "optional", "required"],
    BeforeValidator(lambda given: "none" if given is False else given),
]


class _Message(Arguments):
    message: str = Field(
        description="Its first line is its summary. The reader lacks your context."
    )
    in_reply_to: str | None = Field(None, description="The id of the message that this answers.")
    supersedes: str | None = Field(None, description="The id of a message that this replaces.")
    urgency: Literal["low", "med", "high", "blocking"] | None = Field(
        None, description="`low` wakes nobody; it is read with the reader's next turn."
    )
    expects_reply: _ReplyWish | None = None
    expires_at: int | None = Field(None, description="When it stops mattering, in epoch ms.")
    idempotency_key: str | None = Field(
        None, description="Only to resend after an `unconfirmed` error: the key that it names."
    )


class SendArguments(_Message):
    session_id: str = Field(description="From envoy_sessions, or the `from` of a message.")


class PublishArguments(_Message):
    topic: str = Field(description="notifications.role.<role>, or notifications.team.<name>.")


@tool(SendArguments)
async def envoy_send(session: Session, arguments: SendArguments) -> Json:
    """Send a message to another session. It wakes that session, or waits until it is resumed.

    Success means stored, not read; envoy_status with the event_id tells whether it was delivered.
    A reply arrives as a message, so end your turn instead of waiting. Do not answer a message
    only to acknowledge it.
    """
    target = arguments.session_id
    fields = arguments.model_dump(exclude={"session_id", "message"})
    try:
        answer = await session.send(target, arguments.message, **fields)
    except HubError as error:
        if error.status != 404 or error.uncertain:
            raise
        advice = "session_id takes an id, not a title or a role: envoy_sessions lists them"
        raise EnvoyError(f"{error}; {advice}") from error
    event_id, recipient = answer.get("event_id"), answer.get("recipient") or target
    if answer.get("duplicate"):
        line = f"sent to {recipient} already: it is stored once, and is delivered once"
    else:
        line = f"sent {event_id} to {recipient}"
    state = answer.get("recipient_state") or answer.get("state")
    if state in ("stopped", "unresponsive"):
        kept = f"{days} days" if (days := answer.get("kept_days")) else "72 h"
        line += f"; that session is {state}, so the message waits for it, for up to {kept}"
    confirmed = bool(answer.get("recipient"))
    if not confirmed:
        line += "; the listener did not confirm the recipient"
    return {"message": line, "event_id": event_id, "recipient": recipient, "confirmed": confirmed}


@tool(PublishArguments)
async def envoy_publish(session: Session, arguments: PublishArguments) -> Json:
    """Publish a message to a topic. notifications.role.<role> reaches the one session that holds
    the role; any other topic reaches those that follow it. For one known session use envoy_send.

    Success means accepted, not read.
    """
    fields = arguments.model_dump(exclude={"topic", "message"})
    topic = subjects.rooted(arguments.topic)
    answer = dict(await session.publish(topic, arguments.message, **fields))
    extras = {name: answer.pop(key) for key, name in _EXTRAS.items() if key in answer}
    line = f"published {answer.get('event_id')}"
    if holder := extras.get("holder"):
        line += f" to {holder}, who holds the role"
    elif extras.get("kept"):
        line += "; nobody holds the role, so it is kept for the next holder"
    elif isinstance(count := extras.get("recipients"), int):
        line += f" to {counted(count, 'session')}" if count else "; no session follows this topic"
    answer.pop("payload", None)  # The model wrote it, and need not read it again.
    return {"message": line, "envelope": answer, **extras}


_EXTRAS = {
    "holder": "holder",
    "recipients": "recipients",
    "recipients_connected": "recipientsConnected",
    "kept": "kept",
}
