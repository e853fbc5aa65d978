"""The session's connection to NATS."""

import logging
import math
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, NoReturn

import anyio
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from envoy_channel.net import nats_dialler
from envoy_channel.protocol.team import JOIN_COMMAND
from envoy_channel.session.hub_client import HubClient
from envoy_channel.settings.outcomes import Deployment
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag

log = logging.getLogger(__name__)

Handler = Callable[[Msg], Awaitable[None]]

PING_SECONDS = 7
"""With two pings unanswered and one check after that, a frozen path is left within 28 s."""
DIAL_SECONDS = 10
FIRST_PAUSE = 0.05
LONGEST_PAUSE = 2.0
RENEW_SECONDS = 60
"""How often a refused seed is fetched again. Its `!command` may ask a person each time."""


@asynccontextmanager
async def _way_to_nats(deployment: Deployment) -> AsyncIterator[Deployment]:
    """`deployment` with servers that nats-py can dial. A team's are behind its hub's gate."""
    if not deployment.has_gate:
        yield deployment
        return
    from envoy_channel.net import gate

    async with gate.bridge(deployment.nats_urls[0], deployment.token) as url:
        yield deployment._replace(nats_urls=(url,), nats_seed=None)


class Epoch(NamedTuple):
    """A stretch of unbroken hearing. Registering a new one has all unanswered frames sent again."""

    id: str
    began: int


def _new_epoch() -> Epoch:
    return Epoch(str(uuid.uuid4()), now_ms())


class SessionBus:
    """Owns the connection to NATS, and its epoch.

    Subscriptions outlast connections. What is published while there is none is dropped.
    """

    def __init__(self, link: HubClient, name: str, changed: Callable[[], None]) -> None:
        """`changed` is called when an attempt to connect has succeeded or failed."""
        self.connected = False
        self.problem: str | None = None
        self.epoch = _new_epoch()
        """New for each connection, before anything can arrive on it."""
        self.confirmed_epoch = self.epoch.id
        """The one to register. It follows once the server is known to have every subscription, or
        a heartbeat could restart the relay before anything listens to it."""
        self._link = link
        self._changed = changed
        self._dialler = nats_dialler.Dialler(name, seconds=DIAL_SECONDS / 2)
        self._client: Client | None = None
        self._ask_hub_at = -math.inf
        self._told_to_join: str | None = None
        self._handlers: dict[str, Handler] = {}
        self._subscriptions: dict[str, Subscription] = {}

    async def run(self) -> NoReturn:
        retries = Backoff(FIRST_PAUSE, LONGEST_PAUSE)
        renew_at = -math.inf
        deployment = None
        while True:
            began = anyio.current_time()
            try:
                deployment = await self._link.deployment(failed=deployment)
                async with _way_to_nats(deployment) as reachable:
                    await self._hold(deployment, reachable)
            except EnvoyError as error:
                problem = await self._explain(error)
                if problem != self.problem:
                    log.warning("%s", problem)
                if "authorization violation" in str(error).lower() and began >= renew_at:
                    self._link.forget_credentials()
                    renew_at = began + RENEW_SECONDS
                self.problem = problem
                self._changed()
            if anyio.current_time() - began > 2 * DIAL_SECONDS:
                retries.reset()
            await anyio.sleep(retries.next_pause())

    async def _explain(self, error: EnvoyError) -> str:
        """A team that has gone over to members shuts its NATS port, and only its hub can say so."""
        if not isinstance(error, nats_dialler.DialError) or self._link.local:
            return str(error)
        if anyio.current_time() >= self._ask_hub_at:
            self._ask_hub_at = anyio.current_time() + RENEW_SECONDS
            self._told_to_join = None
            try:
                with anyio.move_on_after(2):
                    await self._link.call(lambda hub: hub.sessions(title=" "), revive=False)
            except EnvoyError as refusal:
                self._told_to_join = str(refusal) if JOIN_COMMAND in str(refusal) else None
        return self._told_to_join or str(error)

    def renew_epoch(self) -> None:
        """Begin another on the same connection. With none, the next connection does that."""
        if self.connected:
            self.epoch = _new_epoch()
            self._confirm()

    def _confirm(self) -> None:
        self.confirmed_epoch = self.epoch.id
        self._changed()

    async def subscribe(self, subject: str, handler: Handler) -> None:
        self._handlers[subject] = handler
        if self._client and subject not in self._subscriptions:
            with suppress(nats.errors.Error, OSError):
                self._subscriptions[subject] = await self._client.subscribe(subject, cb=handler)

    async def unsubscribe(self, subject: str) -> None:
        self._handlers.pop(subject, None)
        if subscription := self._subscriptions.pop(subject, None):
            with suppress(nats.errors.Error, OSError):
                await subscription.unsubscribe()

    async def publish(self, subject: str, data: bytes) -> None:
        if self._client:
            try:
                await self._client.publish(subject, data)
            except (nats.errors.Error, OSError) as error:
                log.debug("an answer was not sent: %s", error)

    async def flush(self) -> None:
        """Give the server a few seconds to confirm that it has all that was sent."""
        if self._client:
            with suppress(nats.errors.Error, OSError):
                await nats_dialler.flush(self._client)

    async def _hold(self, deployment: Deployment, reachable: Deployment) -> None:
        """Connect, and stay until the connection is lost."""
        lost = Flag()
        client = await self._dial(reachable, lost)
        try:
            self._client = client
            self.epoch = _new_epoch()
            for subject, handler in list(self._handlers.items()):
                await self.subscribe(subject, handler)
            await nats_dialler.flush(client)
            if self.problem:
                log.warning("connected to NATS again")
            self.connected = True
            self.problem = None
            self._confirm()
            # A client that is closing can hang before it says so.
            while not client.is_closed and not await lost.wait_at_most(PING_SECONDS):
                if (await self._link.deployment()).nats_urls not in (deployment.nats_urls, ()):
                    break  # The listener has moved, and relays somewhere else.
        except (nats.errors.Error, OSError) as error:
            raise EnvoyError(f"the connection to NATS failed: {error}") from error
        finally:
            self._client = None
            self._subscriptions = {}
            self.connected = False
            await nats_dialler.abandon(client)
        raise EnvoyError("the connection to NATS was lost")

    async def _dial(self, deployment: Deployment, lost: Flag) -> Client:
        seed = deployment.nats_seed
        if seed and not seed.startswith("SU"):
            raise EnvoyError("the NATS seed is not a user's nkey seed, which starts with SU")

        def on_error(error: Exception) -> None:
            if isinstance(error, nats.errors.SlowConsumerError):
                lost.set()  # Messages were dropped. A new connection has them sent again.
            elif "permissions violation" in str(error):
                log.warning("%s", error)
            elif not isinstance(error, nats.errors.Error | OSError):
                log.error("a message could not be handled", exc_info=error)

        return await self._dialler.dial(
            deployment.nats_urls,
            on_error,
            lost.set,
            nkeys_seed_str=seed,
            ping_interval=PING_SECONDS,
            max_outstanding_pings=2,
            pending_size=0,  # Never make a publisher wait on a frozen path.
        )
