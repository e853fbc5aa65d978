"""A JetStream stream, read by subject and sequence.

The hub creates no consumers. On nats-server 2.9 one cannot filter on several subjects, each adds
to the cost of every stored message, and in a cluster each is a group to elect a leader for.
"""

import asyncio
import base64
import json
import os
import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from envoy_channel.errors import EnvoyError
from envoy_channel.hub.services import Refusal, Stored
from envoy_channel.hub.store.bus import Bus, Unavailable
from envoy_channel.hub.tasks import each
from envoy_channel.protocol.http import Json

T = TypeVar("T")

FORMAT = 1
EVENT_ID = "Envoy-Event-Id"
"""The header that marks direct mail, whose fate is tracked."""
RETRY_SECONDS = 1.5
WALKERS = 32

_NO_MESSAGE, _NO_STREAM, _NAME_TAKEN, _WRONG_REVISION = 10037, 10059, 10058, 10071
_NO_CLUSTER = 10074
_EVENT_ID = re.compile(rf"\r\n{EVENT_ID}: ([^\r]*)")


class Message(NamedTuple):
    seq: int
    subject: str
    data: bytes
    stored_at: int
    event_id: str | None


class Info(NamedTuple):
    id: str
    created: str
    first_seq: int
    last_seq: int
    size: int
    clustered: bool


class Declined(Refusal):
    """JetStream answered with an error."""

    def __init__(self, error: Json) -> None:
        cause = error.get("description", "")
        full = re.search("maximum (bytes|messages)", cause)
        reason = "its stream is full" if full else "it could not write it"
        text = f"envoy: the message bus refused the message because {reason} ({cause})"
        super().__init__(503, text)
        self.cause = cause
        self.code = error.get("err_code")


class Conflict(Exception):
    """The subject's last message is not the expected one."""


class Stream:
    def __init__(self, bus: Bus, name: str, replicas: int | None, **config: Any) -> None:
        self.bus = bus
        self.name = name
        self.on_trouble: Callable[[], None] = lambda: None
        """Called when a request fails, since the stream may be gone."""
        self.check_room: Callable[[int], None] = lambda size: None
        """May refuse a message before it is sent."""
        self.refused = asyncio.Event()
        """Set when a message is turned down, as it is when the stream is full."""
        self._config = {"name": name, "storage": "file", **config}
        self._replicas = replicas
        self._configured = self._clustered = False

    async def info(self) -> Info:
        """The stream as it is now. It is created if it is missing."""
        try:
            answer = await self._call("INFO")
        except Declined as error:
            if error.code != _NO_STREAM:
                raise
            answer = await self._create()
        description = answer["config"].get("description", "")
        if not (marked := re.fullmatch(rf"claude-envoy format {FORMAT} id (\w+)", description)):
            raise EnvoyError(
                f"the stream {self.name} belongs to another program or to a later release of "
                "claude-envoy; update, or give this hub a NATS account of its own"
            )
        if not self._configured:
            await self._adjust(answer["config"])
        state, cluster = answer["state"], answer.get("cluster", {})
        self._clustered = answer["config"]["num_replicas"] > 1
        if self._clustered and not cluster.get("leader"):
            raise Unavailable(f"{self.name} has no leader")
        return Info(
            marked[1],
            answer["created"],
            state["first_seq"],
            state["last_seq"],
            state["bytes"],
            self._clustered,
        )

    async def renew_id(self) -> None:
        """Mark the stream as another one, so that nobody trusts a sequence from before."""
        await self._call("UPDATE", {**(await self._call("INFO"))["config"], **_new_identity()})

    async def append(
        self,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None = None,
        receipt: asyncio.Event | None = None,
    ) -> Stored:
        """Store a message. It is sent again after silence, so a repeat must be harmless."""
        self.check_room(len(data))
        try:
            answer = await self._ask(subject, data, headers, receipt)
        except Declined as error:
            if error.code == _WRONG_REVISION:
                raise Conflict from error
            self.refused.set()
            raise
        return Stored(answer["seq"], answer.get("duplicate", False))

    async def replace(self, subject: str, data: bytes, revision: int | None) -> int:
        """Append if the subject's last message is `revision` (0: none), or raise `Conflict`."""
        expected = {"Nats-Expected-Last-Subject-Sequence": str(revision)}
        return (await self.append(subject, data, None if revision is None else expected)).seq

    async def get(self, seq: int) -> Message | None:
        return await self._get({"seq": seq}, reached=seq)

    async def last(self, subject: str) -> Message | None:
        return await self._get({"last_by_subj": subject})

    async def next(self, pattern: str, after: int, reached: int = 0) -> Message | None:
        """`reached` is a sequence that the stream is known to have given out."""
        return await self._get({"seq": after + 1, "next_by_subj": pattern}, reached)

    async def scan(
        self, pattern: str, after: int, until: int, keep: Callable[[Message], T]
    ) -> list[T]:
        """`keep` of each matching message above `after`, up to `until`, in order."""

        async def walk(span: tuple[int, int]) -> list[T]:
            kept = []
            seq, end = span
            while seq < end and (message := await self.next(pattern, seq, end)):
                seq = message.seq
                if seq <= end:
                    kept.append(keep(message))
            return kept

        first = await self.next(pattern, after, until) if after < until else None
        if not first or first.seq > until:
            return []
        # One message costs a round trip, so several stretches are walked at once.
        step = max(16, (until - first.seq) // WALKERS + 1)
        spans = [(start, min(start + step, until)) for start in range(first.seq, until, step)]
        return [keep(first), *(item for part in await each(walk, spans) for item in part)]

    async def first_since(self, moment: int) -> int:
        """The sequence below which everything was stored before `moment`."""
        info = await self.info()
        low, high = max(info.first_seq, 1), info.last_seq + 1
        while low < high:
            middle = (low + high) // 2
            message = await self.next(">", middle - 1)
            if message and message.stored_at < moment:
                low = message.seq + 1
            else:
                high = middle
        return low

    async def subjects(self, pattern: str) -> list[str]:
        found: list[str] = []
        while True:
            answer = await self._call("INFO", {"subjects_filter": pattern, "offset": len(found)})
            page = answer["state"].get("subjects") or ()
            found += page
            if not page or len(found) >= answer.get("total", 0):
                return found

    async def purge(self, pattern: str, below: int) -> None:
        """Delete the matching messages whose sequence is lower than `below`."""
        # To the server a bound under 2 means no bound, so look before asking.
        if (first := await self.next(pattern, 0)) and first.seq < below:
            await self._call("PURGE", {"filter": pattern, "seq": below})

    async def _create(self) -> Json:
        try:
            config = {**self._config, **_new_identity(), "num_replicas": self._replicas or 3}
            return await self._call("CREATE", config)
        except Declined as error:
            if error.code == _NO_CLUSTER and not self._replicas:
                self._replicas = 1
                return await self._create()
            if error.code == _NAME_TAKEN:
                return await self._call("INFO")
            raise Refusal(503, f"cannot create the stream {self.name}: {error.cause}") from error

    async def _adjust(self, deployed: Json) -> None:
        wanted = self._config.get("max_bytes")
        if wanted and wanted != deployed["max_bytes"]:
            await self._call("UPDATE", {**deployed, "max_bytes": wanted})
        self._configured = True

    async def _get(self, query: Json, reached: int = 0) -> Message | None:
        try:
            found = (await self._call("MSG.GET", query))["message"]
        except Declined as error:
            if error.code != _NO_MESSAGE:
                raise
            if not (reached and self._clustered):
                return None
            # A new leader answers before it has applied all that the old one confirmed.
            if (await self.info()).last_seq < reached:
                raise Unavailable(f"the leader of {self.name} is catching up") from error
            return await self._get(query)
        marked = _EVENT_ID.search(base64.b64decode(found.get("hdrs", "")).decode(errors="replace"))
        return Message(
            found["seq"],
            found["subject"],
            base64.b64decode(found.get("data", "")),
            int(datetime.fromisoformat(found["time"]).timestamp() * 1000),
            marked[1] if marked else None,
        )

    async def _call(self, verb: str, body: Json | None = None) -> Json:
        data = json.dumps(body).encode() if body else b""
        return await self._ask(f"$JS.API.STREAM.{verb}.{self.name}", data)

    async def _ask(
        self,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None = None,
        receipt: asyncio.Event | None = None,
    ) -> Json:
        """Tries for long enough to ride out a restart of the broker."""
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                answer: Json = json.loads(await self.bus.request(subject, data, headers, receipt))
                break
            except Unavailable:
                self.bus.silence.set()
                self.on_trouble()
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.1)
        if "error" in answer:
            raise Declined(answer["error"])
        return answer


def _new_identity() -> Json:
    # The description is the one free field that nats-server 2.9 keeps.
    return {"description": f"claude-envoy format {FORMAT} id {os.urandom(8).hex()}"}
