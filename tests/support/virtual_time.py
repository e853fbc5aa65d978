"""An event loop whose clock jumps to the next timer whenever nothing else can run.

It suits code that does no real I/O: time would not wait for an answer.
"""

import asyncio
import selectors


class _Selector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for something that will never happen"
        self.now += timeout
        return super().select(0)


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


ANYIO_BACKEND = ("asyncio", {"loop_factory": VirtualTimeLoop})
"""Return this from an `anyio_backend` fixture."""
