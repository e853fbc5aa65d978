"""`claude-envoy seat`."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace

from envoy_channel.cli.driving import common
from envoy_channel.driver.seat import Seat, seat_id


async def run(role: str, senders: Sequence[str], flags: common.Flags) -> int:
    options = flags.options()
    approver = flags.approver(seat_id(role, options), f"the seat {role}")
    seat = Seat(
        role,
        senders,
        replace(options, approve=approver),
        max_seconds=flags.max_time,
        on_event=common.show,
        say=common.progress,
    )
    common.on_stop()
    with contextlib.suppress(asyncio.CancelledError):  # A signal is how a seat is meant to end.
        await common.load_libraries()
        await seat.run()
    return 0
