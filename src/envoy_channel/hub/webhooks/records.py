"""Versioned records in a bucket that several hubs change at once."""

from collections.abc import Callable
from typing import Generic, TypeVar

import anyio
from pydantic import BaseModel, ValidationError

from envoy_channel.hub.services import Bucket
from envoy_channel.util.errors import Refusal

R = TypeVar("R", bound=BaseModel)

WRITE_ATTEMPTS = 50


class Records(Generic[R]):
    """The records of one kind, each under its key."""

    def __init__(self, bucket: Bucket, kind: type[R]) -> None:
        self._bucket = bucket
        self._kind = kind
        # A matrix reports hundreds of runs at once, and they would otherwise defeat each other.
        self._turns = [anyio.Lock() for _ in range(16)]

    async def get(self, key: str) -> tuple[R | None, int]:
        """The record and its revision. One of another version reads as None."""
        entry = await self._bucket.get(key)
        if entry is None:
            return None, 0
        try:
            return self._kind.model_validate_json(entry.value), entry.revision
        except ValidationError:
            return None, entry.revision

    async def used_keys(self) -> list[str]:
        return await self._bucket.used_keys()

    async def put(self, key: str, record: R) -> None:
        await self._bucket.put(key, record.model_dump_json().encode())

    async def update(self, key: str, blank: R, change: Callable[[R], object]) -> R:
        """Apply `change` to the record, or to `blank`, again if another hub wrote first."""
        async with self._turns[hash(key) % len(self._turns)]:
            for _ in range(WRITE_ATTEMPTS):
                stored, revision = await self.get(key)
                record = stored or blank.model_copy(deep=True)
                before = record.model_dump_json()
                change(record)
                after = record.model_dump_json()
                if after == before:
                    return record
                if await self._bucket.put(key, after.encode(), revision=revision):
                    return record
        raise Refusal(503, "other hubs keep changing the same record")
