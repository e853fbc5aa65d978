"""Which listener a session talks to, and the calls it makes there."""

import logging
from collections.abc import Callable, Mapping

import anyio
import anyio.to_thread

from envoy_channel.net import servers
from envoy_channel.net.pooled import Http
from envoy_channel.protocol.http import Exchange, T
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.settings import command_cache
from envoy_channel.settings.outcomes import Deployment
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)


class HubClient:
    """Owns the hub's address and credentials, and the HTTP connections to it.

    Settings that are off are read again at each use, so mending them needs no restart.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        self.http = Http()
        self.record_turn = anyio.Lock()
        """Held by a call that changes the listener's record of this process, under any id."""
        self._env = env
        self._deployment: Deployment | None = None
        self._resolving = anyio.Lock()

    @property
    def local(self) -> bool:
        """Whether the listener is the private hub on this machine."""
        return bool(self._deployment and self._deployment.local)

    async def deployment(self, *, failed: Deployment | None = None) -> Deployment:
        """Name the one that `failed` to look again: a hub may have moved, a token changed."""
        if self._deployment is None or self._deployment is failed:
            async with self._resolving:
                if self._deployment is None or self._deployment is failed:
                    self._deployment = await anyio.to_thread.run_sync(
                        self._resolve, abandon_on_cancel=True
                    )
        return self._deployment

    async def call(self, describe: Callable[[HubApi], Exchange[T]], *, revive: bool = True) -> T:
        """With `revive`, a local hub that has died is started again and the call repeated."""
        deployment = await self.deployment()
        try:
            return await self._run(deployment, describe)
        except HubError as first:
            if not revive or first.status not in (0, 401):
                raise
            if first.status == 401:
                self.forget_credentials()
            try:
                fresh = await self.deployment(failed=deployment)
            except EnvoyError as error:
                raise HubError(str(error), uncertain=first.uncertain) from first
            if fresh == deployment and not self.local:
                raise
            try:
                return await self._run(fresh, describe)
            except HubError as second:
                second.uncertain |= first.uncertain
                raise

    def forget_credentials(self) -> None:
        """A server has refused them, so the `!command` that gave them must run again."""
        command_cache.forget(self._env)

    async def _run(self, deployment: Deployment, describe: Callable[[HubApi], Exchange[T]]) -> T:
        return await self.http.run(describe(HubApi(deployment.url, deployment.token)))

    def _resolve(self) -> Deployment:
        return servers.for_mail(self._env, previous=self._deployment)
