"""The session's side of the relay: each frame is answered until it has one final answer."""

import itertools
import logging
import math
from typing import NoReturn

import anyio
import anyio.lowlevel
from nats.aio.msg import Msg

from envoy_channel.cards.notices import Notice
from envoy_channel.protocol import frames, subjects
from envoy_channel.protocol.frames import Frame
from envoy_channel.session.bus import SessionBus
from envoy_channel.session.intake import Arrival, Intake
from envoy_channel.session.mailbox.states import MessageState
from envoy_channel.session.registration import Registration, RelayGrant
from envoy_channel.session.state.resume import Point
from envoy_channel.session.state.store import SessionState
from envoy_channel.util.tasks import Flag

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 20
REPLIES_KEPT = 16
FRAMES_PER_TURN = 32
"""In a burst, the route and the bus get a turn this often, so the listener refills the window
while we work on the rest."""
_LAST_WORDS = {MessageState.DELIVERED: (frames.DONE,), MessageState.WITHDRAWN: (frames.WITHDRAWN,)}


class FrameReceiver:
    """Owns the frames that the relay has sent and that have no final answer yet."""

    def __init__(
        self, registration: Registration, bus: SessionBus, state: SessionState, intake: Intake
    ) -> None:
        self._inbox = subjects.inbox(registration.id)
        self._registration = registration
        self._bus = bus
        self._state = state
        self._intake = intake
        self._open: dict[tuple[str, int, int], _OpenFrame] = {}
        self._busy = Flag()
        self._closed = False
        self._frames = itertools.count(1)
        # A gap can be reported by a registration's answer and by the first frame, in either order.
        self._gap_answered = False
        self._gap_framed = False

    async def on_frame(self, message: Msg) -> None:
        reply = message.reply
        frame = frames.read_frame(message.headers)
        if frame is None or not reply:
            await self._hear_other(message)
            return
        if self._closed:
            await self._bus.publish(reply, frames.NAK)
            return
        if frame.epoch and frame.epoch != self._bus.epoch.id:
            # Meant for an earlier connection, which missed the frames before it. Our
            # registration has them all sent again, in order.
            return
        self._watch_stream(frame)
        self._intake.note_sends(frame.sent)
        # With its time, as a stream that was restored gives a sequence to a second message.
        place = (frame.stream_id, frame.seq, frame.stored_at)
        if same := self._open.get(place):
            same.replies = [*same.replies[-REPLIES_KEPT:], reply]
            await self._bus.publish(reply, frames.RECEIVED)
            return
        opened = self._open[place] = _OpenFrame(self, frame, reply)
        self._busy.set()
        if frame.subject == self._inbox or self._follows(frame):
            await self._intake.admit(message.data, self._arrival(frame), opened)
        else:
            await opened.settle(MessageState.DELIVERED)
        # Last, so that the route runs before the bus next writes: a frame that is shown at once
        # then has both of its answers sent in one system call.
        if not opened.received:
            await self._answer(opened, frames.RECEIVED)
        if next(self._frames) % FRAMES_PER_TURN == 0:
            await anyio.lowlevel.checkpoint()

    def granted(self, grant: RelayGrant) -> None:
        """A registration was answered with a consumer."""
        notice = self._state.meet_stream(grant.stream_id)
        if notice is None and grant.gap and not self._gap_framed:
            notice = Notice.GAP
            self._gap_answered = True
        self._gap_framed = False
        if notice:
            self._intake.notify(notice)

    async def run(self) -> NoReturn:
        while True:
            await self._busy.wait()
            await anyio.sleep(PROGRESS_SECONDS)
            for opened in list(self._open.values()):
                await self._answer(opened, frames.PROGRESS)
            if not self._open:
                self._busy.clear()

    async def close(self) -> None:
        """Refuse all that is unsettled. The resume point stays below it."""
        self._closed = True
        while self._open:
            await self._answer(self._open.pop(next(iter(self._open))), frames.NAK)

    async def finish(self, opened: "_OpenFrame", state: MessageState) -> None:
        frame = opened.frame
        if self._open.pop((frame.stream_id, frame.seq, frame.stored_at), None):
            self._state.frame_finished(frame)
            if not opened.received:
                await self._answer(opened, frames.RECEIVED)
            for word in _LAST_WORDS.get(state, (frames.HELD, frames.DONE)):
                await self._answer(opened, word)

    async def _answer(self, opened: "_OpenFrame", word: bytes) -> None:
        opened.received = True
        for reply in opened.replies:
            await self._bus.publish(reply, word)

    def _arrival(self, frame: Frame) -> Arrival:
        epoch_began = self._bus.epoch.began + self._registration.skew
        return Arrival(
            frame.subject,
            frame.stored_at,
            frame.seq,
            relayed=True,
            late=frame.delivered > 1 or frame.stored_at < epoch_began,
            held=frame.held,
            from_our_hub=frame.epoch is not None,
        )

    async def _hear_other(self, message: Msg) -> None:
        """Something on the relay's subject that is not a frame."""
        cancelled = (message.headers or {}).get(frames.WITHDRAW)
        if cancelled and message.reply:
            await self._bus.publish(message.reply, await self._intake.withdraw(cancelled))
        elif message.data or message.headers:  # An empty one is our hub asking if we are alive.
            log.warning("passed over a relay frame with no reply subject or a bad header")
            if message.reply:
                await self._bus.publish(message.reply, frames.DONE)

    def _watch_stream(self, frame: Frame) -> None:
        if notice := self._state.frame_received(frame):
            self._intake.notify(notice)
        if frame.gap and not self._gap_answered:
            self._gap_framed = True
            self._intake.notify(Notice.GAP)
        self._gap_answered = False

    def _follows(self, frame: Frame) -> bool:
        state = self._state
        # Our hub goes by the sequence at which a follow began, which no change of a clock upsets.
        stored_at = math.inf if frame.epoch else frame.stored_at
        return state.follows.covers(frame.subject, stored_at) or state.cursors.began_before(
            frame.subject, Point(frame.stream_id, frame.seq)
        )


class _OpenFrame:
    __slots__ = ("frame", "received", "receiver", "replies")

    def __init__(self, receiver: FrameReceiver, frame: Frame, reply: str) -> None:
        self.receiver = receiver
        self.frame = frame
        self.replies = [reply]
        self.received = False

    async def settle(self, state: MessageState) -> None:
        await self.receiver.finish(self, state)
