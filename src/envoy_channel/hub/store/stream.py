"""A JetStream stream, read by subject and sequence.

The hub keeps no consumers. On nats-server 2.9 one cannot filter on several subjects, each adds
to the cost of every stored message, and in a cluster each is a group to elect a leader for.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import APIError

from envoy_channel.hub.services import Stored
from envoy_channel.hub.store import numbering
from envoy_channel.hub.store.bus import Declined, HubBus, Unavailable
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.store.padding import Padding
from envoy_channel.hub.store.pushed import Page, read_pushed
from envoy_channel.hub.store.setup import StreamSetup
from envoy_channel.hub.tasks import Signal, each
from envoy_channel.util import quick_json
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import Refusal

T = TypeVar("T")

RETRY_SECONDS = 1.5
READS = 32
"""At once. The broker drops a client that is owed 64 MB, and a reply can have 1.3."""
STEPS = 32
"""How many messages a scan asks for one by one before it has the rest pushed."""
STEPS_WHILE_A_NODE_LAGS = 2 * numbering.DRIFT
"""That node may be gone, and a consumer that is put there takes seconds to fail."""

# JetStream's error codes.
_NO_MESSAGE = 10037
_WRONG_REVISION = 10071
_NOT_DELETED = (10043, 10057)


class Info(NamedTuple):
    id: str
    created: str
    first_seq: int
    last_seq: int
    size: int
    leader: str
    """The node whose copy this describes; empty if there is only one copy."""

    @property
    def numbering(self) -> str:
        return numbering.name(self.id, self.leader)


class Conflict(Exception):
    """The subject's last message is not the expected one."""


class Disk(Protocol):
    """What a hub can do for the broker's disk, if that is its own."""

    def check_room(self, size: int, *, bulky: bool) -> None:
        """May refuse a message before it is sent."""

    async def flush(self, stream: str) -> None:
        """Put what the broker has confirmed on the disk."""


class Stream:
    """Every call is tried for long enough to ride out a restart of the broker."""

    def __init__(
        self,
        bus: HubBus,
        name: str,
        replicas: int | None,
        disk: Disk | None = None,
        *,
        padding: str,
        drift: int = numbering.DRIFT,
        bulky: bool = False,
        durable: bool = False,
        shrinks: bool = True,
        **config: Any,
    ) -> None:
        """`config` are fields of the NATS client's `StreamConfig`.

        A `bulky` stream is the first to be refused on a full disk. A `durable` one syncs each
        write. `padding` and `drift` are for its `Padding`, `replicas` and `shrinks` for its setup.
        """
        self.bus = bus
        self.name = name
        self.capacity = 0
        """The bytes that it may hold, as last seen; not above 0 if there is no limit."""
        self.appended: Signal[[StoredMessage]] = Signal()
        """Each message that this hub has added."""
        self.doubts: Signal[[]] = Signal()
        """Announced when the stream may have changed behind the hub's back, or be gone.

        That is after a failed request, a new connection or an election.
        """
        self.term = 0
        """Grows whenever another node may have become its leader."""
        self._disk = disk
        self._bulky = bulky
        self._durable = durable
        self._reading = asyncio.Semaphore(READS)
        self._unanswered = 0
        self._files_gone = False
        self.padding = Padding(self, self._send_all, padding, drift)
        self._setup = StreamSetup(
            name, api.StreamConfig(**config), self._call, replicas=replicas, shrinks=shrinks
        )
        self._leader = ""
        self._steps = STEPS
        bus.connections.listen(self.forget_trouble)
        bus.connections.listen(self._begin_term)
        bus.subscribe(f"$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED.{name}", self._hear_election)

    @property
    def stuck(self) -> bool:
        """Whether writes fail in a way that only a restart of the broker mends.

        After a failed write, later releases answer reads only. Nor is a removed folder made again.
        """
        return self._unanswered >= 2 or self._files_gone

    @property
    def may_purge(self) -> bool:
        """Not in a cluster of nats-server 2.9.

        A node of it that starts after a crash repeats the latest purges, on the whole stream.
        """
        return not self._leader or self.bus.server_version >= (2, 10)

    def has_room(self) -> bool:
        """Whether the disk would take a small message."""
        try:
            self._check_room(0)
        except Refusal:
            return False
        return True

    def forget_trouble(self) -> None:
        self._unanswered = 0
        self._files_gone = False

    async def info(self) -> Info:
        """The stream as it is now. It is created if it is missing."""
        stream_id, found = await self._setup.ensure()
        self.capacity = found.config.max_bytes or 0
        self._note_cluster(found)
        state = found.state
        created = found.created.isoformat().replace("+00:00", "Z") if found.created else ""
        return Info(stream_id, created, state.first_seq, state.last_seq, state.bytes, self._leader)

    async def renew_id(self) -> None:
        """Mark the stream as another one, so that nobody trusts a sequence from before."""
        await self._setup.renew_id()

    async def append(
        self,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None = None,
        receipt: asyncio.Event | None = None,
    ) -> Stored:
        """Store a message. It is sent again after silence, so a repeat must be harmless."""
        self._check_room(len(data))
        # Not the client's `publish`, which takes the first reply for JetStream's: a forward also
        # gets a session's receipt, and a probe's verdict must be heard before this reply.
        with self._noticing_lost_files():
            ack = await self._write(lambda: self.bus.request(subject, data, headers, receipt))
            stored = self._take_ack(ack, subject, data, headers)
            await self._flush()
        return stored

    async def append_all(self, messages: Sequence[tuple[str, bytes]]) -> None:
        """`append` for each subject and body, in order. After a failure any may be stored."""
        self._check_room(sum(len(data) for _, data in messages))
        with self._noticing_lost_files():
            await self._write(lambda: self._send_all(messages))
            await self._flush()

    async def replace(self, subject: str, data: bytes, revision: int | None) -> int:
        """Append if the subject's last message is `revision` (0: none), or raise `Conflict`."""
        expected = {api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(revision)}
        return (await self.append(subject, data, None if revision is None else expected)).seq

    async def get(self, seq: int) -> StoredMessage | None:
        return await self._get(seq, seq=seq)

    async def last(self, subject: str) -> StoredMessage | None:
        return await self._get(0, subject=subject)

    async def next(self, pattern: str, after: int, reached: int = 0) -> StoredMessage | None:
        """`reached` is a sequence that the stream is known to have given out."""
        return await self._get(reached, seq=after + 1, subject=pattern, next=True)

    async def scan(
        self, pattern: str, after: int, until: int, *, bodies: bool = False
    ) -> list[StoredMessage]:
        """The matching messages above `after`, up to `until`, in order."""
        return await self._fill(Page(), pattern, after, until, bodies=bodies)

    async def pages(
        self, pattern: str, after: int, until: int, most: int = 1000, most_bytes: int = 2**23
    ) -> AsyncGenerator[list[StoredMessage], None]:
        """As `scan` with bodies, with only one page in memory at a time."""
        while True:
            page = Page(most, most_bytes)
            if await self._fill(page, pattern, after, until, bodies=True):
                yield page.messages
            if not page.full:
                return
            after = page.messages[-1].seq

    async def first_since(self, moment: int) -> int:
        """The sequence below which everything was stored before `moment`."""
        info = await self.info()
        low = max(info.first_seq, 1)
        high = info.last_seq + 1
        while low < high:
            middle = (low + high) // 2
            message = await self.next(">", middle - 1)
            if message and message.stored_at < moment:
                low = message.seq + 1
            else:
                high = middle
        return low

    async def subjects(self, pattern: str) -> dict[str, int]:
        """Those that match, each with its count of messages. The server lists 100,000 at most."""
        return (await self._setup.describe(pattern)).state.subjects or {}

    async def purge(self, pattern: str, below: int) -> None:
        """Delete the matching messages whose sequence is lower than `below`."""
        if not self.may_purge:
            after = 0
            while found := await self._fill(Page(1000), pattern, after, below - 1, bodies=False):
                await each(self.delete, [message.seq for message in found])
                after = found[-1].seq
        # To the server a bound under 2 means no bound, so look before asking.
        elif (first := await self.next(pattern, 0)) and first.seq < below:
            await self._call(lambda js: js.purge_stream(self.name, below, pattern))

    async def delete(self, seq: int) -> None:
        try:
            await self._call(lambda js: js.delete_msg(self.name, seq))
        except Declined as error:
            if error.code not in _NOT_DELETED or await self.get(seq):
                raise

    def _check_room(self, size: int) -> None:
        if self._disk:
            self._disk.check_room(size, bulky=self._bulky)

    async def _hear_election(self, _: Msg) -> None:
        self._begin_term()

    def _begin_term(self) -> None:
        self.term += 1
        self.doubts.emit()

    def _note_cluster(self, found: api.StreamInfo) -> None:
        leader = ""
        if (found.config.num_replicas or 1) > 1:
            if not (found.cluster and found.cluster.leader):
                raise Unavailable(f"{self.name} has no leader")
            leader = found.cluster.leader
            all_current = all(node.current for node in found.cluster.replicas or ())
            self._steps = STEPS if all_current else STEPS_WHILE_A_NODE_LAGS
        if leader != self._leader:
            self._leader = leader
            self._begin_term()

    async def _send_all(self, messages: Sequence[tuple[str, bytes]]) -> list[Stored]:
        acks = await self.bus.request_all(messages)
        return [
            self._take_ack(ack, subject, data, None)
            for (subject, data), ack in zip(messages, acks, strict=True)
        ]

    async def _write(self, send: Callable[[], Awaitable[T]]) -> T:
        async def attempt() -> T:
            await self.padding.ensure()
            return await send()

        before = self._unanswered
        try:
            answer = await self._retry(attempt)
        except Unavailable:
            self._unanswered = before + 1  # Writes that fail together count once.
            raise
        self._unanswered = 0
        return answer

    @contextlib.contextmanager
    def _noticing_lost_files(self) -> Iterator[None]:
        """The broker finds that out if it has to open a file, and otherwise the sync does."""
        try:
            yield
        except Refusal as error:
            if "no such file or directory" in str(error).lower():
                self._files_gone = True
                self.bus.silence.set()
            raise
        self._files_gone = False

    def _take_ack(
        self, answer: bytes, subject: str, data: bytes, headers: dict[str, str] | None
    ) -> Stored:
        ack = quick_json.parse(answer)
        if error := ack.get("error"):
            if error.get("err_code") == _WRONG_REVISION:
                raise Conflict
            raise Declined(error.get("description", ""), error.get("err_code"))
        stored = Stored(ack["seq"], ack.get("duplicate", False))
        if not stored.duplicate:
            self.appended.emit(StoredMessage.of(stored.seq, subject, data, now_ms(), headers))
        return stored

    async def _flush(self) -> None:
        if self._disk and self._durable:
            await self._disk.flush(self.name)

    async def _fill(
        self, page: Page, pattern: str, after: int, until: int, *, bodies: bool
    ) -> list[StoredMessage]:
        while after < until and not page.full:
            message = await self.next(pattern, after, until)
            if not message or message.seq > until:
                break
            page.add(message if bodies else message._replace(data=b""))
            if len(page.messages) == self._steps and not page.full:
                await read_pushed(
                    self.bus, self.name, self._leader, pattern, page, until, bodies=bodies
                )
            after = page.messages[-1].seq
        return page.messages

    async def _get(self, reached: int, **query: Any) -> StoredMessage | None:
        try:
            async with self._reading:
                found = await self._call(lambda js: js.get_msg(self.name, **query))
        except Declined as error:
            if error.code != _NO_MESSAGE:
                raise
            if not (reached and self._leader):
                return None
            # A new leader answers before it has applied all that the old one confirmed.
            if (await self.info()).last_seq < reached:
                raise Unavailable(f"the leader of {self.name} is catching up") from error
            return await self._get(0, **query)
        assert found.seq and found.subject and found.time
        stored_at = int(found.time.timestamp() * 1000)
        return StoredMessage.of(
            found.seq, found.subject, found.data or b"", stored_at, found.headers
        )

    async def _call(self, call: Callable[[JetStreamContext], Awaitable[T]]) -> T:
        try:
            return await self._retry(lambda: self.bus.call(call))
        except APIError as error:
            raise Declined(error.description or "", error.err_code) from error

    async def _retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                return await attempt()
            except Unavailable:
                self.bus.silence.set()
                self.doubts.emit()
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.1)
