"""Tells a problem that is worth the person's attention from one that passes."""

PATIENCE_SECONDS = 5.0
"""Longer than a restart of the hub takes."""


class Outage:
    def __init__(self) -> None:
        self._since: float | None = None

    def lasting(self, problem: str | None, now: float) -> str | None:
        if problem is None:
            self._since = None
        elif self._since is None:
            self._since = now
        elif now - self._since >= PATIENCE_SECONDS:
            return problem
        return None
