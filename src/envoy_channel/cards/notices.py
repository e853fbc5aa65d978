"""Cards in which the plugin itself speaks to the model."""

from enum import StrEnum

from envoy_channel.cards import layout, outcomes
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.protocol.records import Sent


class Notice(StrEnum):
    """Something about the stream. The values are those in the state file."""

    GAP = "retention_gap"
    RECREATED = "stream_recreated"
    MOVED_BACK = "stream_moved_back"


_ADVICE = "If you were waiting for something, check it at its source or ask the sender again."
_WORDING = {
    Notice.GAP: (
        "messages may be missing",
        "This session was away for longer than messages are kept. Some may have been for it.",
    ),
    Notice.RECREATED: (
        "stream recreated",
        "The store of messages was replaced. What the old one still held for this session is gone.",
    ),
    Notice.MOVED_BACK: (
        "stream moved back",
        "The store of messages was restored to an earlier state. Recent messages may be gone.",
    ),
}


def about_stream(kind: Notice) -> str:
    title, detail = _WORDING[kind]
    return layout.card({"notice": title, "detail": f"{detail} {_ADVICE}"})


def spool_damaged() -> str:
    detail = "The file of mail held for this session was damaged. What could be read is kept."
    return layout.card({"notice": "messages may be missing", "detail": f"{detail} {_ADVICE}"})


def not_shown(envelope: Envelope, error: str) -> str:
    """Stands in for a message that cannot be shown."""
    source = envelope.get("source", "unknown")
    where = "Use `dispatch read` to see it." if source == "dispatch" else "envoy_inbox lists it."
    return layout.card(
        {
            "notice": "message not shown",
            "event_id": layout.head(envelope.get("event_id", "unknown")),
            "from": layout.head(envelope.get("source_session", source)),
            "summary": layout.head(envelope.get("payload_summary", "unknown")),
            "published_at": layout.moment(envelope.get("issued_at")),
            "error": layout.head(error),
            "detail": f"{where} Ask the sender to send it again if it matters.",
        }
    )


def loop_detail(peer: str, rounds: int) -> str:
    return (
        f"You and session {layout.head(peer)} have answered each other, directly or through "
        f"others, {rounds} times with no person speaking. "
        "Messages between you are still kept, but wake nobody until a person "
        "speaks or ten quiet minutes pass. Do not reply now; tell your user where things stand."
    )


def loop_braked(peer: str, rounds: int) -> str:
    return layout.card({"notice": "conversation paused", "detail": loop_detail(peer, rounds)})


def outcome(sent: Sent) -> str:
    """In a few words, for its sender's model, what will happen to a message."""
    return f"{sent.get('to')}: {outcomes.describe(sent)}"
