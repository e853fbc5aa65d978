"""Recording an event, with the envelopes that will announce it, in the write's own transaction."""

from collections.abc import Mapping

from envoy_channel.hub.asks import events
from envoy_channel.hub.asks.call import ApiCall
from envoy_channel.hub.asks.events import Audience
from envoy_channel.hub.asks.records import Delivery, Event, Issue, session_of
from envoy_channel.hub.asks.tables import EVENTS
from envoy_channel.protocol import subjects
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.util import jsontext

_NOBODY = Audience()


def next_event_id(call: ApiCall) -> int:
    # Ids follow the clock. A counter would go back when a backup is restored, and the bus would
    # then drop new answers as repeats of old ones.
    last: int = call.tables.value("SELECT max(id) FROM events") or 0
    return max(last + 1, int(call.moment.timestamp() * 1_000_000))


def last_seq(call: ApiCall, issue_key: str | None) -> int:
    return call.tables.value("SELECT max(seq) FROM events WHERE issue_key IS ?", issue_key) or 0


def record(
    call: ApiCall,
    issue: Issue | None,
    kind: str,
    about: Mapping[str, object],
    audience: Audience = _NOBODY,
) -> Event:
    """Store an event and queue it for everyone it concerns. One on no issue is only stored.

    An event about a member's private record reaches only that member's sessions and history.
    """
    key = issue["key"] if issue else None
    payload = dict(about)
    event: Event = {
        "id": next_event_id(call),
        "issue_key": key,
        "seq": last_seq(call, key) + 1,
        "type": kind,
        "actor": call.actor,
        "notify": events.notifies(kind, payload, call.actor),
        "created_at": call.now,
        "payload": payload,
    }
    if private_to := about.get("member"):
        event["member"] = str(private_to)
    call.tables.save(EVENTS, event)
    call.events.append(event)
    if not issue:
        return event

    routed_to = call.holder(issue["route"]) if issue["route"] else None
    claimant = session_of(issue["claim"]["actor"]) if issue["claim"] else None
    audience = audience.renamed(call.current_id)
    # Inboxes go first: an agent is waiting on those.
    for session in events.recipients(
        event, audience, routed_to, claimant and call.current_id(claimant)
    ):
        if not private_to or call.roster.member_of(session) == private_to:
            send(call, event, session, audience)
    _queue(call, events.envelope(event, events.topic(event)))
    return event


def send(
    call: ApiCall, event: Event, session: str, audience: Audience, delivery: Delivery | None = None
) -> None:
    """Queue `event` for one session, and note a person's words for it to read back later."""
    _queue(call, events.envelope(event, subjects.inbox(session), delivery))
    if relation := events.relation(event, session, audience):
        call.tables.run(
            "INSERT OR REPLACE INTO heard VALUES (?, ?, ?, ?, ?, ?)",
            session,
            event["payload"]["id"],
            event["type"].partition(".")[0],
            relation,
            "previous_answer" in event["payload"],
            call.now,
        )


def _queue(call: ApiCall, envelope: Envelope) -> None:
    if call.member:
        envelope["member"] = call.member
    call.tables.run("INSERT INTO outbox (envelope) VALUES (?)", jsontext.compact(envelope))
