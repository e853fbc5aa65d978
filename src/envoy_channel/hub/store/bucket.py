"""The extensions' share of a key-value bucket, read from the stream's leader on every call.

The NATS client's own bucket dies with its connection, which is new at each redial,
and lists keys through a consumer, which a cluster cannot make while it elects a leader.
"""

import base64

from envoy_channel.hub.services import BucketEntry
from envoy_channel.hub.store.stream import Conflict, Stream
from envoy_channel.hub.tasks import each
from envoy_channel.util.errors import Refusal

KEY_BYTES = 512
_PRESENT = b"+"  # Tells an empty value from a deleted key.


class SharedBucket:
    def __init__(self, stream: Stream, prefix: str) -> None:
        self._stream = stream
        self._prefix = prefix

    async def get(self, key: str) -> BucketEntry | None:
        message = await self._stream.last(self._subject(key))
        return BucketEntry(message.data[1:], message.seq) if message and message.data else None

    async def put(self, key: str, value: bytes, *, revision: int | None = None) -> bool:
        if len(value) > (limit := self._stream.bus.message_bytes):
            raise Refusal(413, f"a shared value can have at most {limit} bytes")
        return await self._write(key, _PRESENT + value, revision)

    async def delete(self, key: str, *, revision: int | None = None) -> bool:
        return await self._write(key, b"", revision)

    async def keys(self) -> list[str]:
        used = await self.used_keys()
        entries = await each(self.get, used)
        return [key for key, entry in zip(used, entries, strict=True) if entry]

    async def used_keys(self) -> list[str]:
        subjects = await self._stream.subjects(self._prefix + "*")
        encoded = (subject.removeprefix(self._prefix + "k") for subject in subjects)
        return [base64.urlsafe_b64decode(key).decode() for key in encoded]

    async def _write(self, key: str, data: bytes, revision: int | None) -> bool:
        subject = self._subject(key)
        if revision == 0 and (last := await self._stream.last(subject)) and not last.data:
            revision = last.seq
        try:
            await self._stream.replace(subject, data, revision)
        except Conflict:
            return False
        return True

    def _subject(self, key: str) -> str:
        if len(raw := key.encode(errors="replace")) > KEY_BYTES:
            raise Refusal(413, f"a key can have at most {KEY_BYTES} bytes")
        return f"{self._prefix}k{base64.urlsafe_b64encode(raw).decode()}"
