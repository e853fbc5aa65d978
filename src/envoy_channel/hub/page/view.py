"""The state that the page draws, made from the hub's records. No I/O and no clock.

Texts pass through `printable`, since a right-to-left override misleads in a page as it does in a
terminal.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from envoy_channel.hub.asks.records import Actor, epoch_ms, session_of
from envoy_channel.hub.asks.rules import answer_text
from envoy_channel.hub.page.records import RECENT, PageRecords
from envoy_channel.hub.services import Mail
from envoy_channel.protocol.asks import DEFAULT_ISSUE
from envoy_channel.protocol.envelope import Envelope, whole_text
from envoy_channel.protocol.http import Json
from envoy_channel.util.text import head, printable

_LONGEST_MAIL = 4000
_MOST_STOPPED = 20


def state(
    person: str, stored: PageRecords, sessions: Sequence[Mapping[str, Any]], mail: Sequence[Mail]
) -> Json:
    names = _Names(person, sessions)
    receipts = {each.receipt["event_id"]: each.receipt["state"] for each in mail}
    # A direct message is shown from the store, where it is whole, and a comment that reached a
    # session is shown as that mail. So each appears once, and with its receipt.
    direct = {each["envelope_id"] for writing in stored.writings for each in writing["deliveries"]}
    entries = [_letter(each, names) for each in mail if each.receipt["event_id"] not in direct]
    mailed = {entry.get("record") for entry in entries}
    entries += [
        _writing(each, names, receipts) for each in stored.writings if each["id"] not in mailed
    ]
    issue = stored.issue
    return {
        "person": printable(person),
        "asks": [_ask(ask, names) for ask in stored.asks],
        "open_count": stored.open_count,
        "sessions": _sessions(sessions),
        "mail": sorted(entries, key=lambda entry: entry["at"])[-RECENT:],
        "issue": issue and {key: printable(issue[key]) for key in ("key", "title", "status")},
    }


class _Names:
    def __init__(self, person: str, sessions: Sequence[Mapping[str, Any]]) -> None:
        self._person = person
        self._titles = {row["session_id"]: row.get("title") for row in sessions}

    def session(self, id: str, last_title: str | None = None) -> Json:
        name = self._titles.get(id) or last_title or id
        return {"kind": "session", "id": id, "name": printable(head(name, 120))}

    def actor(self, actor: Actor) -> Json:
        if session := session_of(actor):
            return self.session(session, actor.get("origin", {}).get("session_title"))
        name = "You" if actor["id"] == self._person else printable(actor["id"])
        return {"kind": "person", "name": name}


def _ask(ask: Json, names: _Names) -> Json:
    title = ask["owner"]["issue"]["title"]
    return {
        **{key: ask[key] for key in ("id", "issue_key", "multiple", "urgency", "edited_at")},
        "waiting_on": ask["waiting_on"],
        "from": names.actor(ask["author"]),
        "at": epoch_ms(ask["created_at"]),
        "issue_title": None if ask["issue_key"] == DEFAULT_ISSUE else printable(title),
        "question": printable(ask["question"]),
        "options": [
            {
                "value": option["label"],
                "label": printable(option["label"]),
                "description": printable(option.get("description", "")),
            }
            for option in ask["options"]
        ],
        "replies": [
            {"from": names.actor(reply["author"]), "text": printable(reply["body"])}
            for reply in ask["thread"]
        ],
    }


def _sessions(rows: Sequence[Mapping[str, Any]]) -> list[Json]:
    """Running sessions by name, so that a heartbeat moves none; then the latest that stopped."""
    running = [_session(row) for row in rows if row.get("activity") != "stopped"]
    stopped = [_session(row) for row in rows if row.get("activity") == "stopped"]
    running.sort(key=lambda row: (row["name"].casefold(), row["id"]))
    return running + [row for at, row in enumerate(stopped) if at < _MOST_STOPPED or row["pending"]]


def _session(row: Mapping[str, Any]) -> Json:
    return {
        "id": row["session_id"],
        "name": printable(row.get("title") or row["session_id"]),
        "activity": row.get("activity", "connected"),
        "wakeable": row.get("wakeable", True),
        "pending": row.get("pending", 0),
        "roles": row.get("roles", []),
        **{key: printable(row.get(key, "")) for key in ("dir", "host", "note")},
    }


def _writing(writing: Json, names: _Names, receipts: Json) -> Json:
    delivery = next(iter(writing["deliveries"]), None)
    if delivery:
        to = names.session(delivery["session_id"] or writing["target"])
    elif key := writing["issue_key"]:
        to = {"kind": "issue", "id": key, "name": key}
    else:
        to = {"kind": "person", "name": "You"}
    receipt = delivery and (
        "failed" if delivery["error"] else receipts.get(delivery["envelope_id"])
    )
    return {
        "id": writing["id"],
        "from": names.actor(writing["author"]),
        "to": to,
        "at": epoch_ms(writing["created_at"]),
        "text": printable(writing["body"]),
        "issue_key": writing["issue_key"],
        "receipt": receipt,
    }


def _letter(mail: Mail, names: _Names) -> Json:
    envelope, receipt = mail
    source = envelope.get("source", "unknown")
    if session := envelope.get("source_session"):
        sender = names.session(session, envelope.get("sender", {}).get("title"))
    elif source == "human":
        sender = {"kind": "person", "name": "A person"}
    else:
        sender = {"kind": "service", "name": printable(source)}
    # A service's payload is data for the model; its summary is what was written for people.
    whole = whole_text(envelope) if source in ("agent", "human") else None
    return {
        "id": f"{receipt['event_id']} {receipt['recipient']}",
        "from": sender,
        "to": names.session(receipt["recipient"]),
        "at": envelope.get("issued_at") or receipt["stored_at"],
        "text": _cut(whole or envelope.get("payload_summary", "")),
        "receipt": receipt["state"],
        **(_event(envelope, names) if source == "dispatch" else {}),
    }


def _event(envelope: Envelope, names: _Names) -> Json:
    """Who did what, in the words that they wrote."""
    try:
        content = json.loads(envelope["payload"])
        event = content.get("event", content)
        payload = event["payload"]
        told = {"from": names.actor(event["actor"]), "issue_key": event["issue_key"]}
        if event["type"] == "ask.answered":
            told.update(about=payload["question"], text=answer_text(payload["answer"]))
        elif event["type"] in ("comment.created", "message.created", "message.answered"):
            about = payload.get("ask_question", "")
            told.update(about=about, text=payload["body"], record=str(payload["id"]))
        else:
            return told
        return {**told, "about": printable(head(told["about"], 200)), "text": _cut(told["text"])}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}  # No longer kept whole, or published by another program.


def _cut(text: str) -> str:
    return printable(head(text, _LONGEST_MAIL, "… (cut here)"))
