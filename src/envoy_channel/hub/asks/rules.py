"""The life of an ask, with no I/O and no clock.

    open --a person answers--> answered --that person answers again--> answered
    open --anyone resolves it, or its issue closes--> resolved

Replies leave an ask open and only change whose turn it is.
"""

from envoy_channel.hub.asks.fields import Fields, quoted
from envoy_channel.hub.asks.refusal import Refusal
from envoy_channel.protocol.envelope import URGENCIES
from envoy_channel.protocol.http import Json

MAX_QUESTION = 2000
MAX_OPTIONS = 8
MAX_LABEL = 2000
MAX_BODY = 32000
WORDING = ("question", "options", "multiple", "urgency")


def session_of(actor: Json | None) -> str | None:
    return actor["id"] if actor and actor["kind"] == "session" else None


def wording(body: Fields) -> Json:
    """What a new ask puts to the person."""
    return {key: _word(body, key) for key in WORDING}


def _word(body: Fields, key: str) -> object:
    match key:
        case "question":
            return body.text(key, MAX_QUESTION)
        case "multiple":
            return body.get(key, bool) or False
        case "urgency":
            return body.choice(key, URGENCIES, "med")
    options = [_option(item) for item in body.items(key, MAX_OPTIONS)]
    if len({option["label"] for option in options}) < len(options):
        raise body.invalid("two options have the same label")
    return options


def _option(item: object) -> Json:
    fields = Fields(item, "INVALID_ASK", "each option")
    option = {"label": fields.text("label", MAX_LABEL).strip()}
    for key in ("description", "id"):
        if text := fields.optional_text(key, MAX_QUESTION):
            option[key] = text
    fields.refuse_unread()
    return option


def edit(ask: Json, body: Fields, now: str, *, allowed: bool) -> Json:
    if ask["state"] != "open":
        raise Refusal(409, "ASK_NOT_OPEN", f"the ask is {ask['state']} and cannot be edited")
    if not allowed:
        raise Refusal(403, "NOT_AUTHOR", "only the session that asked can edit the ask")
    changes = {key: _word(body, key) for key in WORDING if key in body}
    if not changes:
        raise body.invalid(f"give at least one of {', '.join(WORDING)}")
    return {**ask, **changes, "edited_at": now}


def resolve(ask: Json, kind: str, reason: str, actor: Json, now: str) -> Json:
    if ask["state"] != "open":
        raise Refusal(409, f"ASK_{ask['state'].upper()}", f"the ask is already {ask['state']}")
    resolution = {"kind": kind, "reason": reason, "actor": actor, "at": now}
    return {**ask, "state": "resolved", "resolution": resolution}


def reopen(ask: Json) -> Json:
    return {**{key: value for key, value in ask.items() if key != "resolution"}, "state": "open"}


def answer(ask: Json, body: Fields, person: str, now: str) -> Json:
    _check_answerable(ask, body, person)
    selected = body.texts("selected", MAX_OPTIONS, MAX_LABEL)
    text = body.optional_text("text", MAX_BODY)
    labels = [option["label"] for option in ask["options"]]
    if unknown := [label for label in selected if label not in labels]:
        raise body.invalid(f"{quoted(unknown[0])} is not one of the ask's options")
    if len(set(selected)) < len(selected):
        raise body.invalid("an option is selected twice")
    if len(selected) > 1 and not ask["multiple"]:
        raise body.invalid("this ask takes one option only")
    if not selected and not text:
        raise body.invalid("select an option or write an answer")
    given = {"user": person, "selected": selected, "text": text, "at": now}
    return {**ask, "state": "answered", "answer": given}


def _check_answerable(ask: Json, body: Fields, person: str) -> None:
    # Without this an agent could reword a question between its being read and being approved.
    if "expected_edited_at" not in body:
        raise Refusal(
            400, "ASK_REVISION_REQUIRED", "expected_edited_at is required; null if never edited"
        )
    earlier, replaces = ask["answer"], body.get("expected_answer_at", str)
    if ask["state"] == "resolved":
        raise Refusal(409, "ASK_RESOLVED", "the ask was resolved and needs no answer")
    if earlier and not replaces:
        raise Refusal(409, "ASK_CLOSED", "the ask is already answered")
    if body.get("expected_edited_at", str) != ask["edited_at"]:
        raise Refusal(409, "ASK_EDITED", "the ask was edited after you read it; read it again")
    if replaces != (earlier and earlier["at"]):
        raise Refusal(409, "ASK_ANSWER_CHANGED", "the answer changed after you read it")
    if earlier and earlier["user"] != person:
        raise Refusal(403, "NOT_ANSWERER", "only the person who answered can change the answer")


def waiting_on(last_reply: Json | None) -> str:
    return (last_reply and last_reply["turn"]) or "human"
