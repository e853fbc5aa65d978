"""What our hub adds to Dispatch's API."""

import json

DEFAULT_PROJECT = "INBOX"
DEFAULT_ISSUE = "INBOX-1"
"""Always there and always open, so that a first ask needs no project and no issue."""

NOT_SERVED = "NOT_SERVED"
"""The code of a refusal for a part of Dispatch that the hub does not have. Never worth a retry."""


def choices_text(selected: list[str]) -> str:
    """The chosen options on one line. They are quoted if a comma would not tell them apart."""
    if any(mark in label for label in selected for mark in ',;"'):
        return ", ".join(json.dumps(label, ensure_ascii=False) for label in selected)
    return ", ".join(selected)


def answer_text(selected: list[str], text: str | None) -> str:
    """An answer on one line, with its choices and its note kept apart."""
    if selected and text:
        return f"{choices_text(selected)}; note: {text}"
    return text or choices_text(selected)
