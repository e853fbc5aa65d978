"""Which of a seat's mail is work, and how work is worded. No I/O."""

import unicodedata
from collections.abc import Collection
from enum import Enum

from envoy_channel.cards import cards, framing
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, whole_text

HUMAN = "human"
ROLE = "role:"


class MailKind(Enum):
    TASK = "a task"
    STEER = "for the task that is running"
    EVENT = "this seat takes work only from sessions and people"
    STRANGER = "the sender was not named when this seat was started"
    NAMELESS = "it names no sender: a command speaks as `human` only at a terminal"
    REPLY = "it is a reply, and no task is running: send new work to the seat's role"
    EMPTY = "it is empty"


def classify(
    envelope: Envelope, senders: Collection[str], *, role: str, seat: str, busy: bool
) -> MailKind:
    to_role = envelope.get("topic") == subjects.role(role)
    to_seat = envelope.get("topic") == subjects.inbox(seat)
    if envelope.get("source") not in ("agent", HUMAN) or not (to_role or to_seat):
        return MailKind.EVENT
    if not _is_named(envelope, senders):
        is_known = envelope.get("source") == HUMAN or envelope.get("source_session")
        return MailKind.STRANGER if is_known else MailKind.NAMELESS
    if not whole_text(envelope).strip():
        return MailKind.EMPTY
    if to_seat and busy:
        return MailKind.STEER
    # Thanks for an answer must not become a task, whose answer would be thanked in turn.
    return MailKind.REPLY if to_seat and envelope.get("in_reply_to") else MailKind.TASK


def _is_named(envelope: Envelope, senders: Collection[str]) -> bool:
    if envelope.get("source") == HUMAN:
        return HUMAN in senders
    session = envelope.get("source_session", "")
    # A session chooses its own id, so one that calls itself `human` or `role:x` is neither.
    if session in senders and session != HUMAN and not session.startswith(ROLE):
        return True
    sender = envelope.get("sender", {})
    if any(ROLE + role in senders for role in sender.get("roles", ())):
        return True
    names = {_fold(name) for name in senders if name != HUMAN and not name.startswith(ROLE)}
    return _fold(sender.get("title", "")) in names


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def is_told(envelope: Envelope, kind: MailKind) -> bool:
    """Whether the sender hears of a refusal. Ours expect no reply, so two seats cannot loop."""
    has_address = kind is not MailKind.EVENT and bool(envelope.get("source_session"))
    is_last_word = envelope.get("in_reply_to") and envelope.get("expects_reply") == "none"
    return has_address and not is_last_word


def brief(envelope: Envelope) -> str:
    return framing.defuse(
        f"A task from {cards.sender_name(envelope)}, who is sent your final answer:\n\n"
        + whole_text(envelope)
    )
