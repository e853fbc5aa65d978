"""The handoff records that workers write to Dispatch."""

from envoy_channel.dispatch.client import Dispatch
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.protocol.http import Json
from envoy_channel.session.session import Session
from envoy_channel.settings import command_cache
from envoy_channel.settings.outcomes import Local, Off
from envoy_channel.util.errors import EnvoyError


async def latest(session: Session, issue: str, word: str) -> Json | None:
    """The newest handoff for a phase's word, or None if there is none."""
    server = await session.profile.dispatch_server()
    cannot = f"cannot read the {word} handoff of {issue}"
    # The local hub is no use here: the daemon looks the handoff up in its own Dispatch.
    if isinstance(server, Local | Off):
        why = server.why if isinstance(server, Off) else "DISPATCH_URL is not set"
        raise EnvoyError(f"{cannot}, as Dispatch is off: {why}")
    exchange = Dispatch(server.url, server.token).get("issues", issue, "handoffs", word, "latest")
    try:
        handoff = await session.link.http.run(exchange)
    except DispatchError as error:
        if (error.status, error.code) == (404, "HANDOFF_NOT_FOUND"):
            return None
        if error.status == 401:
            command_cache.forget(session.profile.env)
        raise EnvoyError(
            f"{cannot}: {error}" + (f" ({error.code})" if error.code else "")
        ) from error
    if not (isinstance(handoff, dict) and {"id", "version"} <= handoff.keys()):
        raise EnvoyError(f"{cannot}: Dispatch's answer has no id or no version")
    return handoff
