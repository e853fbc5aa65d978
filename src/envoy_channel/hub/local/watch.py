"""Looks after a local hub: a broker that hangs, and the end of its usefulness."""

import contextlib
import logging
import signal

import anyio

from envoy_channel.hub.app import Hub
from envoy_channel.hub.local import broker, disk
from envoy_channel.hub.store.bus import Unavailable
from envoy_channel.util.errors import EnvoyError

# Each failed look takes about two seconds. A broker that takes no connections may be busy
# reading a large store, so it gets more of them.
HUNG_LOOKS = 3
UNREACHABLE_LOOKS = 60

log = logging.getLogger(__name__)


async def end_hung_broker(hub: Hub) -> None:
    """Kill the broker whenever it hangs. The keeper starts another, and nothing is lost."""

    def restart(cause: str) -> None:
        log.warning("restarting the broker: %s", cause)
        broker.send_signal(hub.site.data_dir, signal.SIGKILL)

    failed = 0
    while True:
        if not failed:
            await hub.store.bus.silence.wait()
        hub.store.bus.silence.clear()
        try:
            for stream in hub.store.streams:
                await stream.info()
                if stream.stuck:
                    stream.forget_trouble()
                    disk.drop_index(hub.site.data_dir, stream.name)
                    restart(f"{stream.name} takes no writes")
            failed = 0
        except Unavailable as error:
            failed += 1
            if failed >= (HUNG_LOOKS if hub.store.bus.connected else UNREACHABLE_LOOKS):
                restart(str(error))
                failed = 0
        except EnvoyError:
            failed = 0


async def wait_unneeded(hub: Hub) -> None:
    """Return once no session has run for long. It counts looks, so a machine's sleep is none."""
    pause = min(10, hub.limits.idle_seconds / 4)
    quiet_looks = 0
    changes = 0
    while True:
        await anyio.sleep(pause)
        broker.drop_old_logs(hub.site.data_dir)
        changes_before = changes
        changes = await hub.wait_for_change(0)
        quiet_looks = quiet_looks + 1 if changes == changes_before else 0
        if quiet_looks * pause >= hub.limits.idle_seconds:
            quiet_looks = 0
            with contextlib.suppress(Unavailable):
                if not await hub.registry.live(hub.registry.records.values()):
                    log.info("no session for %d s", hub.limits.idle_seconds)
                    return
