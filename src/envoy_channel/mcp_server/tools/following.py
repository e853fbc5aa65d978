"""What `envoy_subscribe` asks the hub about GitHub and Slack, before and after it follows."""

from envoy_channel.cards import framing
from envoy_channel.protocol import sources, subjects
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.protocol.sources import SourcesRequest
from envoy_channel.session.session import Session
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError

_FED_FROM_OUTSIDE = (sources.GITHUB_TOPICS, sources.SLACK_TOPICS, *sources.OTHER_TOPICS)


async def topics_to_follow(session: Session, written: list[str]) -> list[str]:
    """The topic for each entry. The hub first publishes what earlier followers of it missed."""
    if any("github." in text for text in written):
        return await _ask_for_topics(session, written)
    return await topics_for(session, written)


async def topics_for(session: Session, written: list[str]) -> list[str]:
    """The topic for each entry. Only our hub can look up a number or a branch."""
    if any(map(sources.reference, written)):
        return await _ask_for_topics(session, written)
    return list(map(subjects.rooted, written))


async def add_state(session: Session, topics: list[str], result: Json) -> None:
    """Add how `topics` stand, and which of them nothing can feed, to a tool's result.

    Call it after following them, so that nothing falls between this state and the first event.
    """
    if not any(topic.startswith(_FED_FROM_OUTSIDE) for topic in topics):
        return
    request = SourcesRequest(session_id=session.id, topics=topics)
    try:
        answer = await session.link.call(lambda hub: sources.state(hub, request))
    except HubError as error:
        if error.status == 404:  # Legion's listener, which gives warnings of its own.
            return
        answer = {"state": {}, "warnings": [f"their sources were not checked: {error}"]}
    if answer["state"]:  # It has names that others chose, such as those of a fork's checks.
        result["state"] = jsontext.parse(framing.defuse(jsontext.compact(answer["state"])))
    if answer["warnings"]:
        result["warnings"] = [*result.get("warnings", ()), *answer["warnings"]]


async def _ask_for_topics(session: Session, written: list[str]) -> list[str]:
    request = SourcesRequest(session_id=session.id, topics=written)
    try:
        return (await session.link.call(lambda hub: sources.resolve(hub, request)))["topics"]
    except HubError as error:
        if error.status in (400, 504):
            raise
    return [_topic_as_written(text) for text in written]


def _topic_as_written(text: str) -> str:
    reference = sources.reference(text)
    if reference is None:
        return subjects.rooted(text)
    if not reference.kind:
        raise EnvoyError(f"the listener cannot look up {text!r}; give a URL or a topic")
    return sources.everything_about(reference.repo, reference.kind, reference.number)
