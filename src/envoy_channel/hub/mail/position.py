"""How far one session has got in the stream.

A message only ever moves forward: waiting, then perhaps held, then settled. So two hubs that
each saw part of the answers can merge their positions in any order and lose none.
"""

from dataclasses import dataclass, field

from envoy_channel.protocol.http import Json


@dataclass
class Position:
    through: int = 0
    """All that the session wants up to here has been handed out."""
    open: set[int] = field(default_factory=set)
    """Handed out, and not answered `done`."""
    held: set[int] = field(default_factory=set)
    """Answered `done`, but waiting in the session's spool."""

    @classmethod
    def read(cls, stored: Json | None, stream_id: str) -> "Position":
        """One from another stream says nothing about this one, which is read from its start."""
        if not stored or stored["stream_id"] != stream_id:
            return cls()
        return cls(stored["through"], set(stored["open"]), set(stored["held"]))

    def write(self, stream_id: str) -> Json:
        return {
            "stream_id": stream_id,
            "through": self.through,
            "open": sorted(self.open),
            "held": sorted(self.held),
        }

    @property
    def floor(self) -> int:
        """Everything up to here is settled."""
        return min(self.open | self.held, default=self.through + 1) - 1

    @property
    def done_through(self) -> int:
        """Nothing up to here needs to be sent again."""
        return min(self.open, default=self.through + 1) - 1

    def is_done(self, seq: int) -> bool:
        return seq <= self.through and seq not in self.open

    def is_settled(self, seq: int) -> bool:
        return self.is_done(seq) and seq not in self.held

    def hand_out(self, seq: int) -> None:
        """Call in rising order, for every message that the session wants."""
        if seq > self.through:
            self.through = seq
            self.open.add(seq)

    def hold(self, seq: int) -> None:
        if seq in self.open:
            self.open.remove(seq)
            self.held.add(seq)

    def settle(self, seq: int) -> None:
        self.open.discard(seq)
        self.held.discard(seq)

    def merge(self, other: "Position") -> bool:
        """Take in what `other` knows, and say whether any of it was new."""
        behind, ahead = sorted((self, other), key=lambda position: position.through)
        # Only the one that is ahead knows of these. Held mail can be many, so sets do the rest.
        later = {seq for seq in ahead.open | ahead.held if seq > behind.through}
        still_open = ahead.open & (behind.open | later)
        unsettled = (ahead.open | ahead.held) & (behind.open | behind.held | later)
        merged = (ahead.through, still_open, unsettled - still_open)
        changed = merged != (self.through, self.open, self.held)
        self.through, self.open, self.held = merged
        return changed
