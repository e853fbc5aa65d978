"""The hub's streams and buckets."""

import asyncio
from typing import Any

from nats.js.api import DiscardPolicy, RePublish

from envoy_channel.hub.limits import RECEIPTS, Limits
from envoy_channel.hub.store.bucket import SharedBucket
from envoy_channel.hub.store.bus import HubBus
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.store.state import StateBucket
from envoy_channel.hub.store.stream import Stream
from envoy_channel.hub.tasks import each, persist, wait_set
from envoy_channel.protocol import subjects

RECEIPT_PREFIX = "_ENVOY_RECEIPT."
_DAY = 24 * 3600


class Store:
    def __init__(self, bus: HubBus, limits: Limits, replicas: int | None) -> None:
        """With no `replicas`, a new stream has three on a cluster and one on a lone server."""

        def bucket(name: str, **more: Any) -> Stream:
            shape = {"subjects": [f"$KV.{name}.>"], "max_msgs_per_subject": 1, **more}
            return Stream(bus, f"KV_{name}", replicas, **shape)

        self.bus = bus
        # No age limit: the sweeper deletes, so that no mail goes before its sender is told.
        self.mail = Stream(
            bus,
            "ENVOY_NOTIFICATIONS",
            replicas,
            subjects=[family + ">" for family in subjects.STORED_FAMILIES],
            shrinks=limits.store_bytes == Limits.store_bytes,
            max_bytes=limits.store_bytes,
            discard=DiscardPolicy.NEW,
            duplicate_window=3 * _DAY,
            republish=RePublish(subjects.ROOT + ">", "_ENVOY_MAIL.>"),
        )
        self.feed = Feed(self.mail, "_ENVOY_MAIL.>", history=False)
        registry = bucket(
            "envoy_hub",
            discard=DiscardPolicy.NEW,
            republish=RePublish("$KV.envoy_hub.>", "_ENVOY_STATE.>"),
        )
        self.state = StateBucket(Feed(registry, "_ENVOY_STATE.>", history=True), "$KV.envoy_hub.")
        self.receipts = Stream(
            bus,
            "ENVOY_RECEIPTS",
            replicas,
            subjects=[RECEIPT_PREFIX + "*"],
            max_msgs=RECEIPTS,
            max_age=90 * _DAY,
        )
        self._shared = bucket("envoy_shared", max_age=7 * _DAY, max_msgs=100_000)
        self.streams = (self.mail, registry, self.receipts, self._shared)
        self._doubt = asyncio.Event()
        self.receipts.on_trouble = self._shared.on_trouble = self._doubt.set

    def bucket(self, name: str) -> SharedBucket:
        return SharedBucket(self._shared, f"$KV.envoy_shared.{name}.")

    async def open(self) -> None:
        """Create what is missing and read the state. Positions need the mail stream's id."""
        await self.feed.sync()
        await self.state.feed.sync()
        await each(Stream.info, [self.receipts, self._shared])

    async def run(self) -> None:
        """Recreates the streams that have no feed to notice their loss."""

        async def mend() -> None:
            await wait_set(self._doubt, None)
            await each(Stream.info, [self.receipts, self._shared])

        await persist("checking the streams", mend)
