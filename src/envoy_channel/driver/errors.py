"""What the driver raises. Each is an `EnvoyError`, so its text is fit to show."""

from envoy_channel.util.errors import EnvoyError


class DriverError(EnvoyError):
    """The request cannot be carried out as it stands."""


class NotReady(DriverError):
    """Claude Code is missing or not signed in."""


class Crashed(DriverError):
    """Claude Code ended, or stopped answering, without being asked to."""
