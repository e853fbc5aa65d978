"""Tools for sending."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from envoy_channel.cards import notices
from envoy_channel.cards.framing import defuse
from envoy_channel.mcp_server.tools.results import only
from envoy_channel.mcp_server.tools.tool import Arguments, tool
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import SHORT_ID_LENGTH, Envelope
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.protocol.records import Sent
from envoy_channel.session.mailbox.messages import is_personal
from envoy_channel.session.session import Session
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import counted

EVERYONE = "all"
_EXTRAS = {
    "holder": "holder",
    "recipients": "recipients",
    "recipients_connected": "recipientsConnected",
    "kept": "kept",
}


def _listed(given: object) -> object:
    """A model sometimes writes a list as its JSON, when a string would also do."""
    if isinstance(given, str) and given.lstrip().startswith('["'):
        return jsontext.parse(given)
    return given


_Addresses = Annotated[str | list[str], BeforeValidator(_listed)]
_ReplyWish = Annotated[
    Literal["none", "optional", "required"],
    BeforeValidator(lambda given: "none" if given is False else given),
]


class _Message(Arguments):
    message: str
    in_reply_to: str | None = None
    urgency: Literal["low", "med", "high", "blocking"] | None = Field(
        None, description="low wakes nobody"
    )
    expects_reply: _ReplyWish | None = None
    supersedes: str | None = None
    expires_at: int | None = Field(None, description="epoch ms")
    idempotency_key: str | None = None


class SendArguments(_Message):
    to: _Addresses | None = None
    session_id: str | None = Field(None, description="same as to")


class PublishArguments(_Message):
    topic: str = Field(description="notifications.role.<role>, or notifications.team.<name>.")


@tool(SendArguments, up_front=True)
async def envoy_send(session: Session, arguments: SendArguments) -> Json | list[Json]:
    """Message another session, running or closed; it lacks your context. `to`: a name,
    name@project, role:NAME, person, an id, a list, or "all" in this project. To answer a card,
    give only in_reply_to: its id. Never reply just to acknowledge.
    """
    if arguments.to is not None and arguments.session_id is not None:
        raise EnvoyError("give `to` or `session_id`, not both")
    to = arguments.session_id if arguments.to is None else arguments.to
    if not to and (to is not None or not arguments.in_reply_to):
        raise EnvoyError("give `to`, or `in_reply_to` alone to answer a message")
    fields = arguments.model_dump(exclude={"to", "session_id", "message"})
    answered = _recent(session, arguments.in_reply_to)
    if answered:
        fields["in_reply_to"] = answered["event_id"]
    if not (await session.features()).addresses:
        return await _send_by_id(session, _one_id(to, answered), arguments.message, fields)
    if to is None and answered and not is_personal(answered.get("topic", "")):
        to = answered.get("reply_to")  # The hub finds the sender of direct mail only.
    if isinstance(to, list) or (to and to.strip().lower() == EVERYONE):
        addresses = to if isinstance(to, list) else [to]
        several = await session.send_to_several(addresses, arguments.message, **fields)
        return list(map(_outcome, several))
    return _outcome(await session.send(to, arguments.message, **fields))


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
    reach = _reach(extras)
    if (await session.features()).addresses:
        return {"message": f"published{reach}", **only(answer, "event_id"), **extras}
    answer.pop("payload", None)  # The model wrote it, and need not read it again.
    return {"message": f"published {answer.get('event_id')}{reach}", "envelope": answer, **extras}


def _recent(session: Session, event_id: str | None) -> Envelope | None:
    """The message that has lately arrived with this id, or with this start of one."""
    for envelope in session.recent if event_id else ():
        whole = envelope.get("event_id", "")
        if event_id in (whole, whole[:SHORT_ID_LENGTH]):
            return envelope
    return None


def _outcome(sent: Sent) -> Json:
    return {"message": defuse(notices.outcome(sent)), "event_id": sent.get("event_id")}


def _reach(extras: Mapping[str, object]) -> str:
    count = extras.get("recipients")
    if extras.get("holder"):
        return f" to {extras['holder']}, who holds the role"
    if extras.get("kept"):
        return "; nobody holds the role, so it is kept for the next holder"
    if isinstance(count, int):
        return f" to {counted(count, 'session')}" if count else "; no session follows this topic"
    return ""


# Legion's listener knows only ids, and its results stay the original's.


def _one_id(to: str | list[str] | None, answered: Envelope | None) -> str:
    if to is None:
        to = answered.get("source_session") if answered else None
    if isinstance(to, list) and len(to) == 1:
        to = to[0]
    if not isinstance(to, str) or to == EVERYONE:
        raise EnvoyError("this listener takes one session's id in `to`; envoy_sessions lists them")
    return to


async def _send_by_id(session: Session, target: str, message: str, fields: Json) -> Json:
    try:
        answer: Mapping[str, Any] = await session.send(target, message, **fields)
    except HubError as error:
        if error.status != 404 or error.uncertain:
            raise
        advice = "this listener takes an id, not a name or a role: envoy_sessions lists them"
        raise EnvoyError(f"{error}; {advice}") from error
    event_id = answer.get("event_id")
    recipient = answer.get("recipient") or target
    if answer.get("duplicate"):
        line = f"sent to {recipient} already: it is stored once, and is delivered once"
    else:
        line = f"sent {event_id} to {recipient}"
    state = answer.get("recipient_state") or answer.get("state")
    if state in ("stopped", "unresponsive"):
        kept = f"{answer['kept_days']} days" if answer.get("kept_days") else "72 h"
        line += f"; that session is {state}, so the message waits for it, for up to {kept}"
    confirmed = bool(answer.get("recipient"))
    if not confirmed:
        line += "; the listener did not confirm the recipient"
    return {"message": line, "event_id": event_id, "recipient": recipient, "confirmed": confirmed}
