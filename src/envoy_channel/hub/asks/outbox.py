"""Publishing the envelopes that writes have queued.

A row is deleted only once the bus has stored it. A crash in between publishes it again, and the
bus drops that repeat by its key.
"""

import asyncio
import json
import logging
from typing import cast

from envoy_channel.errors import EnvoyError
from envoy_channel.hub import services
from envoy_channel.hub.asks.desk import Desk
from envoy_channel.hub.asks.store import Store
from envoy_channel.protocol.envelope import Envelope

log = logging.getLogger(__name__)

_BATCH = 100
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 5.0


async def run(desk: Desk, hub: services.Services) -> None:
    """Until cancelled. The first pass sends what an earlier process left behind."""
    pause = _FIRST_PAUSE
    while True:
        written = desk.next_write()
        try:
            while desk.exists and await _send_batch(desk, hub):
                pause = _FIRST_PAUSE
        except EnvoyError as error:
            if pause == _FIRST_PAUSE:
                log.warning("answers and other events wait in the outbox: %s", error)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        else:
            await written.wait()


async def _send_batch(desk: Desk, hub: services.Services) -> bool:
    """Whether more may be waiting."""
    rows = await desk.work(_oldest)
    sent = 0
    try:
        for number, text in rows:
            await _publish(hub, cast(Envelope, json.loads(text)))
            sent = number
    finally:
        if sent:
            await desk.work(
                lambda store: store.run("DELETE FROM outbox WHERE id <= ?", sent).close()
            )
    return len(rows) == _BATCH


def _oldest(store: Store) -> list[tuple[int, str]]:
    return store.run("SELECT id, envelope FROM outbox ORDER BY id LIMIT ?", _BATCH).fetchall()


async def _publish(hub: services.Services, envelope: Envelope) -> None:
    try:
        await hub.publish(envelope)
    except services.Refusal as refusal:
        if refusal.status not in (400, 413):
            raise
        # No later try can succeed, and waiting for one would hold up every other answer. The
        # event itself stays in the database, where `dispatch answers` and `dispatch read` find it.
        log.error("%s cannot go to %s: %s", envelope["event_id"], envelope["topic"], refusal)
