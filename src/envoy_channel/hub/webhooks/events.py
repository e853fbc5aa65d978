"""An event from outside and the envelopes that carry it; and notices about its source."""

import hashlib
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from envoy_channel.hub.services import Services
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope, summarise
from envoy_channel.util import clock, jsontext
from envoy_channel.util.text import head, one_line

PATIENCE_SECONDS = 300
"""How long a source's failure goes untold, if it may pass by itself."""
MAX_TEXT = 16_000
"""For each field. The event links to the rest."""


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened on GitHub or in Slack, as sessions are told of it."""

    topics: Sequence[str]
    """The most specific first, since a session that follows several is shown the first copy."""
    summary: str
    payload: Mapping[str, object]
    outsider: str = ""
    """A label, when the text is by someone who is not part of the project."""
    quiet: bool = False

    @property
    def wakes(self) -> bool:
        return not (self.quiet or self.outsider)


def topic(*names: str) -> str:
    """Each name becomes one word of the topic, whatever it holds."""
    words = (re.sub(r"[\s\x00-\x1f\x7f]", "_", subjects.segment(n)) for n in names)
    return subjects.ROOT + ".".join(word or "unknown" for word in words)


def envelopes(source: str, delivery: str, event: Event, *, now_ms: int) -> list[Envelope]:
    """One for each topic. A repeated `delivery` gives the same ids, on any hub."""
    key = f"{source}.{delivery}"
    digest = hashlib.sha256(key.encode()).hexdigest()
    payload = {"warning": event.outsider, **event.payload}
    kept = {name: _capped(value) for name, value in payload.items() if value != ""}
    if any(kept.get(name) != payload[name] for name in ("body", "text") if name in kept):
        kept["body_truncated"] = "true"
    label = f"[{event.outsider}] " if event.outsider else ""
    shared: Envelope = {
        "event_id": digest[:32],
        "trace_id": digest[32:],
        "source": source,
        "source_event_id": delivery,
        "dedupe_key": key,
        "issued_at": now_ms,
        "payload_summary": summarise(label + one_line(event.summary[:1000])),
        "payload": jsontext.compact(kept),
    }
    if not event.wakes:
        shared["urgency"] = "low"
    return [{**shared, "topic": name} for name in event.topics]


async def publish(services: Services, source: str, delivery: str, event: Event) -> None:
    for envelope in envelopes(source, delivery, event, now_ms=clock.now_ms()):
        await services.publish(envelope)


async def tell_of_failure(services: Services, session_id: str, what: object, why: object) -> None:
    """This wakes the session, which would otherwise wait for ever."""
    text = f"News of {what} has stopped: {why}. You still follow it, and the hub keeps trying."
    await services.publish(_notice(session_id, text))


async def end_following(services: Services, session_id: str, topics: list[str], why: str) -> None:
    """A session keeps its own list of topics, so it is asked to drop them."""
    notice = _notice(session_id, why)
    await services.publish({**notice, "urgency": "low", "unfollow": " ".join(topics)})


def _notice(session_id: str, text: str) -> Envelope:
    event_id = uuid.uuid4().hex
    return {
        "event_id": event_id,
        "trace_id": event_id,
        "source": "envoy",
        "source_event_id": event_id,
        "topic": subjects.inbox(session_id),
        "dedupe_key": f"agent.{session_id}.{event_id}",
        "issued_at": clock.now_ms(),
        "payload_summary": summarise(text),
        "payload": text,
    }


def _capped(value: object) -> object:
    return head(value, MAX_TEXT) if isinstance(value, str) else value
