"""Lines from stdin, which are either messages or the answer to a permission question."""

import asyncio
import contextlib
import os
import termios
import threading
from collections import deque

import anyio

from envoy_channel.cli import output
from envoy_channel.driver.records import Question
from envoy_channel.protocol import approvals
from envoy_channel.util.tasks import Flag

_YES = ("y", "yes")
_NO = ("", "n", "no")


def asking(question: Question) -> str:
    shown = approvals.describe(question.tool, question.input).replace("\n", "\n  ")
    return f"Claude asks to use {question.tool}:\n  {shown}"


class Keyboard:
    """Sends each typed line to the permission question that is open, or else to `next_line`."""

    def __init__(self, *, on_demand: bool = False) -> None:
        """`on_demand` leaves stdin alone until a question, as reading stops a background job."""
        self._on_demand = on_demand
        self._lines: deque[str] = deque()
        self._changed = Flag()
        self._ended = False
        self._is_asking = False
        self._approved = False
        self._answered = Flag()
        self._one_at_a_time = anyio.Lock()

    async def next_line(self) -> str | None:
        """None once the input has ended."""
        while not (self._lines or self._ended):
            self._changed.clear()
            await self._changed.wait()
        return self._lines.popleft() if self._lines else None

    def read_plainly(self) -> None:
        """From now on, and with no line editor."""
        # A thread, as stdin may be a file, which the event loop cannot wait on.
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._read, args=(loop,), daemon=True).start()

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
        """Take a line, or None for the end of the input."""
        word = (line or "").strip().lower()
        is_answer = self._is_asking and word in (*_YES, *_NO)
        if self._is_asking:
            self._is_asking = False
            self._approved = word in _YES
            self._answered.set()
        if line is None:
            self._ended = True
        elif not is_answer:
            self._lines.append(line)
        self._changed.set()

    async def approve(self, question: Question) -> bool:
        """Only a line typed after the question answers it. Other words mean no, and are kept."""
        async with self._one_at_a_time:
            if self._on_demand and os.isatty(0):
                termios.tcflush(0, termios.TCIFLUSH)
            output.note(f"{asking(question)}\nAllow? [y/N]")
            if self._ended:
                return False
            self._answered.clear()
            self._is_asking = True
            if self._on_demand:
                self._on_demand = False
                self.read_plainly()
            try:
                await self._answered.wait()
            finally:
                self._is_asking = False
            return self._approved
