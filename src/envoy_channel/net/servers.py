"""Finds the server to talk to: the one that the settings name, or else the local hub.

Sessions, commands, the driver and `dispatch` all ask here. Each function may block, on a
`!command` or while the local hub starts, and raises `EnvoyError` if there is no server.
"""

from __future__ import annotations

from envoy_channel.settings import dispatch
from envoy_channel.settings.outcomes import Deployment, DispatchServer, Local, Off
from envoy_channel.util.errors import EnvoyError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Literal


class EnvoyOff(EnvoyError):
    """The settings switch Envoy off or, if `by_mistake`, cannot be used."""

    def __init__(self, why: str, *, by_mistake: bool = False) -> None:
        super().__init__(why)
        self.by_mistake = by_mistake


def for_mail(
    env: Mapping[str, str],
    *,
    rule: Literal["claude", "command"] = "claude",
    inbound: bool = True,
    previous: Deployment | None = None,
) -> Deployment:
    """The hub or listener. `rule` picks the settings file; `inbound` also resolves NATS.

    A session that looks again gives the `previous` answer. It then follows a new port or token,
    but a file that is being edited neither cuts it off nor moves it to or from the local hub.
    """
    from envoy_channel.settings import envoy  # `dispatch` starts afresh each time, and needs none.

    if previous and previous.local:
        return _local_hub(env)
    found = envoy.resolve(env, rule=rule, inbound=inbound)
    if isinstance(found, Deployment):
        return found
    if previous:
        return previous
    if isinstance(found, Off):
        whose = " for this session" if rule == "claude" else ""
        raise EnvoyOff(f"Envoy is off{whose}: {found.why}", by_mistake=found.error)
    return _local_hub(env)


def for_asks(
    env: Mapping[str, str], project: str, *, rule: Literal["claude", "dispatch"] = "claude"
) -> DispatchServer:
    """The server of asks, issues and documents, which `project` may choose."""
    return reach(env, dispatch.resolve(env, project, rule=rule))


def reach(env: Mapping[str, str], found: DispatchServer | Local | Off) -> DispatchServer:
    """The second half of `for_asks`, for a caller that has read the settings already."""
    if isinstance(found, Off):
        raise EnvoyOff(f"Dispatch is off: {found.why}", by_mistake=found.error)
    return as_dispatch(_local_hub(env)) if isinstance(found, Local) else found


def as_dispatch(hub: Deployment) -> DispatchServer:
    """The local hub serves asks at its own address."""
    return DispatchServer(hub.url, hub.token or "", local=True)


def _local_hub(env: Mapping[str, str]) -> Deployment:
    from envoy_channel.net import local_hub  # Spares a team's `dispatch` calls the import.

    return local_hub.ensure(env)
