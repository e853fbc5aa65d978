"""The deployment that a command talks to: the configured one, or else the local hub."""

import os

from envoy_channel import local_hub
from envoy_channel.errors import EnvoyError
from envoy_channel.protocol.listener import Listener
from envoy_channel.settings import envoy
from envoy_channel.settings.outcomes import Deployment, Local, Off


def deployment(*, inbound: bool = False) -> Deployment:
    """Starts the local hub if that is the one in use. With `inbound`, NATS is resolved too."""
    found = envoy.resolve(os.environ, rule="command", inbound=inbound)
    if isinstance(found, Off):
        raise EnvoyError(f"Envoy is off: {found.why}")
    return local_hub.ensure(os.environ) if isinstance(found, Local) else found


def listener() -> Listener:
    """Its calls are exchanges, for `transport.blocking.run`."""
    found = deployment()
    return Listener(found.url, found.token)
