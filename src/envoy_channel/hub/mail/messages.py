"""Makes envelopes: from a request, and for the hub's own notices."""

import json
import os
from typing import cast

from envoy_channel.hub.directory.record import MODES
from envoy_channel.hub.http import fields
from envoy_channel.hub.services import Principal
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import (
    REPLY_WISHES,
    ROLE_FORWARD,
    SOURCES,
    URGENCIES,
    Envelope,
    summarise,
)
from envoy_channel.protocol.http import Json
from envoy_channel.util.errors import Refusal

# A card from either reads as a person's word, so an agent could approve its own work with one.
PERSONS_SOURCES = ("human", "dispatch")
_LISTED = 20
_CONTENT = ("payload_summary", "payload", "urgency", "expects_reply", "in_reply_to", "supersedes")


def new_id() -> str:
    return os.urandom(16).hex()


def for_send(body: Json, target: str, caller: Principal, now: int) -> Envelope:
    key = fields.short(body, "idempotency_key") or new_id()
    return _from_request(body, subjects.inbox(target), f"agent.{target}.{key}", caller, now)


def for_publish(body: Json, caller: Principal, now: int) -> Envelope:
    topic = fields.topic(fields.required(body, "topic").strip(), "topic", pattern=False)
    if not topic.startswith(subjects.ROOT):
        raise fields.bad("topic", f"must start with {subjects.ROOT}")
    if topic.startswith(subjects.INBOXES):
        raise fields.bad("topic", "is a session's inbox; use /v1/messages/send")
    if topic.startswith(subjects.ROOT + "envoy."):
        raise fields.bad("topic", "is reserved for the hub")
    if subjects.is_role(topic):
        fields.role({"role": topic.removeprefix(subjects.ROLES)})
    own, key = fields.short(body, "dedupe_key"), fields.short(body, "idempotency_key")
    if own and key:
        raise fields.bad("dedupe_key", "cannot come with idempotency_key")
    if own.startswith(ROLE_FORWARD):
        raise fields.bad("dedupe_key", f"cannot start with {ROLE_FORWARD}")
    if own and body.get("source") == "dispatch":
        raise fields.bad("dedupe_key", "cannot come with the source dispatch")
    return _from_request(body, topic, own or f"publish.{key or new_id()}", caller, now)


def check_mode(envelope: Envelope, capabilities: list[str]) -> None:
    """Refuse a payload that asks for a way of delivery which the recipient does not offer."""
    text = envelope.get("payload", "")
    if not text.lstrip().startswith("{"):
        return
    try:
        payload = json.loads(text)
    except (ValueError, RecursionError):
        return
    if "delivery" not in payload:
        return
    delivery = payload["delivery"]
    mode = delivery.get("mode") if isinstance(delivery, dict) else None
    if mode not in MODES or _has_twin(payload, "delivery") or _has_twin(delivery, "mode"):
        raise Refusal(403, f"the payload's delivery.mode must be one of {', '.join(MODES)}")
    if mode not in capabilities:
        raise Refusal(403, f"the recipient does not accept the delivery mode {mode}")


def check_repeat(first: Envelope | None, repeat: Envelope) -> None:
    """Refuse a message that came under the key of `first`, unless it says the same."""
    if first is None:
        problem = "for a message that is no longer kept"
    elif any(first.get(name) != repeat.get(name) for name in _CONTENT):
        problem = "for a different message"
    else:
        return
    text = f"this key was already used, {problem}; nothing was stored. Send it under a new key"
    raise Refusal(409, text, reason="key_reused")


def exception(original: Envelope, reason: str, recipient: str | None, now: int) -> Envelope:
    """Tells a program that published straight onto NATS that its message went nowhere."""
    copied = ("event_id", "payload_summary", "payload", "dedupe_key", "source", "source_session")
    report = {name: value for name, value in original.items() if name in copied}
    report |= {"original_topic": original["topic"], "reason": reason}
    if recipient:
        report["recipient_session"] = recipient
    cause = original.get("event_id") or new_id()
    envelope = _blank("envoy", subjects.EXCEPTIONS + original["topic"], now)
    envelope["source_event_id"] = cause
    envelope["dedupe_key"] = f"envoy.exception.{cause}"
    envelope["payload_summary"] = f"delivery exception: {reason}"
    envelope["payload"] = json.dumps(report, ensure_ascii=False)
    return envelope


def expiry_notice(
    sender: str, recipient: str, expired: list[Envelope], key: str, now: int
) -> Envelope:
    count = "A message" if len(expired) == 1 else f"{len(expired)} messages"
    summary = f"{count} of yours to {recipient} expired without being read"
    lines = [
        f"{lost.get('event_id')}: {summarise(lost.get('payload_summary', ''))}" for lost in expired
    ]
    if len(lines) > _LISTED:
        lines[_LISTED:] = [f"and {len(lines) - _LISTED} more"]
    envelope = _blank("envoy", subjects.inbox(sender), now)
    envelope["dedupe_key"] = f"agent.{sender}.{key}"
    envelope["payload_summary"] = summarise(summary)
    envelope["payload"] = "\n".join([summary, *lines])
    if first := expired[0].get("event_id"):
        envelope["in_reply_to"] = first
    return envelope


def _from_request(body: Json, topic: str, key: str, caller: Principal, now: int) -> Envelope:
    message = fields.required(body, "message")
    source = fields.choice(body, "source", SOURCES) or "agent"
    if source in PERSONS_SOURCES and caller.kind != "person":
        raise Refusal(403, f"the sessions' token cannot send as {source}; that takes a person's")
    summary = summarise(message)
    if not summary.strip():
        summary = summarise(message.strip())
    payload = fields.optional(body, "payload", "")
    if payload:
        summary = message  # The payload takes the place where the rest of the message would go.
    elif message != summary:
        payload = message
    if not 0 <= (expires_at := fields.optional(body, "expires_at", 0)) < 2**53:
        raise fields.bad("expires_at", "must be a time in Unix milliseconds")
    given = {
        "dedupe_key": key,
        "payload_summary": summary,
        "payload": payload,
        "source_session": fields.short(body, "source_session"),
        "in_reply_to": fields.short(body, "in_reply_to"),
        "supersedes": fields.short(body, "supersedes"),
        "urgency": fields.choice(body, "urgency", URGENCIES),
        "expects_reply": fields.choice(body, "expects_reply", REPLY_WISHES),
        "expires_at": expires_at,
    }
    return cast(Envelope, {**_blank(source, topic, now), **{k: v for k, v in given.items() if v}})


def _blank(source: str, topic: str, now: int) -> Envelope:
    return {
        "event_id": new_id(),
        "source": source,
        "source_event_id": new_id(),
        "topic": topic,
        "issued_at": now,
        "trace_id": new_id(),
    }


def _has_twin(mapping: Json, name: str) -> bool:
    """A reader that ignores letter case could take the twin for the key that was checked."""
    return any(key != name and key.casefold() == name for key in mapping)
