"""Reads a long stretch of a stream through a consumer that lasts for one call.

In a cluster the consumer may run on a node that is behind or gone. So what it gives is trusted
only as an unbroken start, perhaps empty, and the caller asks the stream's leader for the rest.
"""

import asyncio
import contextlib
from collections.abc import Awaitable

import nats.errors
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import APIError

from envoy_channel.hub.store.bus import REQUEST_SECONDS, HubBus, Unavailable
from envoy_channel.hub.store.message import StoredMessage


async def read_pushed(
    bus: HubBus, stream: str, pattern: str, after: int, until: int, *, bodies: bool
) -> list[StoredMessage]:
    found: list[StoredMessage] = []
    end = asyncio.get_running_loop().create_future()

    async def hear(heard: Msg) -> None:
        about = heard.metadata
        seq = about.sequence.stream
        wanted = about.sequence.consumer == len(found) + 1 and seq <= until and not end.done()
        if wanted:
            found.append(
                StoredMessage.of(seq, heard.subject, heard.data, about.timestamp, heard.headers)
            )
        if not wanted or not about.num_pending:
            end.cancel()

    def subscribe(js: JetStreamContext) -> Awaitable[JetStreamContext.PushSubscription]:
        return js.subscribe(
            pattern,
            cb=hear,
            stream=stream,
            config=api.ConsumerConfig(opt_start_seq=after + 1),
            ordered_consumer=True,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            headers_only=not bodies,
            inactive_threshold=REQUEST_SECONDS,
        )

    try:
        subscription = await bus.call(subscribe)
    except (APIError, Unavailable):
        return []
    try:
        count = -1
        while count < len(found) and not end.done():
            count = len(found)
            await asyncio.wait([end], timeout=REQUEST_SECONDS)
    finally:
        with contextlib.suppress(OSError, nats.errors.Error):
            await subscription.unsubscribe()
    return found
