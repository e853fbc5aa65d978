"""The nats-server of `team start`, which listens on loopback and is the hub's alone."""

import contextlib
import logging
import socket
import time
from collections.abc import AsyncIterator, Mapping

import anyio

from envoy_channel.hub import keys
from envoy_channel.hub.local import broker, setup
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import background

_QUICK_FAILURES = 3

log = logging.getLogger(__name__)


class OwnBroker:
    """Owns the process, and starts it again when it ends."""

    def __init__(self, env: Mapping[str, str], folder: str, program: str) -> None:
        self.hub_seed = keys.new_seed()
        self._env = env
        self._folder = folder
        self._program = program
        with socket.create_server((setup.HOST, 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"nats://{setup.HOST}:{self._port}"
        setup.write_broker_config(folder, self._port, keys.team_users(self.hub_seed))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises `EnvoyError` into the block if the broker keeps failing."""
        try:
            async with background() as tasks:
                tasks.start_soon(self._keep_running)
                await self._wait_listening()
                yield
        finally:
            broker.end(self._folder)

    async def _wait_listening(self) -> None:
        """It reads its store first, which takes as long as that is large."""
        while True:
            with contextlib.suppress(OSError):
                await (await anyio.connect_tcp(setup.HOST, self._port)).aclose()
                return
            await anyio.sleep(0.02)

    async def _keep_running(self) -> None:
        failures = 0
        while failures < _QUICK_FAILURES:
            began = time.monotonic()
            process = broker.start(self._env, self._folder, self._program)
            while process.poll() is None:
                await anyio.sleep(0.25)
            quick = process.returncode >= 0 and time.monotonic() - began < 5
            failures = failures + 1 if quick else 0
            log.warning("the broker ended (%s)", broker.last_words(self._folder))
        raise EnvoyError(f"the broker keeps failing: {broker.last_words(self._folder)}")
