"""When a write is sent again. These rules have no I/O and no clock."""

from envoy_channel.dispatch.failures import DispatchError

ATTEMPT_SECONDS = 20.0
LARGE_BODY = 1 << 20

_PAUSES = (1.0, 2.0, 4.0, 8.0)
_LAST_START = 30.0
_POLL_PAUSE = 3.0
_LAST_POLL = 55.0


def worth_repeating(failure: DispatchError) -> bool:
    return (
        failure.status in (0, 408, 429) or failure.status >= 500 or failure.code == "KEY_IN_FLIGHT"
    )


def next_pause(attempts: int, elapsed: float, retry_after: float, *, polling: bool) -> float | None:
    """Seconds to wait after `attempts` failures, or None to give up.

    `polling` means that an earlier attempt may still be running on the server. Repeats then only
    ask for its result, so they come sooner and go on for longer.
    """
    backoff = _PAUSES[min(attempts, len(_PAUSES)) - 1]
    if polling:
        pause = max(min(backoff, _POLL_PAUSE), retry_after)
        return pause if elapsed + pause <= _LAST_POLL else None
    pause = max(backoff, retry_after)
    return pause if attempts <= len(_PAUSES) and elapsed + pause <= _LAST_START else None


def retry_after(header: str, now: float) -> float:
    """The seconds that a `Retry-After` header asks for: a number or a date. Nonsense asks none."""
    if header.strip().isdecimal():
        return float(header)
    from email.utils import parsedate_to_datetime

    try:
        return max(0.0, parsedate_to_datetime(header).timestamp() - now)
    except ValueError:
        return 0.0
