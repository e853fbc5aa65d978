"""The frames that one relay has in flight, and when each is due to go out again."""

from dataclasses import dataclass, field

FRAMES = 1024
# The broker drops a reader that falls far behind, so large frames wait for `received`.
UNANSWERED_BYTES = 8 * 1024 * 1024
ANSWER_SECONDS = 3
ACK_SECONDS = 60
NAK_SECONDS = 1
PAUSES = (2, 4, 8, 16, 30)


@dataclass(slots=True, eq=False)
class SentFrame:
    seq: int
    owner: str
    """The inbox in whose position it counts."""
    size: int = 0
    deliveries: int = 0
    due: float = 0
    unanswered: int = 0
    """Its size, from when it is sent until any answer comes."""
    held: bool = False
    replies: list[str] = field(default_factory=list)


class Window:
    """It has no clock: each call is told the time."""

    def __init__(self) -> None:
        self.frames: dict[int, SentFrame] = {}
        self.paused_until: float | None = None
        self.restarts = 0
        self._unanswered = 0
        self._silences = 0
        self._look_at = 0.0

    @property
    def room(self) -> int:
        return FRAMES - len(self.frames)

    @property
    def byte_room(self) -> int:
        return UNANSWERED_BYTES - self._unanswered

    @property
    def may_send(self) -> bool:
        return self.paused_until is None and self.byte_room > 0

    def sent(self, frame: SentFrame, size: int, now: float) -> None:
        self.frames[frame.seq] = frame
        self._count(frame, size + 1)
        frame.size = size
        frame.deliveries += 1
        self._schedule(frame, now + ANSWER_SECONDS)

    def answered(self, frame: SentFrame, now: float, *, nak: bool = False) -> None:
        self._heard(frame)
        self._schedule(frame, now + (NAK_SECONDS if nak else ACK_SECONDS))

    def finished(self, frame: SentFrame) -> None:
        self._heard(frame)
        self.frames.pop(frame.seq, None)

    def pause(self, now: float) -> None:
        """Nobody answers: wait, and longer each time."""
        if self.paused_until is None:
            self.paused_until = now + PAUSES[min(self._silences, len(PAUSES) - 1)]
            self._silences += 1

    def restart(self) -> None:
        """Every open frame is due again."""
        self.paused_until = None
        self.restarts += 1
        for frame in self.frames.values():
            self._count(frame, 0)
            self._schedule(frame, 0)

    def due(self, now: float) -> list[SentFrame]:
        """The frames to send again, in order. Silence pauses the window instead."""
        if self.paused_until is not None:
            if now < self.paused_until:
                return []
            self.restart()
        if now < self._look_at:
            return []
        self._look_at = min((frame.due for frame in self.frames.values()), default=float("inf"))
        due = [frame for frame in self.frames.values() if frame.due <= now]
        if any(frame.unanswered for frame in due):
            self.pause(now)
            return []
        return sorted(due, key=lambda frame: frame.seq)

    def wait(self, now: float) -> float | None:
        """Seconds until `due` may have something new; None while nothing is in flight."""
        if self.paused_until is not None:
            return max(self.paused_until - now, 0)
        if not self.frames:
            return None
        return max(self._look_at - now, 0.05)

    def _heard(self, frame: SentFrame) -> None:
        self._silences = 0
        self._count(frame, 0)
        if not self._unanswered:  # It was slow, not gone, and has missed nothing.
            self.paused_until = None

    def _schedule(self, frame: SentFrame, moment: float) -> None:
        frame.due = moment
        self._look_at = min(self._look_at, moment)

    def _count(self, frame: SentFrame, unanswered: int) -> None:
        self._unanswered += unanswered - frame.unanswered
        frame.unanswered = unanswered
