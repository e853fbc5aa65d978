"""Requests that an arriving message sets off. Nobody waits, so a failure is only logged."""

import logging
import uuid

import anyio.to_thread

from envoy_channel.delivery import notices
from envoy_channel.delivery.brakes import LoopBrake
from envoy_channel.delivery.dispatch_events import Rejection
from envoy_channel.dispatch.client import Dispatch
from envoy_channel.errors import EnvoyError
from envoy_channel.session.link import Link
from envoy_channel.session.profile import Profile
from envoy_channel.settings import dispatch
from envoy_channel.settings.outcomes import Local, Off

log = logging.getLogger(__name__)


async def reject(link: Link, profile: Profile, session_id: str, rejection: Rejection) -> None:
    """Tell Dispatch that a frame it aimed at this session was not valid."""
    server = await anyio.to_thread.run_sync(
        dispatch.resolve, profile.env, profile.directory, abandon_on_cancel=True
    )
    try:
        if isinstance(server, Off):
            raise EnvoyError(server.why)
        target = await link.deployment() if isinstance(server, Local) else server
        body = {"actor": {"kind": "session", "id": session_id}, **rejection.fields}
        client = Dispatch(target.url, target.token or "")
        await link.http.run(client.write("POST", rejection.path, body))
    except EnvoyError as error:
        log.warning("could not tell Dispatch of an invalid frame: %s", error)


async def tell_of_loop(link: Link, session_id: str, peer: str) -> None:
    message = {
        "source": "envoy",
        "target_session": peer,
        "message": notices.loop_detail(session_id, LoopBrake.ROUNDS),
        "expects_reply": "none",
        "idempotency_key": str(uuid.uuid4()),
    }
    try:
        await link.call(lambda it: it.send(message))
    except EnvoyError as error:
        log.warning("could not tell the other session that the conversation is paused: %s", error)
