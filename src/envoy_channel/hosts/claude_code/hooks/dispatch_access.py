"""How a hook reaches Dispatch. It never starts the local hub, and never waits for one."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from envoy_channel.settings.outcomes import DispatchServer

if TYPE_CHECKING:
    from envoy_channel.dispatch.client import Dispatch
    from envoy_channel.protocol.http import Exchange, T

LOCAL_ROWS = 3
"""Someone who configured nothing did not ask for an issue tracker in every session's context."""
MALFORMED = (LookupError, TypeError, AttributeError, ValueError)
"""What rendering raises for a row of the wrong shape."""
UNREADABLE = "Dispatch's answer has a shape that this version cannot read"


def running_hub(env: Mapping[str, str]) -> DispatchServer | None:
    """The local hub, if anyone has ever used it for more than mail."""
    from envoy_channel.net import local_hub, servers

    if not os.path.exists(local_hub.path(env, "asks.db")):
        return None
    hub = local_hub.find(env)
    return servers.as_dispatch(hub) if hub else None


def read(
    env: Mapping[str, str],
    server: DispatchServer,
    seconds: float,
    call: "Callable[[Dispatch], Exchange[T]]",
) -> "T":
    """One attempt at `call`. Raises `DispatchError`."""
    # Imported here, since most sessions never get this far.
    from envoy_channel.net import blocking  # noqa: I001
    from envoy_channel.dispatch.client import Dispatch
    from envoy_channel.dispatch.failures import DispatchError

    try:
        client = Dispatch(server.url, server.token, seconds=seconds, patient=False)
        return blocking.run(call(client))
    except DispatchError as error:
        if error.status == 401:
            from envoy_channel.settings import command_cache

            command_cache.forget(env)
        raise
