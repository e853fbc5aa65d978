"""What asks.db holds. Each record is stored as the JSON that the API serves.

`protocol.dispatch_records` has what a client may count on from any server. The records here that
share a name with one of those have every key that the hub stores.

Times are RFC 3339 at a fixed width, so that they sort as text. A record with a `member` is private
to that member of a team.
"""

from datetime import UTC, datetime
from typing import Any, Literal, NotRequired, TypedDict

from envoy_channel.protocol import dispatch_records
from envoy_channel.protocol.dispatch_records import (
    Actor,
    AskAnswer,
    Claim,
    Components,
    ExternalLink,
    Resolution,
)
from envoy_channel.protocol.http import Json


class Project(dispatch_records.Project):
    created_by: NotRequired[Actor]


class Issue(TypedDict):
    key: str
    project: str
    number: int
    title: str
    status: str
    rank: int
    priority: int | None
    parent: str | None
    assignee: str | None
    claim: Claim | None
    route: str | None
    """`session:<id>` or `role:<name>`: who hears what people write on it."""
    labels: list[str]
    blocked_by: list[str]
    external_links: list[ExternalLink]
    repo: str | None
    resolved_repo: str | None
    components: Components
    primary_artifact_id: None
    created_by: Actor
    created_at: str
    updated_at: str
    closed_at: str | None


class Option(dispatch_records.Option):
    id: NotRequired[str]


class Ask(TypedDict):
    id: str
    issue_key: str
    author: Actor
    member: NotRequired[str]
    kind: str
    question: str
    options: list[Option]
    multiple: bool
    urgency: str
    anchor: None
    state: Literal["open", "answered", "resolved"]
    answer: AskAnswer | None
    resolution: NotRequired[Resolution]
    opened_event_id: int
    created_at: str
    edited_at: str | None


class Comment(TypedDict):
    """A comment on an issue, or with `ask_id` a reply under an ask."""

    id: str
    issue_key: str
    author: Actor
    member: NotRequired[str]
    body: str
    reply_to: str | None
    ask_id: str | None
    turn: str | None
    """Under an open ask, who is to speak next: `human` or `agent`."""
    resolved: bool
    resolved_by: Actor | None
    resolved_at: str | None
    created_at: str
    edited_at: str | None
    # What Dispatch's clients expect, and the hub never fills.
    mentions: list[Any]
    deliveries: list[Any]
    anchor: None
    suggestion: None


class Delivery(TypedDict):
    """The sending of a message to the session that it names."""

    message_id: str
    attempt: int
    delivery: str
    """How it asks to be shown: `aside`, `btw` or `steer`."""
    session_id: str
    envelope_id: str | None
    state: Literal["sent", "failed"]
    error: str | None
    reply_id: str | None
    created_at: str


class Message(TypedDict):
    """A message on an issue, or with no `issue_key` one between a person and a session."""

    id: str
    issue_key: str | None
    author: Actor
    member: NotRequired[str]
    body: str
    target: str | None
    in_reply_to: str | None
    thread_id: str
    deliveries: list[Delivery]
    created_at: str


class Event(TypedDict):
    id: int
    issue_key: str | None
    seq: int
    type: str
    actor: Actor
    member: NotRequired[str]
    notify: bool
    """Whether it should wake the sessions that its issue names."""
    created_at: str
    payload: Json
    """The record that it is about, whose keys depend on `type`."""


HUB: Actor = {"kind": "system", "id": "hub"}


def stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def epoch_ms(stamp: str) -> int:
    return int(datetime.fromisoformat(stamp).timestamp() * 1000)


def session_of(actor: Actor | None) -> str | None:
    return actor["id"] if actor and actor["kind"] == "session" else None


def new_issue(project: str, number: int, title: str, actor: Actor, now: str) -> Issue:
    return {
        "key": f"{project}-{number}",
        "project": project,
        "number": number,
        "title": title,
        "status": "triage",
        "rank": number,
        "priority": None,
        "parent": None,
        "assignee": None,
        "claim": None,
        "route": None,
        "labels": [],
        "blocked_by": [],
        "external_links": [],
        "repo": None,
        "resolved_repo": None,
        "components": {
            "mode": "inherit",
            "ids": [],
            "unknown": [],
            "reason": None,
            "inherited_from": None,
        },
        "primary_artifact_id": None,
        "created_by": actor,
        "created_at": now,
        "updated_at": now,
        "closed_at": None,
    }


def new_ask(ask_id: str, issue_key: str, question: str, author: Actor, now: str) -> Ask:
    return {
        "id": ask_id,
        "issue_key": issue_key,
        "author": author,
        "kind": "question",
        "question": question,
        "options": [],
        "multiple": False,
        "urgency": "med",
        "anchor": None,
        "state": "open",
        "answer": None,
        "opened_event_id": 0,
        "created_at": now,
        "edited_at": None,
    }
