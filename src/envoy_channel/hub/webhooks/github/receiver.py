"""Takes in GitHub's events: publishes each, and keeps what it says of checks and of people."""

from dataclasses import replace
from functools import partial

import anyio
from anyio.abc import TaskGroup

from envoy_channel.hub.services import Services
from envoy_channel.hub.webhooks import events
from envoy_channel.hub.webhooks.config import Policy
from envoy_channel.hub.webhooks.events import Event
from envoy_channel.hub.webhooks.github.payloads import Body
from envoy_channel.hub.webhooks.github.settler import Settler
from envoy_channel.hub.webhooks.github.translate import Delivery, translate
from envoy_channel.protocol.http import Json

_PUSHER_VERSION = b"1"


class GitHubReceiver:
    """Owns the record of who has pushed to each repository, and the settler of checks."""

    def __init__(self, services: Services, tasks: TaskGroup, policy: Policy) -> None:
        self._policy = policy
        self._pushers = services.bucket("pushers")
        self._publish = partial(events.publish, services, "github")
        self._settler = Settler(services, tasks, self._publish)

    async def receive(self, name: str, delivery_id: str, document: Json) -> Event | None:
        """Returns the event that was published, if any. Repeating a call is safe."""
        body = await anyio.to_thread.run_sync(Body.model_validate, document)
        delivery = await self._with_trust(name, body)
        event = translate(delivery)
        if event:
            await self._publish(delivery_id, event)
        if delivery.checked_commit:
            await self._settler.observe(delivery)
        if delivery.pusher:
            await self._pushers.put(f"{delivery.repo}/{delivery.pusher}", _PUSHER_VERSION)
        return event

    async def _with_trust(self, name: str, body: Body) -> Delivery:
        delivery = Delivery(name, body, self._policy)
        pushers = [
            login
            for login in delivery.outsiders()
            if await self._pushers.get(f"{delivery.repo}/{login}")
        ]
        return replace(delivery, pushers=frozenset(pushers))
