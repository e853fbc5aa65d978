"""A send rate for each sender, with room for a burst."""

from envoy_channel.hub.limits import BURST_SECONDS
from envoy_channel.util.errors import Refusal

_SENDERS = 10_000


class Rate:
    def __init__(self, per_second: int) -> None:
        self._per_second = per_second
        self._paid_until: dict[str, float] = {}

    def admit(self, sender: str, now: float) -> None:
        paid_until = max(self._paid_until.get(sender, now), now) + 1 / self._per_second
        if paid_until - now > BURST_SECONDS + 1e-6:
            burst = self._per_second * BURST_SECONDS
            raise Refusal(
                429,
                f"one sender can send {self._per_second} messages a second, after a burst of "
                f"{burst}; nothing was stored",
                reason="sender_rate_limited",
                retry_after_seconds=1,
                messages_per_minute=self._per_second * 60,
                burst=burst,
            )
        self._paid_until.pop(sender, None)
        self._paid_until[sender] = paid_until
        if len(self._paid_until) > _SENDERS:
            del self._paid_until[next(iter(self._paid_until))]
