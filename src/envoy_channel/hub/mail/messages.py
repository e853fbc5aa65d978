"""Makes envelopes: from a request, and for the hub's own notices. No I/O."""

import hashlib
import json
import os
import re
from typing import cast

from envoy_channel.hub.directory.record import MODES
from envoy_channel.hub.limits import KEY_BYTES
from envoy_channel.hub.refusals import bad_field, check_rooted_topic
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import ROLE_FORWARD, Envelope, summarise
from envoy_channel.protocol.records import MessageRequest, PublishRequest
from envoy_channel.util import jsontext
from envoy_channel.util.errors import Refusal

_LISTED = 20
_COPIED = ("in_reply_to", "supersedes", "urgency", "expects_reply", "expires_at")
_CONTENT = ("payload_summary", "payload", "urgency", "expects_reply", "in_reply_to", "supersedes")
_REMAINS = ("event_id", "source", "source_session", "topic", "issued_at", "to", "from_address")


def new_id() -> str:
    return os.urandom(16).hex()


def for_inbox(request: MessageRequest, inbox: str, now: int) -> Envelope:
    key = request.get("idempotency_key") or new_id()
    return _from_request(request, subjects.inbox(inbox), f"agent.{inbox}.{key}", now)


def for_role(request: MessageRequest, role: str, now: int) -> Envelope:
    key = request.get("idempotency_key") or new_id()
    return _from_request(request, subjects.role(role), f"publish.{key}", now)


def for_topic(request: PublishRequest, now: int) -> Envelope:
    topic = request["topic"].strip()
    _check_publishable(topic)
    own_key = request.get("dedupe_key", "")
    key = request.get("idempotency_key", "")
    if own_key and key:
        raise bad_field("dedupe_key", "cannot come with idempotency_key")
    if own_key.startswith(ROLE_FORWARD):
        raise bad_field("dedupe_key", f"cannot start with {ROLE_FORWARD}")
    if own_key and request.get("source") == "dispatch":
        raise bad_field("dedupe_key", "cannot come with the source dispatch")
    return _from_request(request, topic, own_key or f"publish.{key or new_id()}", now)


def check_mode(envelope: Envelope, capabilities: list[str]) -> None:
    """Refuse a payload that asks for a way of delivery which the recipient does not offer."""
    text = envelope.get("payload", "")
    payload = jsontext.parse_object(text) if text.lstrip().startswith("{") else None
    if not payload or "delivery" not in payload:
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


def remains(envelope: Envelope) -> Envelope:
    """What stays listed of a message that was never read."""
    kept = cast(Envelope, {name: value for name, value in envelope.items() if name in _REMAINS})
    kept["payload_summary"] = summarise(envelope.get("payload_summary", ""))
    return kept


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


def notice(inbox: str, fate: str, unread: list[Envelope], now: int) -> Envelope:
    """Tells the reader of `inbox` the `fate` of some messages. A repeat has the same key."""
    count = "A message" if len(unread) == 1 else f"{len(unread)} messages"
    summary = f"{count} {fate}"
    ids = [message.get("event_id", "") for message in unread]
    lines = [f"{each.get('event_id')}: {each.get('payload_summary')}" for each in unread[:_LISTED]]
    if len(unread) > _LISTED:
        lines.append(f"and {len(unread) - _LISTED} more")
    key = hashlib.sha256(" ".join([fate, *ids]).encode()).hexdigest()[:32]
    envelope = _blank("envoy", subjects.inbox(inbox), now)
    envelope["dedupe_key"] = f"agent.{inbox}.{key}"
    envelope["payload_summary"] = summarise(summary)
    envelope["payload"] = "\n".join([summary, *lines])
    if ids[0]:
        envelope["in_reply_to"] = ids[0]
    return envelope


def _check_publishable(topic: str) -> None:
    check_rooted_topic(topic)
    if topic.startswith(subjects.INBOXES):
        raise bad_field("topic", "is a session's inbox; use /v1/messages/send")
    if topic.startswith(subjects.ROOT + "envoy."):
        raise bad_field("topic", "is reserved for the hub")
    role = topic.removeprefix(subjects.ROLES)
    if role != topic and len(role) > KEY_BYTES:
        raise bad_field("role", f"can have at most {KEY_BYTES} bytes", 413)
    if role != topic and not re.fullmatch(subjects.ROLE_NAME, role):
        raise bad_field("role", subjects.ROLE_RULE)


def _from_request(request: MessageRequest, topic: str, key: str, now: int) -> Envelope:
    """All but who sent it, which `Senders` adds."""
    message = request["message"]
    summary = summarise(message)
    if not summary.strip():
        summary = summarise(message.strip())
    payload = request.get("payload", "")
    if payload:
        summary = message  # The payload takes the place where the rest of the message would go.
    elif message != summary:
        payload = message
    given = {name: request.get(name) for name in _COPIED}
    given |= {"dedupe_key": key, "payload_summary": summary, "payload": payload}
    present = {name: value for name, value in given.items() if value}
    return cast(Envelope, {**_blank("agent", topic, now), **present})


def _blank(source: str, topic: str, now: int) -> Envelope:
    ids = os.urandom(48).hex()  # Each draw is a system call.
    return {
        "event_id": ids[:32],
        "source": source,
        "source_event_id": ids[32:64],
        "topic": topic,
        "issued_at": now,
        "trace_id": ids[64:],
    }


def _has_twin(mapping: dict[str, object], name: str) -> bool:
    """A reader that ignores letter case could take the twin for the key that was checked."""
    return any(key != name and key.casefold() == name for key in mapping)
