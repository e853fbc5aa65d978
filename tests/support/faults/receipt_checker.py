"""Compares what senders were told with what the model was given."""

from collections import Counter
from typing import NamedTuple

CLOCK_GRAIN = 0.002
"""Receipts are dated to the millisecond."""


class Stored(NamedTuple):
    """A message that its sender was told is stored."""

    number: int
    readers: frozenset[str]
    """Whom it may reach."""
    event_id: str | None
    """None for a topic event, which has no receipt."""
    kind: str = "plain"


class Reading(NamedTuple):
    """A request of a main conversation that the model answered, and the messages new in it."""

    reader: str
    time: float
    numbers: set[int]


class Verdict(NamedTuple):
    stored: int
    lost: int
    """Never given to the model."""
    false_receipts: int
    """Called `delivered` before the model was given it, or without that."""
    unconfirmed: int
    """Given to the model, and not called `delivered`."""
    misdelivered: int
    repeated: int
    """Given more than once, which a crash or an unanswered turn may cause."""

    @property
    def kept_the_promise(self):
        return not (self.lost or self.false_receipts or self.unconfirmed or self.misdelivered)


def check(stored, readings, delivered_at):
    """`delivered_at` has the time of each `delivered` receipt, by event id."""
    readings_of = {}
    for reading in readings:
        for number in reading.numbers:
            readings_of.setdefault(number, []).append(reading)
    counts = Counter(stored=len(stored))
    for message in stored:
        everywhere = readings_of.get(message.number, [])
        times = [reading.time for reading in everywhere if reading.reader in message.readers]
        counts["misdelivered"] += len(times) < len(everywhere)
        counts["lost"] += not times
        counts["repeated"] += len(times) > 1
        if message.event_id in delivered_at:
            in_time = times and min(times) <= delivered_at[message.event_id] + CLOCK_GRAIN
            counts["false_receipts"] += not in_time
        elif message.event_id and times:
            counts["unconfirmed"] += 1
    return Verdict(*(counts[name] for name in Verdict._fields))
