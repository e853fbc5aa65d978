"""The short card that a message gets on our hub: a tag, and the body as it was written.

    <envoy from="builder" id="0a1b2c3d" urgency="high">
    Build is red.
    Please look.
    </envoy>

The body cannot close the tag or open another, since `framing` disarms any tag of that name.
"""

import re

from envoy_channel.cards import framing, layout
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import SHORT_ID_LENGTH, SOURCES, Envelope, whole_text
from envoy_channel.util import text as words

WRITTEN_SOURCES = ("agent", "human", "envoy")
"""Those whose messages are prose. A service's events are data, and are laid out as that."""
OLD_SECONDS = 120
AGE_ROOM = 20
"""The most that `with_age` adds."""

_OPENING = "<envoy "
_MINTED_ID = re.compile(r"[0-9a-f]{32}")
_NOTICES = {
    "last_words": "it did not reply; these are its turn's last words",
    "no_reply": "no reply",
    "stuck": "stuck",
    "stopped": "stopped",
}


def card(envelope: Envelope, subject: str, sender: str) -> str:
    """`sender` stands in if the hub gave the message no address to answer."""
    attributes = {
        "from": address_of(envelope) or sender,
        "id": short_id(envelope.get("event_id", "")),
        **_destination(envelope, subject),
        "urgency": "" if envelope.get("urgency") == "med" else envelope.get("urgency", ""),
        "reply": _reply_wish(envelope),
        "re": short_id(envelope.get("in_reply_to", "")),
        "supersedes": short_id(envelope.get("supersedes", "")),
        "by": layout.moment(envelope["expires_at"]) if "expires_at" in envelope else "",
        "notice": _NOTICES.get(envelope.get("notice", ""), ""),
    }
    given = framing.attributes({name: value for name, value in attributes.items() if value})
    tag = " ".join(f'{name}="{value}"' for name, value in given.items())
    body = framing.defuse_lines(whole_text(envelope)).removesuffix("\n")
    return f"{_OPENING}{framing.defuse(tag)}>\n{body}\n</envoy>"


def with_age(text: str, seconds: float) -> str:
    """A short card with its age in the tag, unless it is fresh. Any other has its time already."""
    if seconds < OLD_SECONDS or not text.startswith(_OPENING):
        return text
    age = words.age(seconds // 60 * 60)[: AGE_ROOM - len(' age=""')]
    return text.replace(">", f' age="{age}">', 1)


def address_of(envelope: Envelope) -> str:
    """What reaches the sender, as our hub has stamped it."""
    address = envelope.get("from_address", "")
    if address == "script" and envelope.get("source") == "envoy":
        return "envoy"  # Another session's server wrote it, as when a brake trips.
    # A session that is named "github" must not read as GitHub.
    is_posing = "source_session" in envelope and address.lower() in SOURCES
    return f"session {address}" if is_posing else address


def short_id(event_id: str) -> str:
    return event_id[:SHORT_ID_LENGTH] if _MINTED_ID.fullmatch(event_id) else event_id


def _destination(envelope: Envelope, subject: str) -> dict[str, str]:
    # A forward comes on the inbox, and keeps its own topic.
    topic = envelope.get("topic", subject) if subject.startswith(subjects.INBOXES) else subject
    if topic.startswith(subjects.INBOXES):
        return {}
    if subjects.is_role(topic):
        return {"to": f"role:{topic.removeprefix(subjects.ROLES)}"}
    return {"topic": topic.removeprefix(subjects.ROOT)}


def _reply_wish(envelope: Envelope) -> str:
    wish = envelope.get("expects_reply", "optional")
    return "" if wish == "optional" or "notice" in envelope else wish
