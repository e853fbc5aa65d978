"""The line that tells the person what their session was just given."""

from envoy_channel.claude import titles
from envoy_channel.delivery.letters import Letter, Parcel
from envoy_channel.protocol import subjects
from envoy_channel.protocol.text import counted, head

LISTED = 3


def headline(parcel: Parcel) -> str:
    parts = [_about(letter) for letter in parcel.letters[:LISTED]]
    if (more := len(parcel.letters) - LISTED) > 0:
        parts.append(f"and {more} more")
    if parcel.covered:
        parts.append(f"{counted(len(parcel.covered), 'message')} in short form")
    return "; ".join(parts)


def _about(letter: Letter) -> str:
    envelope = letter.envelope
    if not envelope and letter.meta.get("producer") == "envoy":
        # A notice's card has its title on the line after `envoy:`.
        return _short(letter.text.splitlines()[1], 80)
    source, topic = envelope.get("source", ""), envelope.get("topic", subjects.INBOXES)
    sender = _short(envelope.get("sender", {}).get("title") or source, 40) or "an unknown sender"
    # A service's summary says what it is about, and its topics are long.
    if source in ("agent", "human") and not topic.startswith(subjects.INBOXES):
        sender += f" on {_short(topic.removeprefix(subjects.ROOT), 60)}"
    return f'mail from {sender}: "{_short(envelope.get("payload_summary", ""), 80)}"'


def _short(text: str, length: int) -> str:
    return titles.clean(head(text, length)) or ""
