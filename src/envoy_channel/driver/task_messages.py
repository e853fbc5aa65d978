"""Which of a seat's mail is work, and how work is worded. No I/O."""

import unicodedata
from collections.abc import Collection
from enum import Enum

from envoy_channel.cards import cards, framing
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, other_member, whole_text
from envoy_channel.protocol.records import Resolved

HUMAN = "human"
ROLE = "role:"


class MailKind(Enum):
    TASK = "a task"
    STEER = "for the task that is running"
    EVENT = "this seat takes work only from sessions and people"
    STRANGER = "the sender was not named when this seat was started"
    NAMELESS = "it is from a script: `--from human` means a terminal, and `--from person` both"
    REPLY = "it is a reply, and no task is running: send new work to the seat's role"
    AMBIGUOUS = "several tasks are running: reply to the message that began the one you mean"
    EMPTY = "it is empty"


def classify(envelope: Envelope, *, allowed: bool, role: str, seat: str, busy: int) -> MailKind:
    """`allowed`: its sender may give work. `busy`: how many running tasks it could be meant for."""
    to_role = envelope.get("topic") == subjects.role(role) or envelope.get("to") == ROLE + role
    to_seat = envelope.get("topic") == subjects.inbox(seat) and not to_role
    if envelope.get("source") not in ("agent", HUMAN) or not (to_role or to_seat):
        return MailKind.EVENT
    if not allowed:
        is_known = envelope.get("source") == HUMAN or envelope.get("source_session")
        return MailKind.STRANGER if is_known else MailKind.NAMELESS
    if not whole_text(envelope).strip():
        return MailKind.EMPTY
    if to_seat and busy:
        return MailKind.STEER if busy == 1 else MailKind.AMBIGUOUS
    # Thanks for an answer must not become a task, whose answer would be thanked in turn.
    return MailKind.REPLY if to_seat and envelope.get("in_reply_to") else MailKind.TASK


def names_among(senders: Collection[str]) -> list[str]:
    """A session chooses its own id and name, so one called `human` or `role:x` is neither."""
    return [sender for sender in senders if sender != HUMAN and not sender.startswith(ROLE)]


def meant_for(envelope: Envelope, senders: Collection[str]) -> Collection[str]:
    """Those of `senders` that could be its sender. Another member is named, as in `ann:lead`."""
    member = other_member(envelope)
    if not member:
        return senders
    return [sender for sender in senders if sender.lower().startswith((f"{member}:", ROLE))]


def is_listed(envelope: Envelope, senders: Collection[str]) -> bool:
    """Whether `senders` has its sender as `human`, by id, or by role."""
    senders = meant_for(envelope, senders)
    if envelope.get("source") == HUMAN:
        return HUMAN in senders
    if envelope.get("source_session") in names_among(senders):
        return True
    return any(ROLE + role in senders for role in envelope.get("sender", {}).get("roles", ()))


def is_from(envelope: Envelope, address: Resolved) -> bool:
    if envelope.get("reply_to") == address["inbox"]:
        return True
    return "session" in address and address["session"]["session_id"] == envelope.get(
        "source_session"
    )


def has_title(envelope: Envelope, titles: Collection[str]) -> bool:
    return _fold(envelope.get("sender", {}).get("title", "")) in map(_fold, titles)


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
