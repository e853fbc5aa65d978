"""Requests that an arriving message sets off. Nobody waits, so a failure is only logged."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from envoy_channel.cards import notices
from envoy_channel.cards.dispatch_events import Rejection
from envoy_channel.dispatch.client import Dispatch
from envoy_channel.session.hub_client import HubClient
from envoy_channel.session.mailbox.brakes import LoopBrake
from envoy_channel.session.profile import Profile
from envoy_channel.settings.outcomes import Local, Off
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)

MOST_WAITING = 256


class BackgroundRequests:
    """They run one at a time, so that no flood of messages becomes a flood of requests."""

    def __init__(self, session_id: str, link: HubClient, profile: Profile) -> None:
        self._id, self._link, self._profile = session_id, link, profile
        self._waiting: asyncio.Queue[tuple[str, Callable[[], Awaitable[None]]]] = asyncio.Queue()

    def reject(self, rejection: Rejection) -> None:
        self._add("tell Dispatch of an invalid frame", partial(self._reject, rejection))

    def tell_of_loop(self, peer: str) -> None:
        self._add("tell a session that its conversation is paused", partial(self._tell, peer))

    async def run(self) -> NoReturn:
        while True:
            purpose, errand = await self._waiting.get()
            try:
                await errand()
            except EnvoyError as error:
                log.warning("could not %s: %s", purpose, error)

    def _add(self, purpose: str, errand: Callable[[], Awaitable[None]]) -> None:
        if self._waiting.qsize() < MOST_WAITING:
            self._waiting.put_nowait((purpose, errand))
        else:
            log.warning("could not %s: too many requests are waiting", purpose)

    async def _reject(self, rejection: Rejection) -> None:
        server = await self._profile.dispatch_server()
        if isinstance(server, Off):
            raise EnvoyError(server.why)
        target = await self._link.deployment() if isinstance(server, Local) else server
        body = {"actor": {"kind": "session", "id": self._id}, **rejection.fields}
        client = Dispatch(target.url, target.token or "")
        await self._link.http.run(client.write("POST", rejection.path, body))

    async def _tell(self, peer: str) -> None:
        message = {
            "source": "envoy",
            "target_session": peer,
            "message": notices.loop_detail(self._id, LoopBrake.ROUNDS),
            "expects_reply": "none",
            "idempotency_key": str(uuid.uuid4()),
        }
        await self._link.call(lambda it: it.send(message))
