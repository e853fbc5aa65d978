"""Requests that an arriving message sets off. Nobody waits, so a failure is only logged."""

import logging
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from envoy_channel.cards import notices
from envoy_channel.cards.dispatch_events import Rejection
from envoy_channel.dispatch.client import Dispatch
from envoy_channel.protocol.records import SendRequest
from envoy_channel.session.hub_client import HubClient
from envoy_channel.session.mailbox.brakes import LoopBrake
from envoy_channel.session.profile import Profile
from envoy_channel.settings.outcomes import Local, Off
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag

log = logging.getLogger(__name__)

MOST_WAITING = 256


class BackgroundRequests:
    """They run one at a time, so that no flood of messages becomes a flood of requests."""

    def __init__(self, session_id: str, link: HubClient, profile: Profile) -> None:
        self._id = session_id
        self._link = link
        self._profile = profile
        self._waiting: deque[tuple[str, Callable[[], Awaitable[None]]]] = deque()
        self._added = Flag()

    def add(self, purpose: str, request: Callable[[], Awaitable[None]]) -> None:
        if len(self._waiting) < MOST_WAITING:
            self._waiting.append((purpose, request))
            self._added.set()
        else:
            log.warning("could not %s: too many requests are waiting", purpose)

    def reject(self, rejection: Rejection) -> None:
        self.add("tell Dispatch of an invalid frame", partial(self._reject, rejection))

    def tell_of_loop(self, peer: str, own_address: str) -> None:
        self.add(
            "tell a session that its conversation is paused", partial(self._tell, peer, own_address)
        )

    async def run(self) -> NoReturn:
        while True:
            await self._added.wait()
            self._added.clear()
            while self._waiting:
                purpose, request = self._waiting.popleft()
                try:
                    await request()
                except EnvoyError as error:
                    log.warning("could not %s: %s", purpose, error)

    async def _reject(self, rejection: Rejection) -> None:
        server = await self._profile.dispatch_server()
        if isinstance(server, Off):
            raise EnvoyError(server.why)
        target = await self._link.deployment() if isinstance(server, Local) else server
        body = {"actor": {"kind": "session", "id": self._id}, **rejection.fields}
        client = Dispatch(target.url, target.token or "")
        await self._link.http.run(client.write("POST", rejection.path, body))

    async def _tell(self, peer: str, own_address: str) -> None:
        message: SendRequest = {
            "source": "envoy",
            "target_session": peer,
            "message": notices.loop_detail(own_address, LoopBrake.ROUNDS),
            "expects_reply": "none",
            "idempotency_key": str(uuid.uuid4()),
        }
        await self._link.call(lambda hub: hub.send(message))
