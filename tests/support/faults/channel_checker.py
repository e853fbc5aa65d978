"""Compares what senders were told is stored with what sessions showed."""

from collections import Counter
from typing import NamedTuple


class Sent(NamedTuple):
    """A lane is one sender's messages on one subject, numbered in the order they were stored."""

    lane: str
    number: int


class Showing(NamedTuple):
    message: Sent
    event_id: str


class Output(NamedTuple):
    """What one server process wrote."""

    showings: list[Showing]
    crashed: bool


class Verdict(NamedTuple):
    stored: int
    lost: int
    misordered: int
    repeats_around_a_crash: int
    """Shown again under the same id, after the process that last showed it was killed."""
    other_repeats: int
    misdelivered: int

    @property
    def kept_the_promise(self):
        return not (self.lost or self.misordered or self.other_repeats or self.misdelivered)


def check(stored, outputs):
    """Both are by receiver: the messages stored for it, and its processes' outputs in order."""
    counts = Counter()
    for receiver, messages in stored.items():
        expected, last, highest = set(messages), {}, {}
        for output in outputs[receiver]:
            for message, event_id in output.showings:
                if message not in expected:
                    counts["misdelivered"] += 1
                elif message in last:
                    earlier, first_id = last[message]
                    excused = earlier is not output and earlier.crashed and first_id == event_id
                    counts["repeats_around_a_crash" if excused else "other_repeats"] += 1
                elif message.number < highest.get(message.lane, -1):
                    counts["misordered"] += 1
                else:
                    highest[message.lane] = message.number
                last[message] = (output, event_id)
        counts["stored"] += len(expected)
        counts["lost"] += len(expected - last.keys())
    return Verdict(*(counts[name] for name in Verdict._fields))
