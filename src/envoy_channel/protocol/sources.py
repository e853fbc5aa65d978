"""Our hub's routes about GitHub and Slack, and the ways in which a model names a pull request."""

import re
from typing import Literal, NamedTuple, TypedDict

from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Exchange
from envoy_channel.protocol.hub_api import HubApi
from envoy_channel.protocol.records import SessionId

GITHUB_TOPICS = "notifications.github."
SLACK_TOPICS = "notifications.slack."
OTHER_TOPICS = ("notifications.ghostwispr.", "notifications.whatsapp.")
"""Only Legion's listener has a source for these."""
SECONDS = 30.0
"""How long a caller waits. The hub may have to ask GitHub several times."""

Level = Literal["ok", "note", "fault"]

_URL = re.compile(
    r"https?://(?:www\.)?([\w.-]+)(?::\d+)?/([\w.-]+/[\w.-]+)/(pull|issues)/(\d{1,10})(?:[/?#].*)?",
    re.ASCII | re.IGNORECASE,
)
_NUMBER = re.compile(r"(?:pr ?#?|([\w.-]+/[\w.-]+)#|#)?(\d{1,10})", re.ASCII | re.IGNORECASE)


class Reference(NamedTuple):
    """What was written in place of a topic. With no number, it is the session's own branch."""

    host: str = ""
    repo: str = ""
    """As `owner/name`. Empty for the project's own."""
    kind: str = ""
    """`pr` or `issue`. Empty when only GitHub can tell."""
    number: int = 0


class SourcesRequest(TypedDict):
    session_id: SessionId
    topics: list[str]


class ResolvedTopics(TypedDict):
    topics: list[str]


class SourcesState(TypedDict):
    state: dict[str, dict[str, object]]
    """By topic: how the pull request, issue or workflow runs stand now."""
    warnings: list[str]
    """For each topic that nothing can feed, the cause and the remedy."""


class SourceHealth(TypedDict):
    source: str
    level: Level
    detail: str


def resolve(hub: HubApi, request: SourcesRequest) -> Exchange[ResolvedTopics]:
    """The topic for each URL, number or topic. Call it before following them."""
    return hub.call("POST", "/v1/sources/resolve", request, attempts=1, timeout=SECONDS)


def state(hub: HubApi, request: SourcesRequest) -> Exchange[SourcesState]:
    """How topics that were just followed stand, and which of them nothing can feed."""
    return hub.call("POST", "/v1/sources/state", request, attempts=1, timeout=SECONDS)


def health(hub: HubApi) -> Exchange[list[SourceHealth]]:
    return hub.call("GET", "/v1/sources", answer=list, attempts=1, timeout=SECONDS)


def reference(text: str) -> Reference | None:
    """None unless `text` is a URL, `7`, `#7`, `owner/name#7` or `this branch`."""
    text = text.strip()
    if url := _URL.fullmatch(text):
        kind = "pr" if url[3].lower() == "pull" else "issue"
        return Reference(url[1].lower(), url[2], kind, int(url[4]))
    numbered = _NUMBER.fullmatch(text)
    if numbered and int(numbered[2]):
        return Reference(repo=numbered[1] or "", number=int(numbered[2]))
    return Reference() if text.lower() == "this branch" else None


def everything_about(repo: str, kind: str, name: object) -> str:
    """The pattern that follows all of one pull request, issue or branch."""
    words = (*repo.split("/"), kind, str(name))
    return GITHUB_TOPICS + ".".join(map(subjects.segment, words)) + ".>"
