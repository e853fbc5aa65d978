"""What has become of the messages of one inbox, and of the topics that its session follows.

A message only ever moves forward: waiting, then perhaps held, then settled. So every part of a
position is a fact that stays true. The parts can be stored apart and merged in any order, and a
part that is lost only makes a message come again.

Two numbers cover the messages that move in order, which is nearly all of them. Each other message
has a bit on a page, so that recording one costs the same however many wait.
"""

from collections.abc import Iterator
from typing import NamedTuple

from envoy_channel.hub.store.numbering import carry_over
from envoy_channel.protocol.http import Json

PAGE = 4096


class Marks(NamedTuple):
    """One page: a bit for each of `PAGE` sequences."""

    done: int = 0
    settled: int = 0

    @classmethod
    def read(cls, stored: Json | None, numbering: str) -> "Marks":
        if not stored or stored["stream_id"] != numbering:
            return cls()
        return cls(int(stored["done"], 16), int(stored["settled"], 16))

    def write(self, numbering: str) -> Json | None:
        if self == _NO_MARKS:
            return None
        return {"stream_id": numbering, "done": f"{self.done:x}", "settled": f"{self.settled:x}"}

    def join(self, other: "Marks") -> "Marks":
        return Marks(self.done | other.done, self.settled | other.settled)


_NO_MARKS = Marks()


class Head(NamedTuple):
    floor: int = 0
    """Everything up to here is settled."""
    done_through: int = 0
    """Everything up to here is settled, or held in a spool."""

    @classmethod
    def read(cls, stored: Json | None, numbering: str) -> "Head":
        """One from another leader's numbering says less, and one from another stream nothing."""
        if not stored:
            return cls()
        through = stored["through"]
        floor = min([*stored["open"], *stored["held"]], default=through + 1) - 1
        done_through = min(stored["open"], default=through + 1) - 1
        done_through = stored.get("done_through", done_through)
        old = stored["stream_id"]
        return cls(carry_over(floor, old, numbering), carry_over(done_through, old, numbering))

    def write(self, numbering: str) -> Json:
        # Version 1 listed every open and held sequence here. With both lists empty, a hub of that
        # version still reads something true.
        return {
            "format": 2,
            "stream_id": numbering,
            "through": self.floor,
            "open": [],
            "held": [],
            "done_through": self.done_through,
        }

    def join(self, other: "Head") -> "Head":
        return Head(max(self.floor, other.floor), max(self.done_through, other.done_through))


class Position:
    """One inbox's head and pages, as this hub knows them. Only the tracker changes it."""

    def __init__(self) -> None:
        self.head = Head()
        self.pages: dict[int, Marks] = {}
        self.changed_pages: set[int] = set()
        """Those that may differ from what is stored."""
        self.open: set[int] = set()
        """Handed out by this hub, and not answered `done`. It is not stored."""
        self._handed_through = 0

    @property
    def furthest(self) -> int:
        """The highest sequence that it says anything about."""
        ends = (
            number * PAGE + (marks.done | marks.settled).bit_length() - 1
            for number, marks in self.pages.items()
        )
        return max(self.head.done_through, *ends, 0)

    def is_done(self, seq: int) -> bool:
        if seq <= self.head.done_through:
            return True
        marks = self.pages.get(seq // PAGE, _NO_MARKS)
        return bool((marks.done | marks.settled) >> seq % PAGE & 1)

    def is_settled(self, seq: int) -> bool:
        if seq <= self.head.floor:
            return True
        return bool(self.pages.get(seq // PAGE, _NO_MARKS).settled >> seq % PAGE & 1)

    def is_held(self, seq: int) -> bool:
        return self.is_done(seq) and not self.is_settled(seq)

    def hand_out(self, seq: int) -> None:
        """Call in rising order, for every message that is wanted and not done."""
        self._handed_through = max(self._handed_through, seq)
        if not self.is_done(seq):
            self.open.add(seq)

    def hold(self, seq: int) -> None:
        self._mark(seq, Marks(done=1 << seq % PAGE))

    def settle(self, seq: int) -> None:
        self._mark(seq, Marks(settled=1 << seq % PAGE))

    def advance(self, settled_through: int | None) -> None:
        """Move the head up to what is known, and drop the marks that it then covers.

        `settled_through` is just below the inbox's oldest unsettled message; None if it has none.
        """
        self.open = {seq for seq in self.open if not self.is_done(seq)}
        done_through = min(self.open, default=self._handed_through + 1) - 1
        done_through = max(done_through, self.head.done_through)
        floor = done_through if settled_through is None else min(settled_through, done_through)
        self.head = self.head.join(Head(floor, done_through))
        for number in list(self.pages):
            if number in self.changed_pages or (number + 1) * PAGE - 1 <= self.head.floor:
                self.changed_pages.add(number)
                self.pages[number] = self.uncovered(number, self.pages[number])
                if self.pages[number] == _NO_MARKS:
                    del self.pages[number]

    def uncovered(self, number: int, marks: Marks) -> Marks:
        """The marks of a page, less those that the head makes needless."""
        done = marks.done & ~marks.settled
        return Marks(
            _above(done, self.head.done_through - number * PAGE),
            _above(marks.settled, self.head.floor - number * PAGE),
        )

    def merge_head(self, stored: Json | None, numbering: str) -> None:
        self.head = self.head.join(Head.read(stored, numbering))
        if stored and stored["stream_id"] == numbering and (stored["open"] or stored["held"]):
            self._merge_version_1(stored["through"], set(stored["open"]), set(stored["held"]))

    def merge_page(self, number: int, marks: Marks) -> Iterator[int]:
        """Take in a stored page, and return the sequences that this newly settles."""
        known = self.pages.get(number, _NO_MARKS)
        if marks != _NO_MARKS:
            self.pages[number] = known.join(marks)
        return _sequences(number, marks.settled & ~known.settled)

    def _mark(self, seq: int, marks: Marks) -> None:
        number = seq // PAGE
        self.open.discard(seq)
        self.pages[number] = self.pages.get(number, _NO_MARKS).join(marks)
        self.changed_pages.add(number)

    def _merge_version_1(self, through: int, still_open: set[int], held: set[int]) -> None:
        """It said that all up to `through` is settled, but for two lists."""
        unsettled: dict[int, int] = {}
        for seq in still_open | held:
            unsettled[seq // PAGE] = unsettled.get(seq // PAGE, 0) | 1 << seq % PAGE
        for number in range(self.head.floor // PAGE, through // PAGE + 1):
            reached = (1 << min(through - number * PAGE + 1, PAGE)) - 1
            self.merge_page(number, Marks(settled=reached & ~unsettled.get(number, 0)))
            self.changed_pages.add(number)
        for seq in held:
            self.hold(seq)


def _above(bits: int, offset: int) -> int:
    covered = min(max(offset + 1, 0), PAGE)
    return bits >> covered << covered


def _sequences(number: int, bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield number * PAGE + lowest.bit_length() - 1
        bits ^= lowest
