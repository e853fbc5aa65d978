"""Lines from stdin, which are either messages or the answer to a permission question."""

import asyncio
import contextlib
import os
import termios
import threading
from typing import Self

from envoy_channel.cli import output
from envoy_channel.driver import permissions
from envoy_channel.driver.records import Question

_YES, _NO = ("y", "yes"), ("", "n", "no")


def asking(question: Question) -> str:
    shown = permissions.describe(question).replace("\n", "\n  ")
    return f"Claude asks to use {question.tool}:\n  {shown}"


class Keyboard:
    def __init__(self, *, on_demand: bool = False) -> None:
        """`on_demand` leaves stdin alone until a question, as reading stops a background job."""
        self._on_demand = on_demand
        self.lines: asyncio.Queue[str | None] = asyncio.Queue()
        """None comes last."""
        self._ended = False
        self._verdict: asyncio.Future[bool] | None = None
        self._one_at_a_time = asyncio.Lock()

    def read_plainly(self) -> Self:
        """From now on, and with no line editor."""
        # A thread, as stdin may be a file, which the event loop cannot wait on.
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._read, args=(loop,), daemon=True).start()
        return self

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        # Not sys.stdin, whose lock this thread would still hold when Python exits.
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            with (
                contextlib.suppress(OSError),
                open(os.dup(0), encoding="utf-8-sig", errors="replace") as stdin,
            ):
                for line in stdin:
                    loop.call_soon_threadsafe(self.typed, line.rstrip("\n"))
            loop.call_soon_threadsafe(self.typed, None)

    def typed(self, line: str | None) -> None:
        self._ended = line is None
        if self._verdict and not self._verdict.done():
            word = (line or "").strip().lower()
            self._verdict.set_result(word in _YES)
            if line is not None and word in (*_YES, *_NO):
                return
        self.lines.put_nowait(line)

    async def approve(self, question: Question) -> bool:
        """Only a line typed after the question answers it. Other words mean no, and are kept."""
        async with self._one_at_a_time:
            if self._on_demand and os.isatty(0):
                termios.tcflush(0, termios.TCIFLUSH)
            output.note(f"{asking(question)}\nAllow? [y/N]")
            if self._ended:
                return False
            self._verdict = asyncio.get_running_loop().create_future()
            if self._on_demand:
                self._on_demand = False
                self.read_plainly()
            return await self._verdict
