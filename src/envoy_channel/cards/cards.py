"""The one renderer: from a message to the card that the model reads, whichever way it came."""

import json
import re
from typing import NamedTuple

from envoy_channel.cards import dispatch_cards, framing, layout, short
from envoy_channel.cards.dispatch_events import DispatchEvent
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import SOURCES, Envelope, Reading, other_member
from envoy_channel.protocol.http import Json

_META = {
    "event_id": "event_id",
    "dedupe_key": "dedupe_key",
    "urgency": "urgency",
    "expects_reply": "expects_reply",
    "in_reply_to": "in_reply_to",
    "source_session": "from_session",
}
_AS_GIVEN = {
    "urgency": "urgency",
    "expects_reply": "expects_reply",
    "in_reply_to": "re",
    "supersedes": "supersedes",
}
"""The envelope's fields that a card shows unchanged, and its name for each."""
_TOPIC_LENGTH = 512
_PLAIN_ID = re.compile(r"[\w./=-]{1,256}", re.ASCII)
_UUID_END = r"(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_NAMED_SESSION = re.compile(
    rf"\b(01a0[0-9a-f]{{4}}{_UUID_END})|\b[Ss]ession(?:[ _]?id)?\W{{1,4}}([0-9a-f]{{8}}{_UUID_END})"
)


class Card(NamedTuple):
    """A message as the model reads it."""

    text: str
    meta: dict[str, str]
    """The attributes of the `<channel>` tag."""


def render(
    reading: Reading,
    event: DispatchEvent | None,
    subject: str,
    reader: str,
    *,
    ours: bool = False,
    has_dispatch: bool = True,
) -> Card:
    """`event` is the Dispatch event that the message carries, if any.

    The card is the original plugin's, unless it may be one of `ours`. `has_dispatch` says that the
    reader's shell has that command.
    """
    envelope = reading.envelope
    source = envelope.get("source", "")
    if ours and source in short.WRITTEN_SOURCES and not reading.bad_fields:
        tag = framing.attributes({"producer": source, "event_id": envelope.get("event_id", "")})
        return Card(short.card(envelope, subject, sender_name(envelope)), tag)
    meta = {"producer": envelope.get("source", "unknown"), "topic": subject}
    for name, key in _META.items():
        if value := envelope.get(name):
            meta[key] = str(value)
    if reading.unreadable:
        where = {} if reading.unreadable == "envelope" else {"topic": subject}
        text = layout.card({**where, "unrecognised": reading.unreadable})
    elif event and (line := dispatch_cards.plain_line(event)):
        text = framing.defuse(line)
    else:
        fields = _fields(reading, event, subject, reader, ours=ours, has_dispatch=has_dispatch)
        text = layout.card(fields)
        if event:
            text += framing.defuse(dispatch_cards.appendix(event))
    return Card(text, framing.attributes(meta))


def sender_name(envelope: Envelope) -> str:
    session = envelope.get("source_session")
    if not session:
        source = envelope.get("source") or "unknown"
        return source if source in SOURCES or _PLAIN_ID.fullmatch(source) else _quoted(source)
    # A session that calls itself "human", or "a (b)", must not read as someone else.
    if session.lower() in SOURCES or not _PLAIN_ID.fullmatch(session):
        return f"session {_quoted(session)}"
    return session


def address(envelope: Envelope) -> str:
    """The sender's name if our hub has given one, and otherwise as on the original's cards."""
    given = short.address_of(envelope)
    return (given and layout.head(given)) or sender_name(envelope)


def _quoted(name: str) -> str:
    return json.dumps(layout.head(name))


def _fields(
    reading: Reading,
    event: DispatchEvent | None,
    subject: str,
    reader: str,
    *,
    ours: bool,
    has_dispatch: bool,
) -> Json:
    envelope = reading.envelope
    fields = _heading(envelope, subject, reader)
    if event:
        fields |= dispatch_cards.references(event, envelope, has_dispatch=has_dispatch)
    else:
        _add_reply_hints(fields, envelope)
    payload = envelope.get("payload")
    source = envelope.get("source")
    if event:
        fields |= dispatch_cards.body(event, refers="re" in fields, ours=ours)
    elif source == "dispatch" and payload:
        fields["dispatch"] = layout.structured(payload)
    else:
        _add_body(fields, envelope.get("payload_summary", "unknown"), payload)
    if named := _other_session(envelope, reader, event):
        sender = layout.head(envelope.get("source_session", "unknown"))
        fields["note"] = f"body names session {named}; the sender is {sender}"
    odd = reading.bad_fields
    if source not in SOURCES:
        odd = [*odd, f"source={layout.head(source)}" if source else "source"]
    elif source == "dispatch" and not payload:
        odd = [*odd, "payload"]
    if odd:
        fields["unrecognised"] = ", ".join(dict.fromkeys(odd))
    return fields


def _heading(envelope: Envelope, subject: str, reader: str) -> Json:
    """Whom the message is to and from, its time and id, and what its sender asked for."""
    fields: Json = {}
    # A forward comes on the inbox, and keeps its own topic.
    forwarded = subject == subjects.inbox(reader)
    topic = envelope.get("topic", "")[:_TOPIC_LENGTH] if forwarded else subject
    if forwarded and topic.startswith(subjects.INBOXES):  # After /clear, an earlier id's.
        fields["to"] = f"you ({reader})"
    elif forwarded and subjects.is_role(topic):
        fields["to"] = f"you (role {topic.removeprefix(subjects.ROLES)})"
    elif topic:  # Only the channel has a tag to say this in.
        fields["topic"] = topic
    fields["from"] = sender_name(envelope)
    if title := envelope.get("sender", {}).get("title"):
        fields["from"] += f" ({layout.head(title)})"
    if member := other_member(envelope):
        fields["member"] = layout.head(member)
    fields["at"] = layout.moment(envelope.get("issued_at"))
    fields["id"] = envelope.get("event_id") or "unknown"
    if "kept_at" in envelope:
        fields["kept_at"] = layout.moment(envelope["kept_at"])
    if "expires_at" in envelope:
        fields["by"] = layout.moment(envelope["expires_at"])
    for name, label in _AS_GIVEN.items():
        if value := envelope.get(name):
            fields[label] = value
    return fields


def _add_reply_hints(fields: Json, envelope: Envelope) -> None:
    if envelope.get("expects_reply") == "none":
        return
    session = envelope.get("source_session")
    if session and envelope.get("source") == "agent":
        arguments = {"session_id": session, "in_reply_to": fields["id"], "message": "..."}
        fields["reply_with"] = {"tool": "envoy_send", "args": arguments}
    if roles := envelope.get("sender", {}).get("roles"):
        arguments = {"topic": subjects.role(roles[0]), "message": "..."}
        fields["reply_role"] = {"tool": "envoy_publish", "args": arguments}


def _add_body(fields: Json, summary: str, payload: str | None) -> None:
    if not payload or payload == summary:
        fields["summary"] = summary
        return
    message = layout.structured(payload)
    if not (isinstance(message, str) and message.startswith(summary.removesuffix("…"))):
        fields["summary"] = summary
    fields["message"] = message


def _other_session(envelope: Envelope, reader: str, event: DispatchEvent | None) -> str | None:
    """A session id in the body that could be mistaken for the sender's."""
    for text in (envelope.get("payload_summary", ""), envelope.get("payload", "")):
        if "01a0" in text or "ession" in text:
            expected = (reader, envelope.get("source_session"), event and event.author_id)
            for found in _NAMED_SESSION.finditer(text):
                named = found[1] or found[2]
                if named not in expected:
                    return named
    return None
