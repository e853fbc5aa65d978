"""Who hears of an event, and the envelope that tells them. No I/O and no clock."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from envoy_channel.hub.asks.records import Delivery, Event, epoch_ms, session_of
from envoy_channel.hub.asks.rules import answer_text
from envoy_channel.protocol import subjects
from envoy_channel.protocol.dispatch_records import Actor
from envoy_channel.protocol.envelope import Envelope, summarise
from envoy_channel.protocol.http import Json
from envoy_channel.util import jsontext
from envoy_channel.util.text import head, one_line

_FOR_THE_CLAIMANT = ("ask.answered", "ask.resolved", "comment.", "message.created")


class Audience(NamedTuple):
    """The sessions that an event concerns, besides those that its issue names."""

    followers: Sequence[str] = ()
    """Hear of it whoever acted."""
    authors: Mapping[str, str] = {}
    """Hear of it when a person acted. Each maps to how the event relates to that session."""

    def renamed(self, current_id: Callable[[str], str]) -> "Audience":
        authors = {current_id(session): how for session, how in self.authors.items()}
        return Audience([current_id(session) for session in self.followers], authors)


def is_quiet(kind: str, payload: Json) -> bool:
    """Whether subscribers skip the event. A targeted message reaches its session by itself."""
    return kind == "message.delivery" or (kind == "message.created" and bool(payload["target"]))


def notifies(kind: str, payload: Json, actor: Actor) -> bool:
    return not is_quiet(kind, payload) and (actor["kind"] == "user" or kind.startswith("child."))


def waits_for_the_person(event: Event) -> bool:
    asked = event["type"] == "ask.opened"
    handed_back = event["type"] == "comment.created" and event["payload"]["turn"] == "human"
    return (asked or handed_back) and event["actor"]["kind"] == "session"


def recipients(
    event: Event, audience: Audience, routed_to: str | None, claimant: str | None
) -> list[str]:
    """The sessions that are sent `event`. None is sent its own write."""
    sessions = list(audience.followers)
    if event["notify"]:
        sessions += filter(None, (routed_to, *audience.authors))
        if claimant and event["type"].startswith(_FOR_THE_CLAIMANT):
            sessions.append(claimant)
    return [each for each in dict.fromkeys(sessions) if each != session_of(event["actor"])]


def topic(event: Event) -> str:
    if member := event.get("member"):
        return subjects.MEMBERS + member
    return f"notifications.dispatch.issue.{event['issue_key']}.{event['type']}"


def relation(event: Event, session: str, audience: Audience) -> str | None:
    """How `dispatch answers` lists the event for a session that was sent it, if it does."""
    if event["actor"]["kind"] != "user":
        return None
    match event["type"]:
        case "ask.answered":
            return "answered_your_ask"
        case "comment.created" if session in audience.followers:
            return "replied_on_your_ask"
        case "comment.created":
            return audience.authors.get(session, "commented_on_an_issue")
        case "message.created" | "message.answered":
            return audience.authors.get(session, "sent_you_a_message")
    return None


def envelope(event: Event, topic: str, delivery: Delivery | None = None) -> Envelope:
    """With `delivery`, the frame of a targeted message, which its session can reply to."""
    payload = event["payload"]
    if delivery:
        # Its own id, as a session that follows the issue has skipped the quiet event of this one.
        event_id = f"dispatch-{delivery['message_id']}"
        attempt = {"attempt": delivery["attempt"], "mode": delivery["delivery"]}
        content: Json = {"event": event, "delivery": attempt}
    else:
        event_id = f"dispatch-{event['id']}"
        content = {**event, "quiet": is_quiet(event["type"], payload)}
    made: Envelope = {
        "event_id": event_id,
        "dedupe_key": event_id,
        "trace_id": event_id,
        "source": "dispatch",
        "source_event_id": str(event["id"]),
        "topic": topic,
        "issued_at": epoch_ms(event["created_at"]),
        "payload_summary": summarise(payload["body"].strip()) if delivery else _summary(event),
        "payload": jsontext.compact(content),
    }
    if session := session_of(event["actor"]):
        made["source_session"] = session
    if parent := _parent(event["type"], payload):
        made["in_reply_to"] = parent
    if urgency := payload.get("urgency"):
        made["urgency"] = urgency
    if delivery:
        made["expects_reply"] = "required" if delivery["delivery"] == "btw" else "optional"
    return made


def _summary(event: Event) -> str:
    payload = event["payload"]
    if event["type"] == "ask.answered":
        detail = answer_text(payload["answer"])
    else:
        detail = payload.get("question") or payload.get("body") or payload.get("title") or ""
    title = f"{event['issue_key']} {event['type'].replace('.', ' ')}"
    return summarise(f"{title}: {head(one_line(detail), 120)}" if detail else title)


def _parent(kind: str, payload: Json) -> str | None:
    if kind in ("ask.answered", "ask.resolved"):
        return str(payload["id"])
    if kind in ("comment.created", "message.created", "message.answered"):
        return payload.get("ask_id") or payload.get("reply_to") or payload.get("in_reply_to")
    return None
