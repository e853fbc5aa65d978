"""The life of an ask, with no I/O and no clock.

    open --a person answers--> answered --that person answers again--> answered
    open --anyone resolves it, or its issue closes--> resolved
    resolved --its issue, whose closing withdrew it, opens again--> open

Replies leave an ask open and only change whose turn it is.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, cast

from pydantic import AfterValidator, Field, field_validator

from envoy_channel.hub.asks.inputs import (
    Body,
    Fields,
    NoDocuments,
    OptionalText,
    Prose,
    Text,
    limit,
    quoted,
)
from envoy_channel.hub.asks.records import Ask, Comment
from envoy_channel.protocol import asks
from envoy_channel.protocol.dispatch_records import Actor, AskAnswer, Resolution
from envoy_channel.protocol.records import Urgency
from envoy_channel.util.errors import Refusal

WORDING = ("question", "options", "multiple", "urgency")
_MOST_OPTIONS = 8
_Line = Annotated[Text, limit(2000)]


class _Option(Fields):
    label: Annotated[_Line, AfterValidator(str.strip)]
    description: Annotated[OptionalText, limit(2000)] = None
    id: Annotated[OptionalText, limit(2000)] = None


class Wording(Body):
    """What an ask puts to the person. An edit gives any part of it."""

    code = "INVALID_ASK"
    question: _Line = ""
    options: Annotated[list[_Option], limit(_MOST_OPTIONS)] = Field(default_factory=list)
    multiple: bool = False
    urgency: Urgency = "med"

    @field_validator("options")
    @classmethod
    def _labels_differ(cls, options: list[_Option]) -> list[_Option]:
        if len({option.label for option in options}) < len(options):
            raise ValueError("two options have the same label")
        return options


class NewAsk(Wording):
    question: _Line
    anchor: NoDocuments = None


class NewAnswer(Body):
    code = "INVALID_ANSWER"
    selected: Annotated[list[_Line], limit(_MOST_OPTIONS)] = Field(default_factory=list)
    text: Annotated[OptionalText, limit(32_000)] = None
    expected_edited_at: str | None = None
    """The ask's `edited_at` when the person read it."""
    expected_answer_at: str | None = None
    """The time of the answer that this one replaces."""


class NewResolution(Body):
    code = "INVALID_RESOLUTION"
    kind: Literal["retracted", "resolved"]
    reason: Prose


def reworded(ask: Ask, wording: Wording) -> Ask:
    given = wording.model_dump(include=set(filter(wording.has, WORDING)), exclude_none=True)
    return cast(Ask, {**ask, **given})


def edit(ask: Ask, wording: Wording, now: str, *, allowed: bool) -> Ask:
    if ask["state"] != "open":
        raise Refusal(409, f"the ask is {ask['state']} and cannot be edited", code="ASK_NOT_OPEN")
    if not allowed:
        raise Refusal(403, "only the session that asked can edit the ask", code="NOT_AUTHOR")
    if not any(map(wording.has, WORDING)):
        raise wording.invalid(f"give at least one of {', '.join(WORDING)}")
    return {**reworded(ask, wording), "edited_at": now}


def resolve(ask: Ask, kind: str, reason: str, actor: Actor, now: str) -> Ask:
    if ask["state"] != "open":
        raise Refusal(409, f"the ask is already {ask['state']}", code=f"ASK_{ask['state'].upper()}")
    resolution: Resolution = {"kind": kind, "reason": reason, "actor": actor, "at": now}
    return {**ask, "state": "resolved", "resolution": resolution}


def reopen(ask: Ask) -> Ask:
    reopened: Ask = {**ask, "state": "open"}
    del reopened["resolution"]
    return reopened


def answer(ask: Ask, new: NewAnswer, person: str, now: str) -> Ask:
    _check_answerable(ask, new, person)
    labels = [option["label"] for option in ask["options"]]
    for label in new.selected:
        if label not in labels:
            raise new.invalid(f"{quoted(label)} is not one of the ask's options")
    if len(set(new.selected)) < len(new.selected):
        raise new.invalid("an option is selected twice")
    if len(new.selected) > 1 and not ask["multiple"]:
        raise new.invalid("this ask takes one option only")
    if not new.selected and not new.text:
        raise new.invalid("select an option or write an answer")
    given: AskAnswer = {"user": person, "selected": new.selected, "text": new.text, "at": now}
    return {**ask, "state": "answered", "answer": given}


def _check_answerable(ask: Ask, new: NewAnswer, person: str) -> None:
    # Without this an agent could reword a question between its being read and being approved.
    if not new.has("expected_edited_at"):
        text = "expected_edited_at is required; null if never edited"
        raise Refusal(400, text, code="ASK_REVISION_REQUIRED")
    earlier = ask["answer"]
    if ask["state"] == "resolved":
        raise Refusal(409, "the ask was resolved and needs no answer", code="ASK_RESOLVED")
    if earlier and not new.expected_answer_at:
        raise Refusal(409, "the ask is already answered", code="ASK_CLOSED")
    if new.expected_edited_at != ask["edited_at"]:
        text = "the ask was edited after you read it; read it again"
        raise Refusal(409, text, code="ASK_EDITED")
    if new.expected_answer_at != (earlier["at"] if earlier else None):
        raise Refusal(409, "the answer changed after you read it", code="ASK_ANSWER_CHANGED")
    if earlier and earlier["user"] != person:
        text = "only the person who answered can change the answer"
        raise Refusal(403, text, code="NOT_ANSWERER")


def waiting_on(replies: Sequence[Comment]) -> str:
    """Whose turn it is under an open ask: `human` or `agent`."""
    return (replies[-1]["turn"] if replies else None) or "human"


def answer_text(answer: AskAnswer) -> str:
    return asks.answer_text(answer["selected"], answer["text"])
