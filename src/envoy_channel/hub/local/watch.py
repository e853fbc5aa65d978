"""Looks after a local hub: its disk, a broker that hangs, and the end of its usefulness."""

import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import Mapping

from envoy_channel import local_hub
from envoy_channel.errors import EnvoyError
from envoy_channel.hub.core import Hub
from envoy_channel.hub.local import broker
from envoy_channel.hub.services import Refusal
from envoy_channel.hub.store.bus import Unavailable

# Each failed look takes about two seconds. A broker that takes no connections may be busy
# reading a large store, so it gets more of them.
HUNG_LOOKS = 3
UNREACHABLE_LOOKS = 60
MAIL_RESERVE = 32 * 2**20
LEAST_RESERVE = 256 * 2**10

log = logging.getLogger(__name__)


def guard_disk(hub: Hub) -> None:
    """nats-server 2.9.10 hangs once a write fails, so writes stop short of a full disk.

    Mail stops first, which leaves room to register and to settle what is stored.
    """

    def check(size: int, reserve: int = LEAST_RESERVE) -> None:
        disk = os.statvfs(hub.site.data_dir)
        reserve = min(reserve, disk.f_blocks * disk.f_frsize // 8)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < size + reserve:
            raise Refusal(503, f"nothing was stored: the disk of {hub.site.data_dir} is full")

    for stream in hub.store.streams:
        stream.check_room = check
    hub.store.mail.check_room = lambda size: check(size, MAIL_RESERVE)


async def end_hung_broker(hub: Hub, env: Mapping[str, str]) -> None:
    """The keeper then starts another, which has all that this one confirmed."""
    failed = 0
    while True:
        if not failed:
            await hub.store.bus.silence.wait()
        hub.store.bus.silence.clear()
        try:
            for stream in hub.store.streams:
                await stream.info()
            failed = 0
        except Unavailable as error:
            failed += 1
            if failed >= (HUNG_LOOKS if hub.store.bus.connected else UNREACHABLE_LOOKS):
                log.warning("restarting the broker: %s", error)
                broker.send_signal(env, signal.SIGKILL)
                failed = 0
        except EnvoyError:
            failed = 0


async def wait_unneeded(hub: Hub, env: Mapping[str, str]) -> None:
    """It counts looks, not time, so that a machine's sleep is not idleness."""
    pause = min(10, hub.limits.idle_seconds / 4)
    idle = seen = 0
    while os.path.exists(local_hub.path(env, local_hub.RUN_LOCK)):
        await asyncio.sleep(pause)
        broker.drop_old_logs(env)
        before, seen = seen, await hub.wait_for_change(0)
        idle = idle + 1 if before == seen else 0
        if idle * pause >= hub.limits.idle_seconds:
            idle = 0
            with contextlib.suppress(Unavailable):
                if not await hub.registry.live(hub.registry.records.values()):
                    log.info("no session for %d s", hub.limits.idle_seconds)
                    return
    log.info("the hub's folder is gone")
