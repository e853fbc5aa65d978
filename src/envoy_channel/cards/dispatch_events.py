"""Dispatch's events: which ones a session is shown, and which it must answer for."""

import re
from typing import Any, NamedTuple

from envoy_channel.cards import layout
from envoy_channel.protocol.envelope import UUID_PATTERN, Envelope
from envoy_channel.protocol.http import Json

_UUID = re.compile(UUID_PATTERN, re.IGNORECASE)
_DOCUMENT_TOPIC = re.compile(r"notifications\.dispatch\.document\.([^.]+)\.([^.]+)\.")
_ABOUT_ONE_SESSION = ("subscription.removed", "ask.follower_added", "ask.follower_removed")
_OR_NULL = (str, type(None))
_SHARED = {
    "issue_key": _OR_NULL,
    "author": dict,
    "body": str,
    "deliveries": list,
    "created_at": str,
}
_TARGETED_PAYLOADS: dict[str, dict[str, Any]] = {
    "message.created": {**_SHARED, "target": str, "in_reply_to": _OR_NULL},
    "comment.created": {
        **_SHARED,
        **dict.fromkeys(("artifact_id", "reply_to", "ask_id"), _OR_NULL),
        "mentions": list,
        "artifact_name": str,
    },
}


class DispatchEvent(NamedTuple):
    """Something that happened to an issue, a document or an ask."""

    type: str
    actor: Json
    payload: Json
    issue_key: str | None
    artifact_id: str | None
    document: tuple[str, str] | None
    """The project and slug, when the topic is a document's."""
    quiet: bool
    mode: str | None
    """Set on a frame aimed at this session."""

    @property
    def author_id(self) -> Any:
        return member(self.payload, "author").get("id")

    @property
    def removed_topics(self) -> list[str]:
        topics = self.payload.get("topics") if self.type == "subscription.removed" else None
        return [t for t in topics if isinstance(t, str)] if isinstance(topics, list) else []

    def is_about(self, session_id: str) -> bool:
        return self.payload.get("session_id") == session_id

    def is_skipped(self, subject: str, reader: str, *, late: bool) -> bool:
        return (
            (self.quiet and subject.startswith("notifications.dispatch."))
            or (self.actor.get("kind"), self.actor.get("id")) == ("session", reader)
            or (self.type in _ABOUT_ONE_SESSION and not self.is_about(reader))
            or (late and self.mode == "btw")
        )


class Rejection(NamedTuple):
    """A frame aimed at this session that is not valid. It is never shown."""

    path: tuple[str, ...]
    """Where Dispatch takes the refusal; empty if the frame does not say enough to tell."""
    fields: Json


def read_event(envelope: Envelope) -> DispatchEvent | Rejection | None:
    """None if the message carries no Dispatch event."""
    if envelope.get("source") != "dispatch":
        return None
    data = layout.structured(envelope.get("payload", ""), quote_numbers=True)
    if not isinstance(data, dict):
        return None
    topic = envelope.get("topic", "")
    if "delivery" not in data:
        return _event(data, topic, None)
    raw = member(data, "event")
    delivery = member(data, "delivery")
    path = _reply_path(raw, delivery)
    event = _event(raw, topic, delivery.get("mode"))
    if path and event and _is_whole(event):
        return event
    fields = {
        "attempt": delivery.get("attempt"),
        "error": "Invalid Dispatch targeted delivery frame",
    }
    if raw.get("type") == "comment.created":
        fields["target"] = delivery.get("target")
    return Rejection(path, fields)


def member(holder: Json, name: str) -> Json:
    """`holder[name]` if it is an object, else an empty one."""
    value = holder.get(name)
    return value if isinstance(value, dict) else {}


def _event(raw: Json, topic: str, mode: str | None) -> DispatchEvent | None:
    match raw:
        case {
            "type": str(kind),
            "actor": {"kind": str()} as actor,
            "payload": dict(payload),
            "issue_key": str() | None as issue_key,
        }:
            document = _DOCUMENT_TOPIC.match(topic)
            artifact_id = raw.get("artifact_id")
            return DispatchEvent(
                kind,
                dict(actor),
                payload,
                issue_key,
                artifact_id if isinstance(artifact_id, str) else None,
                (document[1], document[2]) if document else None,
                raw["quiet"] is True if "quiet" in raw else raw.get("notify") is False,
                mode,
            )
    return None


def _reply_path(raw: Json, delivery: Json) -> tuple[str, ...]:
    """The route by which Dispatch takes an answer to a targeted frame, if the frame tells."""
    attempt = delivery.get("attempt")
    item = member(raw, "payload").get("id")
    valid = (
        type(attempt) is int and attempt > 0 and delivery.get("mode") in ("aside", "steer", "btw")
    )
    if not valid or "issue_key" not in raw or not isinstance(item, str):
        return ()
    if raw.get("type") == "message.created" and _is_uuid(item):
        return ("messages", item, "reply")
    comment = delivery.get("comment_id")
    if raw.get("type") == "comment.created" and _is_uuid(comment):
        return (
            ("comments", str(comment), "reply") if isinstance(delivery.get("target"), str) else ()
        )
    return ()


def _is_whole(event: DispatchEvent) -> bool:
    """Whether a targeted frame has every field that Dispatch's contract requires."""
    payload = event.payload
    return (
        _is_uuid(payload.get("id"))
        and all(isinstance(member(payload, "author").get(key), str) for key in ("kind", "id"))
        and all(
            name in payload and isinstance(payload[name], types)
            for name, types in _TARGETED_PAYLOADS[event.type].items()
        )
    )


def _is_uuid(value: Any) -> bool:
    return isinstance(value, str) and _UUID.fullmatch(value) is not None
