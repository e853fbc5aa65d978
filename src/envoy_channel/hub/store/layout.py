"""The hub's streams and buckets, and which subject a message is stored under."""

import asyncio
from typing import Any

from nats.js.api import DiscardPolicy, RePublish

from envoy_channel.hub.limits import RECEIPTS, Limits
from envoy_channel.hub.store.bucket import SharedBucket
from envoy_channel.hub.store.bus import HubBus
from envoy_channel.hub.store.feed import Feed
from envoy_channel.hub.store.state import StateBucket
from envoy_channel.hub.store.stream import Disk, Stream
from envoy_channel.hub.tasks import each, persist, wait_set
from envoy_channel.protocol import subjects
from envoy_channel.util.tasks import background

RECEIPT_PREFIX = "_ENVOY_RECEIPT."
SPARE_LISTS = "_ENVOY_SPARE.list"
SPARE_BODIES = "_ENVOY_SPARE.bodies"
_SPARE_PADDING = "_ENVOY_SPARE.padding"
AD_HOC = "notifications.envoy.topic."
"""Takes the place of the first word of a topic, such as `team.ci`, that has no family here."""
PADDING = AD_HOC + "envoy.padding"
FAMILIES = (*subjects.STORED_FAMILIES, AD_HOC)

_DAY = 24 * 3600


def stored_subject(topic: str) -> str | None:
    """Where the events of a topic, or of a pattern, are stored. None if they cannot be."""
    first, _, rest = topic.partition(".")
    if f"{first}." not in (subjects.ROOT, "*.") or not rest:
        return None
    if subjects.is_stored(subjects.ROOT + rest):
        return subjects.ROOT + rest
    subject = AD_HOC + rest
    return subject if len(subject.encode()) <= subjects.MAX_SUBJECT_BYTES else None


def topic_of(subject: str) -> str:
    return subjects.ROOT + subject.removeprefix(AD_HOC) if subject.startswith(AD_HOC) else subject


class Store:
    """Owns the streams, and keeps them in being."""

    def __init__(
        self, bus: HubBus, limits: Limits, replicas: int | None, disk: Disk | None = None
    ) -> None:
        """With no `replicas`, a new stream has three on a cluster and one on a lone server."""

        def stream(name: str, **config: Any) -> Stream:
            return Stream(bus, name, replicas, disk, **config)

        def bucket(name: str, **config: Any) -> Stream:
            config.update(subjects=[f"$KV.{name}.>"], padding=f"$KV.{name}.padding")
            return stream(f"KV_{name}", max_msgs_per_subject=1, **config)

        self.bus = bus
        # No age limit: the sweeper deletes, so that no mail goes before its sender is told.
        self.mail = stream(
            "ENVOY_NOTIFICATIONS",
            subjects=[family + ">" for family in FAMILIES],
            bulky=True,
            durable=True,
            padding=PADDING,
            shrinks=limits.store_bytes == Limits.store_bytes,
            max_bytes=limits.store_bytes,
            discard=DiscardPolicy.NEW,
            duplicate_window=3 * _DAY,
            republish=RePublish(subjects.ROOT + ">", "_ENVOY_MAIL.>"),
        )
        self.feed = Feed(self.mail, "_ENVOY_MAIL.>", from_start=False)
        registry = bucket(
            "envoy_hub",
            discard=DiscardPolicy.NEW,
            republish=RePublish("$KV.envoy_hub.>", "_ENVOY_STATE.>"),
        )
        state_feed = Feed(registry, "_ENVOY_STATE.>", from_start=True)
        # A hub that has the broker's disk has the broker to itself.
        self.state = StateBucket(state_feed, "$KV.envoy_hub.", shared=disk is None)
        self.receipts = stream(
            "ENVOY_RECEIPTS",
            subjects=[RECEIPT_PREFIX + "*"],
            padding=RECEIPT_PREFIX + "padding",
            max_msgs=RECEIPTS,
            max_age=90 * _DAY,
        )
        self.spares = stream(
            "ENVOY_SPARES",
            subjects=[SPARE_LISTS, SPARE_BODIES, _SPARE_PADDING],
            padding=_SPARE_PADDING,
            drift=20,  # One write at a time goes to this stream, and its padding is never swept.
            bulky=True,
            max_bytes=limits.store_bytes // 4,
            discard=DiscardPolicy.NEW,
        )
        self._shared = bucket("envoy_shared", max_age=7 * _DAY, max_msgs=100_000)
        self._without_feed = [self.receipts, self.spares, self._shared]
        self.streams = (self.mail, registry, *self._without_feed)
        self._doubt = asyncio.Event()
        for watched in self._without_feed:
            watched.doubts.listen(self._doubt.set)

    def bucket(self, name: str) -> SharedBucket:
        return SharedBucket(self._shared, f"$KV.envoy_shared.{name}.")

    async def open(self) -> None:
        """Create what is missing and read the state. Positions need the mail stream's id."""
        await self.feed.sync()
        await self.state.feed.sync()
        await each(Stream.info, self._without_feed)

    async def run(self) -> None:
        """A feed notices the loss of its own stream. The others are looked at after a doubt."""

        async def mend() -> None:
            await wait_set(self._doubt, None)
            await each(Stream.info, self._without_feed)

        async with background() as tasks:
            tasks.start_soon(self.feed.run)
            tasks.start_soon(self.state.feed.run)
            await persist("checking the streams", mend)
