"""Who hears of an event, and the envelope that tells them. No I/O and no clock."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from envoy_channel.hub.asks.rules import session_of
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, summarise
from envoy_channel.protocol.http import Json
from envoy_channel.util.text import head, one_line

_FOR_THE_CLAIMANT = ("ask.answered", "ask.resolved", "comment.", "message.created")


class Audience(NamedTuple):
    """The sessions that an event concerns, besides those that its issue names."""

    followers: Sequence[str] = ()
    """Hear of it whoever acted."""
    authors: Mapping[str, str] = {}
    """Hear of it when a person acted. Each maps to how the event relates to that session."""

    def renamed(self, heir: Callable[[str], str]) -> "Audience":
        authors = {heir(session): how for session, how in self.authors.items()}
        return Audience([heir(session) for session in self.followers], authors)


def is_quiet(kind: str, payload: Json) -> bool:
    """Whether subscribers skip the event. A targeted message reaches its session by itself."""
    return kind == "message.delivery" or (kind == "message.created" and bool(payload["target"]))


def notifies(kind: str, payload: Json, actor: Json) -> bool:
    return not is_quiet(kind, payload) and (actor["kind"] == "user" or kind.startswith("child."))


def topics(
    event: Json, audience: Audience, routed_to: str | None, claimant: str | None
) -> list[str]:
    """Where `event` is published. A session is never sent its own write."""
    sessions = list(audience.followers)
    if event["notify"]:
        sessions += filter(None, (routed_to, *audience.authors))
        if claimant and event["type"].startswith(_FOR_THE_CLAIMANT):
            sessions.append(claimant)
    actor = session_of(event["actor"])
    inboxes = [subjects.inbox(each) for each in dict.fromkeys(sessions) if each != actor]
    # Inboxes go first: an agent is waiting on those.
    return [*inboxes, f"notifications.dispatch.issue.{event['issue_key']}.{event['type']}"]


def relation(event: Json, session: str, audience: Audience) -> str | None:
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


def envelope_id(event: Json) -> str:
    return f"dispatch-{event['id']}"


def envelope(event: Json, topic: str, delivery: Json | None = None) -> Envelope:
    """With `delivery`, the frame of a targeted message, which its session can reply to."""
    kind, payload, name = event["type"], event["payload"], envelope_id(event)
    if delivery:
        # Its own id, as a session that follows the issue has skipped the quiet event of this one.
        name = delivery["envelope_id"]
        attempt = {"attempt": delivery["attempt"], "mode": delivery["delivery"]}
        content: Json = {"event": event, "delivery": attempt}
    else:
        content = {**event, "quiet": is_quiet(kind, payload)}
    made: Envelope = {
        "event_id": name,
        "dedupe_key": name,
        "trace_id": name,
        "source": "dispatch",
        "source_event_id": str(event["id"]),
        "topic": topic,
        "issued_at": epoch_ms(event["created_at"]),
        "payload_summary": summarise(payload["body"].strip()) if delivery else _summary(event),
        "payload": json.dumps(content, ensure_ascii=False, separators=(",", ":")),
    }
    if session := session_of(event["actor"]):
        made["source_session"] = session
    if parent := _parent(kind, payload):
        made["in_reply_to"] = parent
    if urgency := payload.get("urgency"):
        made["urgency"] = urgency
    if delivery:
        made["expects_reply"] = "required" if delivery["delivery"] == "btw" else "optional"
    return made


def epoch_ms(stamp: str) -> int:
    return int(datetime.fromisoformat(stamp).timestamp() * 1000)


def answer_text(answer: Json) -> str:
    return " - ".join(filter(None, (", ".join(answer["selected"]), answer["text"])))


def _summary(event: Json) -> str:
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
