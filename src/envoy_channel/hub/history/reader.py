"""Reads a stream onward from a cursor."""

from collections.abc import AsyncIterator

from envoy_channel.hub.history.database import Cursor
from envoy_channel.hub.store.message import StoredMessage
from envoy_channel.hub.store.stream import Info, Stream

BATCH = 1000
REMEMBERED_BYTES = 16 * 2**20


class StreamReader:
    """Remembers what this hub has just appended, since reading it back costs more than filing it.

    The memory is only a short cut: from the first sequence that it lacks, the stream is read.
    """

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._appended: dict[int, StoredMessage] = {}
        self._bytes = 0
        stream.appended.listen(self._remember)

    async def batches(self, cursor: Cursor, info: Info) -> AsyncIterator[list[StoredMessage]]:
        """All after `cursor`, up to the end that `info` saw."""
        same_stream = cursor.stream_id == info.id and cursor.seq <= info.last_seq
        remembered = self._appended if same_stream else {}
        self._appended = {seq: m for seq, m in remembered.items() if seq > info.last_seq}
        self._bytes = sum(message.size for message in self._appended.values())
        seq = cursor.seq if same_stream else 0
        unbroken = []
        while seq < info.last_seq and seq + 1 in remembered:
            seq += 1
            unbroken.append(remembered[seq])
        for start in range(0, len(unbroken), BATCH):
            yield unbroken[start : start + BATCH]
        async for batch in self.stream.pages(">", seq, info.last_seq, BATCH):
            yield batch

    def _remember(self, message: StoredMessage) -> None:
        if self._bytes + message.size <= REMEMBERED_BYTES:
            self._appended[message.seq] = message
            self._bytes += message.size
