"""What a session has been shown, so that a second copy is known for a repeat."""

from collections import deque
from collections.abc import Iterable, Iterator

from envoy_channel.util.clock import HOUR_MS

WINDOW_MS = 72 * HOUR_MS
CAPACITY = 20_000

Row = tuple[str | None, str | None, float]
"""A message's event id, its key if that names the event, and when it was recorded."""


class Ledger:
    """The id catches two copies of one publish; the key catches a resend, which has a new id."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._rows: deque[Row] = deque()
        self._ids: dict[str | None, Row] = {}
        self._keys: dict[str | None, Row] = {}

    def has(self, event_id: str | None, key: str | None, now: float, *, since: float = 0) -> bool:
        by_id = self._ids.get(event_id)
        by_key = self._keys.get(key)
        if not (by_id or by_key):
            return False
        oldest = max(now - WINDOW_MS, since - 1)
        return bool((by_id and by_id[2] > oldest) or (by_key and by_key[2] > oldest))

    def add(self, row: Row) -> None:
        """A name that is known is not refreshed, and a message with no name is never a repeat.

        A new id goes in beside a known key: a spooled event's key was entered before it was shown.
        """
        event_id, key, at = row
        if self.has(None, key, at):
            key = None
        if not (event_id or key) or self.has(event_id, None, at):
            return
        row = (event_id, key, at)
        self._rows.append(row)
        if event_id:
            self._ids[event_id] = row
        if key:
            self._keys[key] = row
        if len(self._rows) > self._capacity:
            self._drop_oldest()

    def load(self, rows: Iterable[Row]) -> None:
        """Start from named rows, oldest first. A session's first message waits for this."""
        self._rows = deque(deque(rows, self._capacity))
        self._ids = {row[0]: row for row in self._rows if row[0]}
        self._keys = {row[1]: row for row in self._rows if row[1]}

    def expire(self, now: float) -> None:
        while self._rows and self._rows[0][2] <= now - WINDOW_MS:
            self._drop_oldest()

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def _drop_oldest(self) -> None:
        row = self._rows.popleft()
        if self._ids.get(row[0]) is row:
            del self._ids[row[0]]
        if self._keys.get(row[1]) is row:
            del self._keys[row[1]]
