"""Recording an event, with the envelopes that will announce it, in the write's own transaction."""

from envoy_channel.hub.asks import events
from envoy_channel.hub.asks.call import ApiCall
from envoy_channel.hub.asks.events import Audience
from envoy_channel.hub.asks.rules import session_of
from envoy_channel.hub.asks.store import encode
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json

_NOBODY = Audience()


def next_event_id(call: ApiCall) -> int:
    # Ids follow the clock. A counter would go back when a backup is restored, and the bus would
    # then drop new answers as repeats of old ones.
    last: int = call.store.value("SELECT max(id) FROM events") or 0
    return max(last + 1, int(call.moment.timestamp() * 1_000_000))


def last_seq(call: ApiCall, issue_key: str | None) -> int:
    return call.store.value("SELECT max(seq) FROM events WHERE issue_key IS ?", issue_key) or 0


def record(
    call: ApiCall, issue: Json | None, kind: str, payload: Json, audience: Audience = _NOBODY
) -> Json:
    """Store an event and queue it for everyone it concerns. One on no issue is only stored."""
    key = issue["key"] if issue else None
    event = {
        "id": next_event_id(call),
        "issue_key": key,
        "seq": last_seq(call, key) + 1,
        "type": kind,
        "actor": call.actor,
        "notify": events.notifies(kind, payload, call.actor),
        "created_at": call.now,
        "payload": payload,
    }
    call.store.run("INSERT INTO events (id, doc) VALUES (?, ?)", event["id"], encode(event))
    call.events.append(event)
    if issue:
        routed_to = call.holder(issue["route"]) if issue["route"] else None
        claimant = session_of(issue["claim"] and issue["claim"]["actor"])
        audience = audience.renamed(call.heir)
        for topic in events.topics(event, audience, routed_to, claimant and call.heir(claimant)):
            send(call, event, topic, audience)
    return event


def send(
    call: ApiCall, event: Json, topic: str, audience: Audience, delivery: Json | None = None
) -> None:
    envelope = events.envelope(event, topic, delivery)
    call.store.run("INSERT INTO outbox (envelope) VALUES (?)", encode(envelope))
    session = topic.removeprefix(subjects.INBOXES)
    if session != topic and (relation := events.relation(event, session, audience)):
        payload = event["payload"]
        call.store.run(
            "INSERT OR REPLACE INTO heard VALUES (?, ?, ?, ?, ?, ?)",
            session,
            payload["id"],
            event["type"].partition(".")[0],
            relation,
            "previous_answer" in payload,
            call.now,
        )
