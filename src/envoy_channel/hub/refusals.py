"""Refusals of a field that has the right type and the wrong content."""

from envoy_channel.protocol import subjects
from envoy_channel.util.errors import Refusal


def bad_field(name: str, problem: str, status: int = 400) -> Refusal:
    return Refusal(status, f"{name} {problem}", expected=[name])


def check_topic(text: str, field: str, *, pattern: bool) -> None:
    check = subjects.check_pattern if pattern else subjects.check_subject
    try:
        check(text)
    except subjects.BadSubject as error:
        too_long = len(text.encode(errors="replace")) > subjects.MAX_SUBJECT_BYTES
        raise Refusal(413 if too_long else 400, str(error), expected=[field]) from error


def check_rooted_topic(topic: str) -> None:
    """For a message's own topic."""
    check_topic(topic, "topic", pattern=False)
    if not topic.startswith(subjects.ROOT):
        raise bad_field("topic", f"must start with {subjects.ROOT}")
