"""What a card says about a Dispatch event."""

import re
import shlex
from typing import Any

from envoy_channel.cards.dispatch_events import DispatchEvent, member
from envoy_channel.cards.layout import head
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.protocol.http import Json

# The payload's keys that are worth the model's attention, by type or by the type's first word.
_KEPT = {
    "issue": "title labels status priority route changed ancestors forced",
    "message": "id body target in_reply_to reply_body thread_target author reply_block",
    "artifact.created": "artifact",
    "artifact.version": "artifact_id name version diff",
    "child.status": "child_key from to",
}
_KEPT_WITHIN = {"artifact": "id slug name", "version": "number summary"}


def plain_line(event: DispatchEvent) -> str | None:
    """A change to what this session follows takes one line instead of a card."""
    owner = head(_owner(event) or "unknown")
    who = head(member(event.payload, "by").get("id") or "someone")
    ask = head(event.payload.get("ask_id", "unknown"))
    if event.type == "subscription.removed":
        return f"Unsubscribed from {owner} by {who}"
    if event.type == "ask.follower_added":
        stop = shlex.join(["dispatch", "follow", "--ask", ask, "--action", "unfollow"])
        return f"Now following ask {ask} on {owner} (added by {who}). To stop: {stop}"
    if event.type == "ask.follower_removed":
        return f"No longer following ask {ask} on {owner} (removed by {who})."
    return None


def references(event: DispatchEvent, envelope: Envelope, *, has_dispatch: bool) -> Json:
    """What the event answers, and how to answer it. `has_dispatch` is as for `render`."""
    fields: Json = {}
    if parent := envelope.get("in_reply_to"):
        if event.type.startswith("ask.") or event.payload.get("ask_id"):
            parent = _reference(event, "ask", parent)
        elif event.type.startswith("message."):
            parent = _reference(event, "message", parent)
        fields["re"] = parent
    ask = event.payload.get("ask_id")
    if not has_dispatch and event.type == "comment.created" and ask and event.issue_key:
        arguments = {"issue": event.issue_key, "ask_id": ask, "question": "..."}
        fields["reply_with"] = {"tool": "envoy_ask", "args": arguments}
    elif words := _reply_words(event):
        fields["reply_with"] = {"command": shlex.join(["dispatch", *words, "--body", "..."])}
    return fields


def body(event: DispatchEvent, *, refers: bool, ours: bool) -> Json:
    """`refers` says that the card's `re` already names the ask. `ours` is as for `render`."""
    payload = event.payload
    block: Json = {"owner": _owner(event), "type": event.type, "actor": event.actor}
    if event.type.startswith("ask.") and "opened_event_id" in payload:
        block["ask"] = None if refers else _reference(event, "ask", payload.get("id"))
        block |= _ask(event.type, payload, ours=ours)
    elif event.type == "comment.created" and payload.get("ask_id"):
        block |= {
            "ask": None if refers else _reference(event, "ask", payload["ask_id"]),
            "question": _head(payload.get("ask_question")),
            "reply": payload.get("body"),
            "state": payload.get("ask_state"),
            "waiting_on": payload.get("ask_waiting_on"),
        }
    elif event.type == "artifact.human_edited":
        block["edit"] = _edit(payload)
    else:
        block["payload"] = _trimmed(event.type, payload)
    fields: Json = {"dispatch": {k: v for k, v in block.items() if v is not None}}
    if payload.get("body_truncated") or payload.get("payload_omitted"):
        kind = "comments" if event.type.startswith("comment.") else "messages"
        fields["body_note"] = f"the body is cut; GET /api/v1/{kind}/{payload.get('id')} has it all"
    return fields


def appendix(event: DispatchEvent) -> str:
    """A person's edit follows the card as a diff."""
    diff = event.payload.get("diff")
    if event.type != "artifact.human_edited" or not isinstance(diff, str) or not diff:
        return ""
    fence = "`" * (max(map(len, re.findall("``+", diff)), default=2) + 1)
    cut = "\nThe diff is cut; `dispatch doc-read` shows the document."
    note = cut if event.payload.get("diff_truncated") else ""
    return f"\n\n{fence}diff\n{diff.rstrip()}\n{fence}{note}"


def _owner(event: DispatchEvent) -> str | None:
    """The issue or document that the event belongs to."""
    document = " / ".join(event.document or ())
    return event.issue_key or document or event.artifact_id


def _reference(event: DispatchEvent, kind: str, item: Any) -> str:
    if event.issue_key:
        return f"dispatch://{event.issue_key}/{kind}/{item}"
    if event.document and kind == "ask":
        return f"dispatch://{event.document[0]}/artifact/{event.document[1]}/ask/{item}"
    return str(item)


def _reply_words(event: DispatchEvent) -> list[str] | None:
    """The arguments of the `dispatch` command that answers the event, if one does."""
    item = event.payload.get("id")
    ask = event.payload.get("ask_id")
    owner = ["--issue", event.issue_key] if event.issue_key else []
    if not isinstance(item, str):
        return None
    if event.type == "message.created" and event.mode:
        return ["message", *owner, "--in-reply-to", item]
    if event.document and not owner:
        owner = ["--project", event.document[0], "--artifact", event.document[1]]
    if event.type == "comment.created" and owner:
        parent = ["--reply-to-ask", str(ask)] if ask else ["--reply-to", item]
        return ["comment", *owner, *parent]
    return None


def _ask(kind: str, ask: Json, *, ours: bool) -> Json:
    fields: Json = {"question": _head(ask.get("question"))}
    if kind in ("ask.opened", "ask.edited"):
        document = member(ask, "anchor_artifact") or member(ask, "block_artifact")
        labels = [o.get("label") for o in _items(ask, "options") if isinstance(o, dict)]
        fields |= {
            "options": labels or None,
            "quote": _head(member(ask, "anchor").get("quote")),
            "document": "/".join(map(str, _only(document, "project slug").values())) or None,
            "previous": _head(member(ask, "previous").get("question")),
        }
    elif kind == "ask.answered":
        fields |= {
            name: _answer(member(ask, name), ours=ours) for name in ("answer", "previous_answer")
        }
    elif kind == "ask.resolved":
        parts = _only(member(ask, "resolution"), "kind reason").values()
        fields["resolved"] = ": ".join(str(part) for part in parts if part) or None
    return fields


def _answer(answer: Json, *, ours: bool) -> Json | str | None:
    """The original runs choices and note together, which is ambiguous if there are several."""
    selected = list(map(str, _items(answer, "selected")))
    note = answer.get("text")
    if ours and len(selected) + bool(note) > 1:
        return {"selected": selected, "note": note} if note else {"selected": selected}
    parts = (", ".join(selected), note)
    return " - ".join(str(part) for part in parts if part) or None


def _edit(edit: Json) -> str:
    editors = (e.get("id") if isinstance(e, dict) else e for e in _items(edit, "editors"))
    versions = f"v{edit.get('from_version')} to v{edit.get('to_version')}"
    return f"{edit.get('name')} {versions}, edited by {', '.join(map(str, editors)) or 'someone'}"


def _trimmed(kind: str, payload: Json) -> Json:
    kept = _KEPT.get(kind) or _KEPT.get(kind.partition(".")[0])
    if kept is None:
        return payload
    trimmed = _only(payload, kept)
    for name, within in _KEPT_WITHIN.items():
        if member(trimmed, name):
            trimmed[name] = _only(trimmed[name], within)
    return trimmed or payload


def _only(fields: Json, names: str) -> Json:
    return {name: fields[name] for name in names.split() if name in fields}


def _items(holder: Json, name: str) -> list[Any]:
    value = holder.get(name)
    return value if isinstance(value, list) else []


def _head(text: Any) -> str | None:
    return head(text) if text else None
