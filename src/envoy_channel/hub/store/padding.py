"""Fills the places of a stream in which the broker would confirm a message and then lose it.

On a lone server those are the rest of a damaged file. In a cluster they are the first after an
election, which the old leader may have given to other messages (see `numbering.py`).
"""

import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from envoy_channel.hub.services import Stored
from envoy_channel.hub.store.bus import Declined
from envoy_channel.hub.store.doubts import Doubts, Turns

if TYPE_CHECKING:
    from envoy_channel.hub.store.stream import Info, Stream

LARGEST_PADDINGS = 20
"""More than fill one of the broker's files."""

Write = Callable[[Sequence[tuple[str, bytes]]], Awaitable[list[Stored]]]


class Padding:
    """Owns whether one stream is known to be fit for the next write."""

    def __init__(self, stream: "Stream", write: Write, subject: str, drift: int) -> None:
        """Every reader ignores `subject`. `drift` is how many places an election may spoil."""
        self._stream = stream
        self._write = write
        self._subject = subject
        self._drift = drift
        self._doubts = Doubts()
        self._padded_term = 0
        self._turns = Turns(f"{stream.name} takes no writes")
        stream.doubts.listen(self._doubts.add)

    async def ensure(self) -> None:
        """Return once what is written next can be read, whichever node is asked later."""
        if not self._doubts.are_open:
            return
        async with self._turns:
            while self._doubts.are_open:
                info = await self._stream.info()
                raised = self._doubts.raised
                if info.leader:
                    await self._pass_election()
                else:
                    await self._pass_damage(info)
                self._doubts.settled = raised

    async def _pass_election(self) -> None:
        term = self._stream.term
        blank = (self._subject, b"")
        # All other writes wait for this one, and so do not pile up on a leader that is cut off.
        await self._write([blank])
        if term != self._padded_term:
            await self._write([blank] * self._drift)
            self._padded_term = term
        await self._stream.info()  # It begins a new term if another node has answered.

    async def _pass_damage(self, info: "Info") -> None:
        """nats-server 2.9 cuts a damaged file short, and cannot read what it then adds to it.

        Nothing in its API starts a new file, so the old one is filled up.
        """
        stream = self._stream
        is_empty = not info.last_seq or info.first_seq > info.last_seq
        if is_empty or await stream.get(info.last_seq):
            return
        # The read that finds the damage leaves the broker set to write over the start of the file,
        # and the next read mends that. This search ends at the last message that is whole.
        for _ in range(2):
            await stream.first_since(sys.maxsize)
        # The first is empty, since most likely the last message was only deleted.
        for size in (0, *[stream.bus.message_bytes] * LARGEST_PADDINGS):
            [padding] = await self._write([(self._subject, b" " * size)])
            if await stream.get(padding.seq):
                await stream.delete(padding.seq)
                return
        raise Declined(f"the last file of {stream.name} is damaged")
