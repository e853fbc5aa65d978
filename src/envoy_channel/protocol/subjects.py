"""NATS subjects: their families, wildcards and limits."""

import re
from collections.abc import Iterable

from envoy_channel.util.errors import EnvoyError

ROOT = "notifications."
INBOXES = "notifications.agent."
ROLES = "notifications.role."
TEAMS = "notifications.team."
RELAYS = "notifications.envoy.deliver."
EXCEPTIONS = "notifications.envoy.exceptions."
MEMBERS = "notifications.envoy.member."
"""Then a member's name: what happens to their asks, stored for the history. Nobody follows it."""

PRIVATE_FAMILIES = (INBOXES, "notifications.legion.", EXCEPTIONS + INBOXES)
NOT_TOPICS = tuple(f"{ROOT}{family}.>" for family in ("agent", "legion", "role", "envoy"))
"""On a team, what only its recipient may hear. Every other subject under the root is shared."""
STORED_FAMILIES = (
    *PRIVATE_FAMILIES,
    "notifications.dispatch.",
    "notifications.github.",
    "notifications.slack.",
    "notifications.ghostwispr.",
    "notifications.whatsapp.",
)
MAX_SUBJECT_BYTES = 4032

ROLE_NAME = r"[a-z0-9][a-z0-9_-]*"
ROLE_RULE = "can hold only lower-case letters, digits, and - or _ after the first"
_TOKEN = r"[^.*>\s\x00-\x1f\x7f\ud800-\udfff]+"


class BadSubject(EnvoyError):
    """A subject, pattern or name that NATS cannot carry."""


def rooted(topic: str) -> str:
    """A topic as it is typed: its first word may be left out, and a role spelled as an address."""
    if topic.startswith("role:"):
        return role(topic.removeprefix("role:"))
    return ROOT + topic.removeprefix(ROOT)


def inbox(session_id: str) -> str:
    return INBOXES + session_id


def relay(session_id: str) -> str:
    return RELAYS + session_id


def role(name: str) -> str:
    return ROLES + name


def is_role(topic: str) -> bool:
    return topic.startswith(ROLES)


def is_stored(topic: str) -> bool:
    """Whether the stream keeps `topic`. A wildcard counts as an ordinary character."""
    return topic.startswith(STORED_FAMILIES) and topic not in STORED_FAMILIES


def is_private(topic: str, session_id: str) -> bool:
    """Whether following `topic` would reach mail meant for someone other than `session_id`."""
    if topic == inbox(session_id) and not _has_wildcard(session_id):
        return False
    return any(overlap(topic, family + ">") for family in (*PRIVATE_FAMILIES, MEMBERS))


def is_session_id(text: str) -> bool:
    """Whether an inbox can be named after `text`."""
    return len(text) <= 256 and re.fullmatch(r"[\w=/-]+(?:\.[\w=/-]+)*", text, re.ASCII) is not None


def is_token(text: str) -> bool:
    """Whether `text` is one literal token, as a session id must be to have a relay."""
    return re.fullmatch(_TOKEN, text) is not None


def overlap(one: str, other: str) -> bool:
    """Whether some subject matches both patterns; for a literal, whether the other matches it."""
    ones, others = one.split("."), other.split(".")
    for a, b in zip(ones, others, strict=False):
        if ">" in (a, b):
            return True
        if a != b and "*" not in (a, b):
            return False
    return len(ones) == len(others)


def check_pattern(pattern: str) -> None:
    """Refuse what cannot be subscribed to."""
    _check(
        pattern,
        rf"(?:(?:{_TOKEN}|\*)\.)*(?:{_TOKEN}|\*|>)",
        "use words joined by single dots, with no spaces; * stands for one word, and > at the end "
        "for all the rest",
    )


def check_subject(subject: str) -> None:
    """Refuse what cannot be published to."""
    _check(
        subject,
        rf"(?:{_TOKEN}\.)*{_TOKEN}",
        "use words joined by single dots, with no spaces and no wildcard",
    )


def _check(text: str, shape: str, advice: str) -> None:
    if len(text.encode(errors="replace")) > MAX_SUBJECT_BYTES:
        raise BadSubject(f"a topic can have at most {MAX_SUBJECT_BYTES} bytes")
    if not re.fullmatch(shape, text):
        raise BadSubject(f"{text!r} is not a valid topic: {advice}")


def expand(topics: Iterable[str]) -> list[str]:
    """Add `a.b` before each `a.b.>`, which NATS does not match against its own base."""
    expanded: dict[str, None] = {}
    for topic in topics:
        check_pattern(topic)
        base = topic.removesuffix(".>")
        if base != topic and not _has_wildcard(base):
            if "." not in base:
                raise BadSubject(f"{topic!r} is too wide: name at least two words before the >")
            expanded[base] = None
        expanded[topic] = None
    return list(expanded)


def segment(name: str) -> str:
    """An owner, repository, ref or timestamp as one token of a subject."""
    return re.sub(r"[. \t\r\n*>]", "_", name)


def _has_wildcard(text: str) -> bool:
    return "*" in text or ">" in text
