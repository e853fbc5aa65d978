"""How much each member may store in a day, counted so that restarts and other hubs agree."""

import contextlib
from collections import Counter

import anyio

from envoy_channel.hub.services import Bucket
from envoy_channel.util import jsontext
from envoy_channel.util.clock import DAY_MS, now_ms
from envoy_channel.util.errors import Refusal

_UNSAVED_MS = DAY_MS // 100
"""A hub saves its count each time it has let a hundredth of an allowance through."""


class DailyAllowance:
    """A day's worth may be used at once, and comes back evenly over a day.

    What was used is kept in the hubs' shared bucket, as the moment by which it will have come back.
    """

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._back_at: dict[str, int] = {}
        """As this hub last read or wrote it."""
        self._unsaved: Counter[str] = Counter()
        """The milliseconds of allowance that this hub has let through since."""
        self._saving = anyio.Lock()

    async def take(self, key: str, share: float) -> bool:
        """Use that share of a day's allowance. False if there is none left."""
        if key not in self._back_at:
            await self._save(key)
        used = max(self._back_at.get(key, 0) - now_ms(), 0) + self._unsaved[key]
        if used >= DAY_MS:
            return False
        self._unsaved[key] += round(share * DAY_MS)
        if self._unsaved[key] >= _UNSAVED_MS:
            await self._save(key)
        return True

    async def _save(self, key: str) -> None:
        """While the bucket does not answer, this hub goes by its own count."""
        async with self._saving:
            with contextlib.suppress(Refusal):
                while not await self._add_unsaved(key):
                    pass

    async def _add_unsaved(self, key: str) -> bool:
        """False if another hub wrote in between."""
        unsaved = self._unsaved[key]
        entry = await self._bucket.get(key)
        stored = jsontext.parse(entry.value)["back_at"] if entry else 0
        back_at = max(stored, now_ms()) + unsaved
        value = jsontext.encode({"format": 1, "back_at": back_at})
        revision = entry.revision if entry else 0
        if unsaved and not await self._bucket.put(key, value, revision=revision):
            return False
        self._back_at[key] = back_at
        self._unsaved[key] -= unsaved
        return True
