"""Reads a long stretch of a stream through a consumer that lasts for one call.

In a cluster the consumer must run on the stream's leader, since another node's copy may differ. It
may fail half way, so what it gives is trusted only as an unbroken start, perhaps empty, and the
caller asks for the rest.
"""

import asyncio
import contextlib
import math
import os

import anyio
import nats.errors
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import APIError

from envoy_channel.hub.store.bus import REQUEST_SECONDS, HubBus, Unavailable
from envoy_channel.hub.store.message import StoredMessage

PLACEMENTS = 12
"""How often a consumer is asked for. A cluster puts each on a node that it picks at random."""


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
    bus: HubBus, stream: str, leader: str, pattern: str, page: Page, until: int, *, bodies: bool
) -> None:
    """Add to `page` what comes after its last message."""
    after = page.messages[-1].seq
    before = len(page.messages)
    ended = asyncio.Event()
    config = api.ConsumerConfig(
        filter_subject=pattern,
        deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
        opt_start_seq=after + 1,
        headers_only=not bodies,
        ack_policy=api.AckPolicy.NONE,
        flow_control=True,
        idle_heartbeat=5,
        inactive_threshold=REQUEST_SECONDS,
        num_replicas=1,
        mem_storage=True,
    )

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

    async def subscribe(js: JetStreamContext) -> JetStreamContext.PushSubscription | None:
        for _ in range(PLACEMENTS):
            config.deliver_subject = f"_INBOX.{os.urandom(12).hex()}"
            made = await js.add_consumer(stream, config)
            if not leader or (made.cluster and made.cluster.leader == leader):
                return await js.subscribe_bind(
                    stream, config, made.name, hear, ordered_consumer=True
                )
        return None

    try:
        subscription = await bus.call(subscribe)
    except (APIError, Unavailable):
        return
    if not subscription:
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
