"""Decides when a local hub has no more reason to run, and frees it from a broker that hangs."""

import asyncio
import logging
import os
from collections.abc import Mapping

from envoy_channel import local_hub
from envoy_channel.errors import EnvoyError
from envoy_channel.hub.core import Hub
from envoy_channel.hub.local import broker

LOOK_SECONDS = 10
FAILED_LOOKS = 3

log = logging.getLogger(__name__)


async def watch(hub: Hub, env: Mapping[str, str]) -> None:
    """Returns when the hub should end. It counts looks, not time, so sleep is not idleness."""
    pause = min(LOOK_SECONDS, hub.limits.idle_seconds / 4)
    idle = failed = seen = 0
    while os.path.exists(local_hub.path(env, local_hub.RUN_LOCK)):
        await asyncio.sleep(pause)
        broker.drop_old_logs(env)
        before, seen = seen, await hub.wait_for_change(0)
        idle = idle + 1 if before == seen else 0
        try:
            await hub.store.mail.info()
            failed = 0
            if idle * pause >= hub.limits.idle_seconds:
                if not await hub.registry.live(hub.registry.records.values()):
                    log.info("no session for %d s", hub.limits.idle_seconds)
                    return
                idle = 0
        except EnvoyError as error:
            failed += 1
            if failed % FAILED_LOOKS == 0:
                log.warning("restarting the broker: %s", error)
                await asyncio.to_thread(broker.end, env)
    log.info("the hub's folder is gone")
