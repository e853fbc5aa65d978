"""The envelope: the JSON object in every message on a notification subject."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict, cast

from envoy_channel.util import jsontext

SOURCES = ("agent", "human", "envoy", "github", "slack", "whatsapp", "ghostwispr", "dispatch")
URGENCIES = ("low", "med", "high", "blocking")
REPLY_WISHES = ("none", "optional", "required")
ROLE_FORWARD = "envoy.role.forward."
SUMMARY_LENGTH = 160
SHORT_ID_LENGTH = 8
"""Our hub takes this much of an event id for the whole."""

UUID_PATTERN = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
KEY_PATTERN = rf"(?:[0-9a-f]{{32}}|{UUID_PATTERN})"
"""The idempotency keys under which a listener drops repeats."""

_MINTED_KEY = re.compile(r"(?:envoy\.role\.forward\.)?(?:publish|agent\.[^.]+)\." + KEY_PATTERN)


class Sender(TypedDict, total=False):
    session_id: str
    machine: str
    cwd: str
    title: str
    roles: list[str]


class Envelope(TypedDict, total=False):
    """An absent field is left out, never null: the original's client rejects null."""

    event_id: str
    source: str
    source_event_id: str
    source_session: str
    topic: str
    dedupe_key: str
    issued_at: int
    expires_at: int
    kept_at: int
    payload_summary: str
    """The message's first line. All of the message, if the sender gave a payload as well."""
    payload: str
    payload_ref: str
    trace_id: str
    sender: Sender
    in_reply_to: str
    supersedes: str
    urgency: str
    expects_reply: str
    unfollow: str
    """On a notice from our hub: topics that the reader is to drop, with spaces between them."""
    # Only our hub writes the rest, and no request can set them.
    to: str
    """The address that it was sent to, as its sender would write it."""
    from_address: str
    """What its recipient writes to reach the sender: a name, or `person`."""
    reply_to: str
    """The inbox that answers go to. It is an address too."""
    member: str
    """On a team's hub, whose credential sent it."""
    notice: str
    """It stands in for a required reply: `last_words`, `no_reply`, `stuck` or `stopped`."""


class Reading(NamedTuple):
    """What could be made of a message's bytes."""

    envelope: Envelope
    bad_fields: list[str]
    unreadable: str | None = None
    """Set when the bytes were no JSON object; the envelope is then empty."""


_FIELD_TYPES = {**Envelope.__annotations__, "sender": dict}
_SENDER_TYPES = {**Sender.__annotations__, "roles": list}


def read(
    data: bytes | str, parse: Callable[[bytes | str], Any] = jsontext.parse_foreign
) -> Reading:
    """Read leniently: a field of the wrong type is dropped and named, and the message survives."""
    try:
        raw = parse(data)
    except ValueError:
        return Reading({}, [], "payload was not JSON")
    if not isinstance(raw, dict):
        return Reading({}, [], "envelope")
    if raw.get("expects_reply") is False:  # How later listeners spell "none".
        raw["expects_reply"] = "none"
    bad = _drop_mistyped(raw, _FIELD_TYPES)
    if sender := raw.get("sender"):
        bad += [f"sender.{name}" for name in _drop_mistyped(sender, _SENDER_TYPES)]
        if not all(isinstance(role, str) for role in sender.get("roles", ())):
            del sender["roles"]
            bad.append("sender.roles")
    return Reading(cast(Envelope, raw), bad)


def _drop_mistyped(fields: dict[str, Any], types: dict[str, Any]) -> list[str]:
    bad = [k for k, v in fields.items() if type(v) is not types.get(k) and k in types]
    for name in bad:
        del fields[name]
    return bad


def event_key(envelope: Envelope) -> str | None:
    """The `dedupe_key`, if it names this one event and so may be used to drop a repeat."""
    key = envelope.get("dedupe_key")
    if not key:
        return None
    source = envelope.get("source")
    if source == "dispatch":
        return key
    if source in ("github", "slack", "ghostwispr") and (
        key == f"{source}.{envelope.get('source_event_id')}"
    ):
        return key
    return key if _MINTED_KEY.fullmatch(key) else None


def other_member(envelope: Envelope) -> str:
    """On a team, the sender's member if that is not the reader's. A topic event always has one."""
    member = envelope.get("member", "")
    return member if envelope.get("from_address", "").startswith(f"{member}:") else ""


def summarise(message: str) -> str:
    """The first line of `message` that is not blank, cut to one line's length."""
    line = message.lstrip(" \t\r\n").partition("\n")[0].rstrip("\r")
    return line if len(line) <= SUMMARY_LENGTH else line[: SUMMARY_LENGTH - 1] + "…"


def whole_text(envelope: Envelope) -> str:
    """All that the sender wrote: the message, and then its payload if it came with one."""
    summary = envelope.get("payload_summary", "")
    payload = envelope.get("payload", "")
    if payload.lstrip().startswith(summary.removesuffix("…").lstrip()):
        return payload
    return f"{summary}\n\n{payload}" if payload else summary
