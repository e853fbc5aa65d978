"""Reads a long stretch of a stream through a consumer that lasts for one call.

In a cluster the consumer may run on a node that is behind or gone. So what it gives is trusted
only as an unbroken start, perhaps empty, and the caller asks the stream's leader for the rest.
"""

import asyncio
import contextlib
import math
from collections.abc import Awaitable

import anyio
import nats.errors
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import APIError

from envoy_channel.hub.store.bus import REQUEST_SECONDS, HubBus, Unavailable
from envoy_channel.hub.store.message import StoredMessage


class Page:
    """The messages that a read has found, and whether it wants any more."""

    def __init__(self, most: float = math.inf, most_bytes: float = math.inf) -> None:
        self.messages: list[StoredMessage] = []
        self._most = most
        self._bytes_left = most_bytes

    @property
    def full(self) -> bool:
        return len(self.messages) >= self._most or self._bytes_left < 0

    def add(self, message: StoredMessage) -> None:
        self.messages.append(message)
        self._bytes_left -= len(message.data)


async def read_pushed(
    bus: HubBus, stream: str, pattern: str, page: Page, until: int, *, bodies: bool
) -> None:
    """Add to `page` what comes after its last message."""
    after = page.messages[-1].seq
    before = len(page.messages)
    ended = asyncio.Event()

    async def hear(heard: Msg) -> None:
        about = heard.metadata
        seq = about.sequence.stream
        unbroken = about.sequence.consumer == len(page.messages) - before + 1
        wanted = unbroken and seq <= until and not ended.is_set()
        if wanted:
            stored_at = int(about.timestamp.timestamp() * 1000)
            page.add(StoredMessage.of(seq, heard.subject, heard.data, stored_at, heard.headers))
        if not wanted or not about.num_pending or page.full:
            ended.set()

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
        return
    try:
        count = -1
        while count < len(page.messages) and not ended.is_set():
            count = len(page.messages)
            with anyio.move_on_after(REQUEST_SECONDS):
                await ended.wait()
    finally:
        ended.set()
        with (
            anyio.move_on_after(REQUEST_SECONDS, shield=True),
            contextlib.suppress(OSError, nats.errors.Error),
        ):
            await subscription.unsubscribe()
