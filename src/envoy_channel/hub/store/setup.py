"""Makes a stream, keeps its configuration up to date, and marks it as ours."""

import logging
import os
import re
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from nats.js import JetStreamContext, api

from envoy_channel.hub.store.bus import Declined
from envoy_channel.util.errors import EnvoyError, Refusal

FORMAT = 1
LEAST_BYTES = 2**20
SIDE_STREAM_BYTES = 256 * 2**20
"""For a stream with no limit of its own, in an account that demands one."""
DELETION_SECONDS = 0.2
"""nats-server reports a stream gone before it removes its folder, which a new one would share."""

# JetStream's errors.
_NAME_TAKEN = 10058
_NO_STREAM = 10059
_NO_CLUSTER = 10074
_NEEDS_LIMIT = 10113
_CLUSTER_FORMING = (10005, 10008)
_NO_ROOM = "insufficient (storage|resources)|max bytes exceeds"

Request = Callable[[JetStreamContext], Awaitable[api.StreamInfo]]

log = logging.getLogger(__name__)


class StreamSetup:
    """Owns the configuration that one stream should have."""

    def __init__(
        self,
        name: str,
        config: api.StreamConfig,
        call: Callable[[Request], Awaitable[api.StreamInfo]],
        *,
        replicas: int | None,
        shrinks: bool,
    ) -> None:
        """One that `shrinks` makes do with less than its `max_bytes` if NATS has no more."""
        self._name = name
        self._config = config.evolve(name=name, storage=api.StorageType.FILE)
        self._call = call
        self._replicas = replicas
        self._shrinks = shrinks
        self._configured = False

    async def ensure(self) -> tuple[str, api.StreamInfo]:
        """The stream's id, and the server's account of it. It is created if it is missing."""
        try:
            found = await self.describe()
        except Declined as error:
            if error.code != _NO_STREAM:
                raise
            if self._configured:
                await anyio.sleep(DELETION_SECONDS)
            found = await self._create()
        description = found.config.description or ""
        if not (marked := re.fullmatch(rf"claude-envoy format {FORMAT} id (\w+)", description)):
            raise EnvoyError(
                f"the stream {self._name} belongs to another program or to a later release of "
                "claude-envoy; update, or give this hub a NATS account of its own"
            )
        if not self._configured and self._config.subjects != found.config.subjects:
            found = await self._update(subjects=self._config.subjects)
        if not self._configured and self._config.max_bytes not in (None, found.config.max_bytes):
            found = await self._resize(found)
        self._configured = True
        return marked[1], found

    async def describe(self, pattern: str | None = None) -> api.StreamInfo:
        return await self._call(lambda js: js.stream_info(self._name, pattern))

    async def renew_id(self) -> None:
        await self._update(description=_new_identity())

    async def _create(self) -> api.StreamInfo:
        """Create the stream in a shape that the server and the account allow."""
        config = self._config.evolve(description=_new_identity(), num_replicas=self._replicas or 3)
        shrunk = False
        while True:
            try:
                created = await self._call(lambda js: js.add_stream(config))
                break
            except Declined as error:
                if error.code == _NAME_TAKEN:
                    return await self.describe()
                size = config.max_bytes or 0
                if error.code == _NO_CLUSTER and not self._replicas:
                    config.num_replicas = self._replicas = 1
                elif error.code == _NEEDS_LIMIT and not size:
                    config.max_bytes = SIDE_STREAM_BYTES
                elif self._shrinks and size > LEAST_BYTES and re.search(_NO_ROOM, error.cause):
                    config.max_bytes = size // 2
                    shrunk = True
                else:
                    raise self._cannot_have(error) from error
        if shrunk and config.max_bytes:
            # It may have taken all that there is, and the other streams need room too.
            created = await self._update(max_bytes=config.max_bytes // 2)
            log.warning(
                "NATS is short of room: %s gets %d bytes", self._name, config.max_bytes // 2
            )
        self._configured = True
        return created

    async def _resize(self, found: api.StreamInfo) -> api.StreamInfo:
        try:
            return await self._update(max_bytes=self._config.max_bytes)
        except Declined as error:
            if self._shrinks and re.search(_NO_ROOM, error.cause):
                return found
            raise self._cannot_have(error) from error

    def _cannot_have(self, error: Declined) -> EnvoyError:
        """A `Refusal` only if waiting may help."""
        text = f"NATS refuses the stream {self._name}: {error.cause}"
        if re.search(_NO_ROOM, error.cause):
            return EnvoyError(f"{text}; give JetStream more room, or lower ENVOY_HUB_STORE_BYTES")
        return Refusal(503, text) if error.code in _CLUSTER_FORMING else EnvoyError(text)

    async def _update(self, **changes: Any) -> api.StreamInfo:
        deployed = (await self.describe()).config
        return await self._call(lambda js: js.update_stream(deployed, **changes))


def _new_identity() -> str:
    # The description is the one free field that nats-server 2.9 keeps.
    return f"claude-envoy format {FORMAT} id {os.urandom(8).hex()}"
