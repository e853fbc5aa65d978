"""How long to wait before trying again."""


class Backoff:
    """Pauses, in seconds, that double from `first` up to `longest`. The caller does the waiting."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self._pause = first
        self.failures = 0

    def next_pause(self) -> float:
        """Count one more failure, and say how long to wait after it."""
        pause = min(self._pause, self._longest)
        self._pause = 2 * pause
        self.failures += 1
        return pause

    def reset(self) -> None:
        """Start again from the first pause, after a success."""
        self._pause = self._first
        self.failures = 0
