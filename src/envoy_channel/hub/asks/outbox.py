"""Publishing the envelopes that writes have queued.

A row is deleted only once the bus has stored it. A crash in between publishes it again, and the
bus drops that repeat by its key.
"""

import json
import logging
from typing import cast

from envoy_channel.hub import services
from envoy_channel.hub.asks.database import AsksDatabase
from envoy_channel.hub.asks.store import Tables
from envoy_channel.protocol.envelope import Envelope
from envoy_channel.util import errors

log = logging.getLogger(__name__)

_BATCH = 100


async def drain(database: AsksDatabase, hub: services.Services) -> None:
    """Send all that is queued, by an earlier process too, and wait for the next write."""
    written = database.next_write()
    while database.exists and await _send_batch(database, hub):
        pass
    await written.wait()


async def _send_batch(database: AsksDatabase, hub: services.Services) -> bool:
    """Whether more may be waiting."""
    rows = await database.work(_oldest)
    sent = 0
    try:
        for number, text in rows:
            await _publish(hub, cast(Envelope, json.loads(text)))
            sent = number
    finally:
        if sent:
            await database.work(
                lambda store: store.run("DELETE FROM outbox WHERE id <= ?", sent).close()
            )
    return len(rows) == _BATCH


def _oldest(store: Tables) -> list[tuple[int, str]]:
    return store.run("SELECT id, envelope FROM outbox ORDER BY id LIMIT ?", _BATCH).fetchall()


async def _publish(hub: services.Services, envelope: Envelope) -> None:
    try:
        await hub.publish(envelope)
    except errors.Refusal as refusal:
        if refusal.status not in (400, 413):
            raise
        # No later try can succeed, and waiting for one would hold up every other answer. The
        # event itself stays in the database, where `dispatch answers` and `dispatch read` find it.
        log.error("%s cannot go to %s: %s", envelope["event_id"], envelope["topic"], refusal)
