"""Every message of a stream, in order and without a gap, as it is stored.

The server republishes what it stores, with its sequence, to whoever listens at that moment. A
sequence that is skipped, or that a regular look at the stream shows to be missing, is read back.
"""

import asyncio
import contextlib

from nats.aio.msg import Msg

from envoy_channel.hub.services import Stored
from envoy_channel.hub.store import numbering
from envoy_channel.hub.store.bus import Declined
from envoy_channel.hub.store.doubts import Doubts, Turns
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.store.stream import Info, Stream
from envoy_channel.hub.tasks import Signal, persist, wait_set
from envoy_channel.util.clock import now_ms

LOOK_SECONDS = 3.0
# A feed that is further behind than this starts afresh, since a gap is read into memory.
LONGEST_GAP = 2000
LARGEST_GAP = 128 * 2**20


class Feed:
    """Owns how far this hub has read one stream, and which stream that is."""

    def __init__(self, stream: Stream, republished: str, *, from_start: bool) -> None:
        """Unless it reads the stream `from_start`, it begins at the end."""
        self.stream = stream
        self.id = ""
        self.leader = ""
        """In a cluster, the node whose numbers `seq` counts in."""
        self.seq = 0
        self.size = 0
        """The stream's bytes at the last look, plus the bodies stored since."""
        self.messages: Signal[[StoredMessage]] = Signal()
        self.reset: Signal[[]] = Signal()
        """Announced when the feed starts afresh: what was learnt from it no longer holds."""
        self._from_start = from_start
        self._created = ""
        self._rewound = ""
        """The id of a stream that was found to use sequences a second time."""
        self._early: dict[int, StoredMessage] = {}
        self._wake = asyncio.Event()
        self._doubts = Doubts()
        self._syncing = Turns(f"{stream.name} cannot be read")
        stream.doubts.listen(self._note_doubt)
        stream.bus.subscribe(republished, self._hear)

    @property
    def numbering(self) -> str:
        return numbering.name(self.id, self.leader)

    @property
    def is_in_step(self) -> bool:
        """Whether nothing has cast doubt on it since its last look at the stream began."""
        return self.stream.bus.connected and not self._doubts.are_open

    async def run(self) -> None:
        async def look() -> None:
            await wait_set(self._wake, LOOK_SECONDS)
            await self.sync()

        await persist(f"reading {self.stream.name}", look)

    async def sync(self) -> Info:
        """Return once everything stored before this call has been passed on."""
        async with self._syncing:
            raised = self._doubts.raised
            info = await self._catch_up()
            self._doubts.settled = raised
            return info

    async def start_afresh(self) -> None:
        """Make everyone forget what they have learnt, since the stream may have lost some of it."""
        async with self._syncing:
            self._reset(await self._look())

    async def append(
        self, subject: str, data: bytes, headers: dict[str, str], receipt: asyncio.Event | None
    ) -> Stored:
        """`Stream.append`, with a check that the feed will not take the message for an old one."""
        stream_id = self.id
        passed = self.seq
        stored = await self.stream.append(subject, data, headers, receipt)
        # A broker that lost its last messages has used their sequences again before any look.
        if stored.seq <= passed and not stored.duplicate:
            self._rewound = stream_id
            await self.sync()
        return stored

    def _note_doubt(self) -> None:
        self._doubts.add()
        self._wake.set()

    async def _look(self) -> Info:
        """A new leader is padded first: until it confirms a write, it may be behind the old one."""
        padded = self.leader
        while (info := await self.stream.info()).leader != padded:
            padded = info.leader
            with contextlib.suppress(Declined):  # A stream that is full must still be read.
                await self.stream.padding.ensure()
        return info

    async def _catch_up(self) -> Info:
        known = self.seq
        info = await self._look()
        # A stream put back from a copy, or cut short by a power failure, will use sequences
        # a second time. So will a new leader that is still short after its padding.
        if info.leader:
            moved = info.last_seq < known and info.leader != self.leader
        else:
            moved = info.last_seq < known or info.created != self._created
        if info.id == self._rewound or (info.id == self.id and moved):
            await self.stream.renew_id()
            info = await self._look()
        far = info.last_seq > self.seq + LONGEST_GAP or info.size > self.size + LARGEST_GAP
        elected = info.leader != self.leader
        if info.id != self.id or ((far or elected) and not self._from_start):
            self._reset(info)
        elif elected:
            self._go_back(info)
        for message in await self.stream.scan(">", self.seq, info.last_seq, bodies=True):
            if message.seq > self.seq:
                self._pass_on(message)
        self.seq = max(self.seq, info.last_seq)
        self.size = info.size
        self._early = {seq: early for seq, early in self._early.items() if seq > self.seq}
        self._pass_on_early()
        return info

    def _reset(self, info: Info) -> None:
        self.id = info.id
        self.leader = info.leader
        self._created = info.created
        self.seq = 0 if self._from_start else info.last_seq
        self._early.clear()
        self.reset.emit()

    def _go_back(self, info: Info) -> None:
        """Pass on the latest messages once more, under the new leader's numbers."""
        self.seq = numbering.carry_over(self.seq, self.numbering, info.numbering)
        self.leader = info.leader
        self._early.clear()

    async def _hear(self, heard: Msg) -> None:
        headers = heard.headers or {}
        seq = int(headers["Nats-Sequence"])
        message = StoredMessage.of(seq, headers["Nats-Subject"], heard.data, now_ms(), headers)
        if seq == self.seq + 1 and self.id:
            self._pass_on(message)
            self._pass_on_early()
            return
        has_room = len(self._early) < LONGEST_GAP and message.size < LARGEST_GAP / LONGEST_GAP
        if seq > self.seq and has_room:
            self._early[seq] = message
        self._note_doubt()

    def _pass_on_early(self) -> None:
        while message := self._early.pop(self.seq + 1, None):
            self._pass_on(message)

    def _pass_on(self, message: StoredMessage) -> None:
        self.seq = message.seq
        self.size += message.size
        self.messages.emit(message)
