"""Waiting, with a limit."""

import asyncio

import anyio


async def wait_at_most(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether `event` was set in time. None waits without limit."""
    if seconds is None:
        return await event.wait()
    with anyio.move_on_after(seconds):
        await event.wait()
    return event.is_set()
