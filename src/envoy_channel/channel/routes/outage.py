"""Tells the person, once, that their session gets no mail. A server's log is not shown to them."""

from envoy_channel.protocol.text import head, one_line, printable

PATIENCE_SECONDS = 5.0
"""Longer than a restart of the hub takes."""


class Outage:
    def __init__(self) -> None:
        self.untold: str | None = None
        self._since: float | None = None
        self._told = False

    def see(self, problem: str | None, now: float) -> None:
        if problem is None:
            self.untold, self._since, self._told = None, None, False
        elif self._since is None:
            self._since = now
        elif now - self._since >= PATIENCE_SECONDS and not self._told:
            self.untold = problem

    def tell(self) -> str:
        """The warning, if one is due."""
        if self.untold is None:
            return ""
        problem, self.untold, self._told = self.untold, None, True
        return f"Envoy is receiving no mail: {printable(one_line(head(problem, 600)))}"
