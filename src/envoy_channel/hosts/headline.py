"""The line that tells the person what their session was just given."""

from envoy_channel.hosts.titles import excerpt
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import other_member
from envoy_channel.session.mailbox.messages import Batch, PendingMessage
from envoy_channel.util.text import counted

LISTED = 3


def headline(batch: Batch) -> str:
    parts = [_about(message) for message in batch.messages[:LISTED]]
    if (more := len(batch.messages) - LISTED) > 0:
        parts.append(f"and {more} more")
    if batch.covered:
        parts.append(f"{counted(len(batch.covered), 'message')} in short form")
    return "; ".join(parts)


def _about(message: PendingMessage) -> str:
    envelope = message.envelope
    if not envelope and message.meta.get("producer") == "envoy":
        # A notice's card has its title on the line after `envoy:`.
        return excerpt(message.text.splitlines()[1], 80)
    source, topic = envelope.get("source", ""), envelope.get("topic", subjects.INBOXES)
    name = envelope.get("sender", {}).get("title") or source
    if other_member(envelope):  # Or a teammate would pass for the person, or for their own session.
        name = envelope["from_address"]
    sender = excerpt(name, 40) or "an unknown sender"
    # A service's summary says what it is about, and its topics are long.
    if source in ("agent", "human") and not topic.startswith(subjects.INBOXES):
        sender += f" on {excerpt(topic.removeprefix(subjects.ROOT), 60)}"
    return f'mail from {sender}: "{excerpt(envelope.get("payload_summary", ""), 80)}"'
