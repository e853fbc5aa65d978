"""A send rate for each sender, with room for a burst."""

from envoy_channel.hub.limits import BURST_SECONDS
from envoy_channel.hub.pace import Pace
from envoy_channel.util.errors import Refusal


class Rate:
    """A `Pace` that refuses in the words and fields of Legion's listener."""

    def __init__(self, per_second: int) -> None:
        self._per_second = per_second
        # Less the message that asks, and with half of one to spare for rounding.
        self._pace = Pace(per_second, burst=per_second * BURST_SECONDS - 0.5)

    def admit(self, sender: str, now: float) -> None:
        if self._pace.delay(sender, now):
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
        self._pace.spend(sender, 1, now)
