"""Publishing the envelopes that writes have queued.

A row is deleted only once the bus has stored it. A crash in between publishes it again, and the
bus drops that repeat by its key.
"""

import logging

from envoy_channel.hub.asks.database import AsksDatabase
from envoy_channel.hub.asks.tables import Tables
from envoy_channel.hub.services import Services
from envoy_channel.protocol import envelope as envelopes
from envoy_channel.util.errors import Refusal

log = logging.getLogger(__name__)

_BATCH = 100


async def drain(database: AsksDatabase, hub: Services) -> None:
    """Send all that is queued, by an earlier process too, and wait for the next write."""
    written = database.next_write()
    while database.exists and await _send_batch(database, hub):
        pass
    await written.wait()


async def _send_batch(database: AsksDatabase, hub: Services) -> bool:
    """Whether more may be waiting."""
    rows = await database.work(_oldest)
    sent = 0
    try:
        for number, data in rows:
            await _publish(hub, number, data)
            sent = number
    finally:
        if sent:
            await database.work(
                lambda tables: tables.run("DELETE FROM outbox WHERE id <= ?", sent).close()
            )
    return len(rows) == _BATCH


def _oldest(tables: Tables) -> list[tuple[int, bytes]]:
    sql = "SELECT id, CAST(envelope AS BLOB) FROM outbox ORDER BY id LIMIT ?"
    return tables.run(sql, _BATCH).fetchall()


async def _publish(hub: Services, number: int, data: bytes) -> None:
    """A row that no later try could send is given up, or it would hold up every other answer.

    Its event stays in the database, where `dispatch answers` and `dispatch read` find it.
    """
    envelope = envelopes.read(data).envelope
    if not (envelope.get("event_id") and envelope.get("topic")):
        log.error("asks.db: row %d of the outbox is damaged, and is not sent", number)
        return
    try:
        await hub.publish(envelope)
    except Refusal as refusal:
        if refusal.status not in (400, 413):
            raise
        log.error("%s cannot go to %s: %s", envelope["event_id"], envelope["topic"], refusal)
