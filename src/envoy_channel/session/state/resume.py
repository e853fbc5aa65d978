"""Where a relay may start again without skipping anything."""

import math
from typing import NamedTuple

from envoy_channel.cards.notices import Notice
from envoy_channel.protocol.frames import Frame
from envoy_channel.session.state.follows import CLOCK_SLACK_MS


class Point(NamedTuple):
    stream_id: str
    seq: int


class Resume:
    """Frames settle in any order; the point stays below every one that has not."""

    def __init__(self, saved: Point | None = None) -> None:
        self.stream_id = saved.stream_id if saved else None
        self._done = saved.seq if saved else 0
        self._open: set[int] = set()
        self._newest = -math.inf
        self._earlier_run = math.inf if saved else -math.inf

    def ran_until(self, moment: float) -> None:
        """No frame that an earlier run settled was stored after `moment`."""
        self._earlier_run = moment

    @property
    def point(self) -> Point | None:
        seq = min(self._open) - 1 if self._open else self._done
        return Point(self.stream_id, seq) if self.stream_id and (seq or self._open) else None

    def receive(self, frame: Frame) -> Notice | None:
        notice = None
        if frame.stream_id != self.stream_id:
            notice = self.meet(frame.stream_id)
        elif frame.seq <= self._done and (
            frame.stored_at > max(self._newest, self._earlier_run) + CLOCK_SLACK_MS
        ):
            # A redelivery is old as well as low. New and low, the stream was restored.
            self._done = 0
            notice = Notice.MOVED_BACK
        if frame.stored_at > self._newest:
            self._newest = frame.stored_at
        self._open.add(frame.seq)
        return notice

    def finish(self, frame: Frame) -> None:
        if frame.stream_id == self.stream_id:
            self._open.discard(frame.seq)
            self._done = max(self._done, frame.seq)

    def meet(self, stream_id: str) -> Notice | None:
        """Learn which stream the listener has. Positions in another one mean nothing."""
        known = self.stream_id
        if stream_id == known:
            return None
        self.stream_id = stream_id
        self._done = 0
        self._open = set()
        return Notice.RECREATED if known else None

    def offer(self, replayed: Point | None) -> Point | None:
        """What to register with, given how far replay has handled every stored subject."""
        own = self.point
        if own is None or replayed is None:
            return own or replayed
        if self._open or replayed.stream_id != own.stream_id:
            return own
        return max(own, replayed)
