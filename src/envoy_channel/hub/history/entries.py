"""What the history keeps of a stored message, and what it is found by. No I/O and no clock."""

import functools
import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from envoy_channel.hub.directory.names import PERSON, ROLE, person_inbox
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, whole_text
from envoy_channel.protocol.history import Entry, Kind, Party
from envoy_channel.util import jsontext

EVERY_MEMBER = "*"
"""Stands for the member of an entry that the whole team may read."""


class Inbox(NamedTuple):
    """What the hub knows about an inbox."""

    name: str
    """Its address; the inbox itself, if it has none."""
    member: str
    lasting: str
    """The inbox of the session's name, if it has one; otherwise the inbox itself."""


Describe = Callable[[str], Inbox]


@dataclass(slots=True)
class Draft:
    """An entry before it has a position and a thread."""

    event_id: str
    kind: Kind
    at: int
    sender: Party
    recipient: Party
    text: str
    state: str | None = None
    in_reply_to: str | None = None
    details: dict[str, str] = field(default_factory=dict)
    """The fields of `Entry` that are only shown."""
    labels: set[str] = field(default_factory=set)
    answers: str | None = None
    """The id of the ask that this closes."""

    @property
    def replaces(self) -> bool:
        """Whether it is a better copy than an earlier one with its id.

        An answer goes to inboxes and then to its issue's topic, where it has no recipient.
        """
        return self.state is not None

    def add_labels(self, facet: str, values: Iterable[str | None]) -> None:
        for value in values:
            if value:
                self.labels.add(label(facet, value))


@functools.lru_cache(1024)
def label(facet: str, value: str) -> str:
    """One word for the search index, such that a filter is a word to look for.

    The facets are `kind`, `from`, `to`, `member`, `topic` and `thread`.
    """
    digest = hashlib.blake2s(value.encode(errors="replace"), digest_size=8).hexdigest()
    return f"{facet}{digest}0"  # A last digit keeps the index from taking an ending off it.


def draft(
    envelope: Envelope, subject: str, stored_at: int, tracked_id: str | None, describe: Describe
) -> Draft | None:
    """`tracked_id` is the id under which the message has a receipt; only direct mail has one."""
    event_id = tracked_id or envelope.get("event_id")
    if not event_id:
        return None
    entry = Draft(
        event_id,
        kind="event",
        at=stored_at,
        sender=_of_member(_sender(envelope, describe), envelope.get("member", "")),
        recipient={"kind": "topic", "name": _short(envelope.get("topic", subject))},
        text=whole_text(envelope),
        in_reply_to=envelope.get("in_reply_to"),
    )
    if envelope.get("urgency", "med") != "med":
        entry.details["urgency"] = envelope["urgency"]
    sender_session = envelope.get("source_session")
    entry.add_labels("from", [entry.sender.get("inbox"), sender_session])
    entry.add_labels("member", [envelope.get("member")])
    if tracked_id:
        _address(entry, envelope, subject.removeprefix(subjects.INBOXES), describe)
    if envelope.get("source") == "dispatch" and not _read_dispatch(entry, envelope, describe):
        return None
    if entry.kind == "event":
        entry.add_labels("topic", [entry.recipient["name"]])
        if envelope.get("source") != "dispatch":
            entry.add_labels("member", [EVERY_MEMBER])
    entry.add_labels("kind", [entry.kind])
    return entry


def seen_by(member: str, entry: Entry) -> Entry:
    """`entry` with another member's end of it named as `member` would write to it."""
    for party in (entry["sender"], entry["recipient"]):
        if party.get("member", member) != member:
            party["name"] = f"{party['member']}:{party['name']}"
    return entry


def _of_member(party: Party, member: str) -> Party:
    """Named as its own member calls it."""
    if not member:
        return party
    return {**party, "name": party["name"].removeprefix(f"{member}:"), "member": member}


def _short(topic: str) -> str:
    return topic.removeprefix(subjects.ROOT)


def _sender(envelope: Envelope, describe: Describe) -> Party:
    source = envelope.get("source", "unknown")
    if session := envelope.get("source_session"):
        inbox = envelope.get("reply_to", session)
        name = describe(inbox).name
        if name == inbox:  # The hub has forgotten it, or never knew it.
            name = envelope.get("sender", {}).get("title") or envelope.get("from_address", session)
        return {"kind": "session", "name": name, "inbox": inbox}
    inbox = envelope.get("reply_to", person_inbox(""))
    if source == "human":
        return {"kind": "person", "name": envelope.get("from_address", "person"), "inbox": inbox}
    if source == "agent":
        return {"kind": "script", "name": "script", "inbox": inbox}
    return {"kind": "service", "name": source}


def _address(entry: Draft, envelope: Envelope, inbox: str, describe: Describe) -> None:
    known = describe(inbox)
    entry.kind = "mail"
    entry.state = "stored"
    recipient: Party = {"kind": "session", "name": known.name, "inbox": inbox}
    entry.recipient = _of_member(recipient, known.member)
    if inbox.startswith(PERSON):
        entry.recipient["kind"] = "person"
    if subjects.is_role(topic := envelope.get("topic", "")):
        entry.add_labels("to", [ROLE + topic.removeprefix(subjects.ROLES)])
    entry.add_labels("to", [inbox])
    entry.add_labels("member", [known.member])


def _read_dispatch(entry: Draft, envelope: Envelope, describe: Describe) -> bool:
    """Put what somebody wrote in place of the event's JSON. False if it is not worth keeping."""
    content = jsontext.parse_object(envelope.get("payload", "")) or {}
    try:
        event = content.get("event", content)
        kind, payload = event["type"], event["payload"]
        if kind.startswith("ask.follower") or (content.get("quiet") and entry.kind == "event"):
            return False
        if event["issue_key"]:
            entry.details["issue_key"] = event["issue_key"]
        if kind.startswith("ask.") and kind != "ask.answered":
            _read_ask(entry, payload, describe)
        else:
            _set_author(entry, event["actor"], envelope.get("member", ""), describe)
            _read_writing(entry, kind, payload, describe)
    except (LookupError, TypeError, AttributeError):  # Another program's idea of such an event.
        entry.text = envelope.get("payload_summary", "")
    return True


def _read_ask(entry: Draft, ask: dict[str, Any], describe: Describe) -> None:
    """Each event about an ask holds all of it, so the entry is written anew each time."""
    options = "".join(f"\n- {option['label']}" for option in ask["options"])
    entry.text = f"{ask['question']}\n{options}" if options else ask["question"]
    entry.event_id = str(ask["id"])
    entry.kind = "ask"
    entry.state = str(ask["state"])
    entry.in_reply_to = None
    entry.labels.clear()
    member = _set_author(entry, ask["author"], ask.get("member", ""), describe)
    entry.recipient = {"kind": "person", "name": "person", "inbox": person_inbox(member)}
    entry.add_labels("to", [person_inbox(member)])


def _read_writing(entry: Draft, kind: str, payload: dict[str, Any], describe: Describe) -> None:
    if kind == "ask.answered":
        answer = payload["answer"]
        chosen = "\n".join(f"- {choice}" for choice in answer["selected"])
        entry.text = "\n\n".join(filter(None, [chosen, answer["text"]]))
        entry.details["about"] = payload["question"]
        entry.answers = str(payload["id"])
    elif "body" in payload:
        entry.text = str(payload["body"])
        if payload.get("ask_question"):
            entry.details["about"] = payload["ask_question"]
    else:
        entry.text = f"{kind.replace('.', ' ')}: {payload.get('title', '')}".removesuffix(": ")
    if "about" not in entry.details:
        return
    if entry.kind == "event":  # No session was sent it, so a session wrote it to its person.
        member = describe(entry.sender.get("inbox", "")).member
        entry.recipient = {"kind": "person", "name": "person", "inbox": person_inbox(member)}
    entry.kind = "answer"
    inbox = entry.recipient["inbox"]
    entry.add_labels("to", [inbox, describe(inbox).lasting])


def _set_author(entry: Draft, actor: dict[str, Any], stamp: str, describe: Describe) -> str:
    """Returns the author's member: the hub's `stamp`, unless this is from before it had members."""
    if actor["kind"] == "session":
        known = describe(actor["id"])
        member = stamp or known.member
        sender: Party = {"kind": "session", "name": known.name, "inbox": known.lasting}
        entry.sender = _of_member(sender, member)
        entry.add_labels("from", [actor["id"], known.lasting])
    else:
        member = stamp or describe(entry.recipient.get("inbox", "")).member
        entry.sender = {"kind": "person", "name": actor["id"], "inbox": person_inbox(member)}
        entry.add_labels("from", [person_inbox(member)])
    entry.add_labels("member", [member])
    return member
