"""The `claude` child: JSON lines in and out, and an end that leaves nothing running.

The SDK can start the child too, but only after its own slow import, in our process group, where a
Ctrl-C would reach it before we could stop it cleanly, and with all of our environment.
"""

import asyncio
import contextlib
import json
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from subprocess import DEVNULL, PIPE
from typing import Any, Self, cast

from envoy_channel.driver import spawning
from envoy_channel.driver.errors import Crashed, NotReady
from envoy_channel.util.text import head, one_line

LINE_LIMIT = 32 * 2**20
DRAIN_SECONDS = 0.5
MARK = "CLAUDE_ENVOY_MARK"
"""The local hub sheds `CLAUDE*` variables, so one that a command started is never swept up."""

# If we are killed, the child would finish its turn with nobody watching. This waits on a pipe
# that only we hold, and so works where Linux's parent-death signal does not exist.
_WATCHDOG = 'read _ || kill -s TERM -- "-$0"'


class Child(asyncio.SubprocessProtocol):
    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._stdout = asyncio.StreamReader(LINE_LIMIT)
        self._stderr = b""
        self._drained = False
        self._exited = asyncio.Event()
        self._transport: asyncio.SubprocessTransport
        self._watchdog: asyncio.subprocess.Process | None = None
        self._ending: asyncio.Task[None] | None = None

    @classmethod
    async def start(
        cls, argv: Sequence[str], folder: str, env: Mapping[str, str], mark: str
    ) -> Self:
        """`mark` goes into the environment, to find what a crash leaves behind."""
        start = cls(mark)._start(argv, folder, env)
        return await spawning.started(start, lambda child: child.end(at_once=True))

    async def _start(self, argv: Sequence[str], folder: str, env: Mapping[str, str]) -> Self:
        marked = {**env, MARK: self._mark}
        try:
            self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *argv, cwd=folder, env=marked, start_new_session=True
            )
        except OSError as error:
            raise NotReady(f"{argv[0]} could not be run in {folder}: {error.strerror}") from error
        try:
            self._watchdog = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _WATCHDOG, str(self._transport.get_pid())),
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                env={},
                start_new_session=True,
            )
        except BaseException:
            await self.end(at_once=True)
            raise
        return self

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != 1:
            self._stderr = (self._stderr + data)[-4096:]
        elif not self._drained:
            self._stdout.feed_data(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._drained = True
            self._stdout.feed_eof()

    def process_exited(self) -> None:
        self._exited.set()
        # A grandchild may hold the pipe open for ever.
        asyncio.get_running_loop().call_later(DRAIN_SECONDS, self.pipe_connection_lost, 1, None)

    @property
    def _stdin(self) -> asyncio.WriteTransport:
        return cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def write(self, line: str) -> None:
        """Never fails: the reader learns that the child is gone, and why."""
        if not self._stdin.is_closing():
            self._stdin.write(line.encode())

    def close_input(self) -> None:
        self._stdin.close()

    async def read(self) -> AsyncIterator[dict[str, Any]]:
        """Each JSON object that it prints, until it ends."""
        while True:
            try:
                line = await self._stdout.readline()
            except ValueError:
                raise Crashed(f"Claude Code sent a line over {LINE_LIMIT >> 20} MiB") from None
            if not line:
                return
            try:
                frame = json.loads(line)
            except ValueError:
                continue
            if isinstance(frame, dict) and frame.get("type"):
                yield frame

    async def wait_exited(self) -> None:
        await self._exited.wait()

    async def crash(self) -> Crashed:
        """The error for a child whose output ended too soon."""
        await self.end()
        code = self._transport.get_returncode() or 0
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        said = head(one_line(self._stderr.decode(errors="replace")), 400)
        return Crashed(f"Claude Code {how} before it answered" + (f": {said}" if said else ""))

    async def end(self, *, at_once: bool = False) -> None:
        """Close its input, then signal it. A cancelled caller does not cut this short."""
        self._ending = self._ending or asyncio.create_task(self._end(at_once))
        await asyncio.shield(self._ending)

    async def _end(self, at_once: bool) -> None:
        self.close_input()
        for number in (None, signal.SIGTERM, signal.SIGKILL)[at_once:]:
            if number and not self._exited.is_set():
                spawning.signal_group(self._transport.get_pid(), number)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._exited.wait(), spawning.EXIT_SECONDS)
        if self._watchdog:
            await self._watchdog.communicate(b"\n")
        if self._transport.get_returncode() != 0:
            await end_marked(self._mark)
        self._transport.close()


async def end_marked(mark: str) -> None:
    """Kill what a child with this mark started. Its commands each lead a session of their own."""
    await asyncio.to_thread(_end_marked, mark)


def _end_marked(mark: str) -> None:
    import psutil

    killed: set[int] = set()
    while True:  # Again, for whatever was forked during the last pass.
        before = len(killed)
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(MARK) == mark:
                    process.kill()
                    killed.add(process.pid)
        if len(killed) == before:
            return
