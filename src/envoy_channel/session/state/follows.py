"""The topics a session follows, and since when."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from envoy_channel.protocol import subjects

CLOCK_SLACK_MS = 2000
MAX_TOPICS = 1000


class Follows:
    """A relay may carry more than was asked for, so each frame is checked against this.

    Times are on the listener's clock, as the stored times they are compared with are.
    """

    def __init__(self) -> None:
        self._times: dict[str, float | None] = {}
        self._by_stem: dict[str, set[str]] = {}
        self.dropped: set[str] = set()
        """Unfollowed here while the listener may still list them; they must not be adopted."""

    def __iter__(self) -> Iterator[str]:
        return iter(self._times)

    def __contains__(self, topic: str) -> bool:
        return topic in self._times

    def __len__(self) -> int:
        return len(self._times)

    @property
    def times(self) -> dict[str, float]:
        return {topic: at for topic, at in self._times.items() if at is not None}

    def add(self, topic: str, at: float | None) -> None:
        """`at` is None for a topic that is only heard live, never registered."""
        self._times[topic] = at
        self._by_stem.setdefault(_stem(topic), set()).add(topic)
        self.dropped.discard(topic)

    def remove(self, topics: Iterable[str]) -> list[str]:
        """Returns those of `topics` that were followed."""
        removed = [topic for topic in dict.fromkeys(topics) if topic in self._times]
        for topic in removed:
            if self._times.pop(topic) is not None:
                self.dropped.add(topic)
            stem = _stem(topic)
            self._by_stem[stem].remove(topic)
            if not self._by_stem[stem]:
                del self._by_stem[stem]
        return removed

    def covers(self, subject: str, stored_at: float) -> bool:
        """Whether a message was stored while some registered topic matched it."""
        stem = subject
        while True:
            for topic in self._by_stem.get(stem, ()):
                at = self._times[topic]
                followed = at is not None and stored_at >= at - CLOCK_SLACK_MS
                if followed and (topic == subject or subjects.overlap(topic, subject)):
                    return True
            if not stem:
                return False
            stem = stem.rpartition(".")[0]

    def began_by(self, now: float) -> bool:
        """No follow began in the future: the clock was set back. Returns whether any said so."""
        ahead = [topic for topic, at in self.times.items() if at > now + CLOCK_SLACK_MS]
        self._times.update(dict.fromkeys(ahead, now))
        return bool(ahead)

    def older_than(self, topics: Iterable[str], moment: float) -> list[str]:
        """Those of `topics` already followed at `moment`: an old removal spares a new follow."""
        return [t for t in topics if t in self._times and (self._times[t] or 0) <= moment]


def _stem(topic: str) -> str:
    """The words before the first wildcard. Only a subject that starts with them can match."""
    return ".".join(takewhile(lambda word: word not in ("*", ">"), topic.split(".")))


def registrable(topic: str, session_id: str) -> bool:
    """Whether the listener may be asked to keep `topic` for this session."""
    return not subjects.is_role(topic) and not subjects.is_private(topic, session_id)
