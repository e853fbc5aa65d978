"""Time, for the parts that the rules in `delivery` leave to their caller."""

import asyncio
import time

import anyio


def now_ms() -> int:
    return time.time_ns() // 1_000_000


async def wait_at_most(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether `event` was set in time. None waits without limit."""
    if seconds is None:
        return await event.wait()
    with anyio.move_on_after(seconds):
        await event.wait()
    return event.is_set()
