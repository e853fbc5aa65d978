"""Leases that do not run out while the machine sleeps."""

from envoy_channel.hub.limits import LEASE_MS
from envoy_channel.util.clock import MINUTE_MS


class Leases:
    """Takes a long gap between two calls for sleep, so `tick` must run every few seconds."""

    def __init__(self, now: int) -> None:
        self._ticked = now
        self._slept_at = 0
        self._woke_at = 0

    def tick(self, now: int) -> None:
        if now - self._ticked > MINUTE_MS:
            # A laptop that stirs for a moment and sleeps again gave nobody time to report.
            if self._ticked - self._woke_at > LEASE_MS:
                self._slept_at = self._ticked
            self._woke_at = now
        self._ticked = now

    def holds(self, last_seen: int, now: int) -> bool:
        self.tick(now)
        if last_seen > self._slept_at - LEASE_MS:
            last_seen = max(last_seen, self._woke_at)
        return now - last_seen < LEASE_MS
