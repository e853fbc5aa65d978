"""Wall time. The wire and the stored formats count it in Unix milliseconds, or in RFC 3339."""

import time

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def seconds_since(moment_ms: float) -> float:
    return (now_ms() - moment_ms) / SECOND_MS


def rfc3339(moment_ms: int) -> str:
    """`moment_ms` in UTC, as JavaScript writes it: `2026-01-02T03:04:05.678Z`."""
    seconds, milliseconds = divmod(moment_ms, SECOND_MS)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{milliseconds:03}Z"
