"""The programs that the driver starts: the `claude` child, and short ones such as git.

Each leads a session of its own, so that a Ctrl-C reaches us first and we can stop it cleanly. The
SDK can start the child too, but only after its own slow import, in our process group, and with all
of our environment.

A start is never cancelled halfway: asyncio would kill the program but not what it has begun, and
then wait for ever for those to close the pipes.
"""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from subprocess import DEVNULL, PIPE, CompletedProcess
from typing import Any, cast

import anyio

from envoy_channel.driver.errors import Crashed, NotReady
from envoy_channel.util import jsontext
from envoy_channel.util.tasks import in_own_task
from envoy_channel.util.text import head, one_line

EXIT_SECONDS = 3.0
LINE_LIMIT = 32 * 2**20
DRAIN_SECONDS = 0.5
MARK = "CLAUDE_ENVOY_MARK"
"""The local hub sheds `CLAUDE*` variables, so one that a command started is never swept up."""

# If we are killed, the child would finish its turn with nobody watching. This waits on a pipe
# that only we hold, and so works where Linux's parent-death signal does not exist.
_WATCHDOG = 'read _ || kill -s TERM -- "-$0"'


async def run(
    argv: Sequence[str], env: Mapping[str, str], folder: str | None = None, text: str = ""
) -> CompletedProcess[bytes]:
    """Run a short program to its end, with `text` as its input. Raises OSError."""
    return await in_own_task(partial(_run, argv, env, folder, text))


async def _run(
    argv: Sequence[str], env: Mapping[str, str], folder: str | None, text: str
) -> CompletedProcess[bytes]:
    with anyio.CancelScope(shield=True):
        process = await asyncio.create_subprocess_exec(
            *argv, env=env, cwd=folder, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
    try:
        out, err = await process.communicate(text.encode(errors="replace"))
    except anyio.get_cancelled_exc_class():
        for number in (signal.SIGTERM, signal.SIGKILL):  # At the first, git removes its locks.
            _signal_group(process.pid, number)
            with anyio.move_on_after(EXIT_SECONDS, shield=True):
                await process.communicate(b"")
                break
        raise
    return CompletedProcess(argv, await process.wait(), out, err)


def _signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS, for a zombie.
        os.killpg(leader, number)


@contextlib.asynccontextmanager
async def open_child(
    argv: Sequence[str], folder: str, env: Mapping[str, str], mark: str
) -> AsyncIterator["Child"]:
    """A child that is ended with the block. `mark` is for `end_marked`. Raises `NotReady`."""
    child = Child(mark)
    try:
        await in_own_task(partial(child.start, argv, folder, env))
        yield child
    finally:
        await child.end(at_once=True)


class Child(asyncio.SubprocessProtocol):
    """A `claude` process and its pipes: JSON lines in and out.

    It is a protocol, as asyncio's `Process.wait` also waits for a grandchild to close the pipes.
    """

    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._stdout = asyncio.StreamReader(LINE_LIMIT)
        self._stderr = b""
        self._drained = False
        self._exited = anyio.Event()
        self._transport: asyncio.SubprocessTransport
        self._watchdog: asyncio.subprocess.Process | None = None
        self._needs_ending = False
        self._ending = anyio.Lock()

    async def start(self, argv: Sequence[str], folder: str, env: Mapping[str, str]) -> None:
        marked = {**env, MARK: self._mark}
        with anyio.CancelScope(shield=True):
            try:
                self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                    lambda: self, *argv, cwd=folder, env=marked, start_new_session=True
                )
            except OSError as error:
                why = f"{argv[0]} could not be run in {folder}: {error.strerror}"
                raise NotReady(why) from error
            self._needs_ending = True
            self._watchdog = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _WATCHDOG, str(self._transport.get_pid())),
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                env={},
                start_new_session=True,
            )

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

    def send(self, frame: Mapping[str, Any]) -> None:
        self.write(jsontext.compact_ascii(frame) + "\n")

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
            frame = jsontext.parse_object(line)
            if frame and frame.get("type"):
                yield frame

    @property
    def has_exited(self) -> bool:
        return self._exited.is_set()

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
        with anyio.CancelScope(shield=True):
            async with self._ending:
                if self._needs_ending:
                    self._needs_ending = False
                    await self._end(at_once=at_once)

    async def _end(self, *, at_once: bool) -> None:
        self.close_input()
        if not at_once:
            with anyio.move_on_after(EXIT_SECONDS):
                await self._exited.wait()
        for number in (signal.SIGTERM, signal.SIGKILL):
            if not self._exited.is_set():
                _signal_group(self._transport.get_pid(), number)
                with anyio.move_on_after(EXIT_SECONDS):
                    await self._exited.wait()
        if self._watchdog:
            await self._watchdog.communicate(b"\n")
        if self._transport.get_returncode() != 0:
            await end_marked(self._mark)
        self._transport.close()


async def end_marked(mark: str) -> None:
    """Kill what a child with this mark started. Its commands each lead a session of their own."""
    await anyio.to_thread.run_sync(_end_marked, mark)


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
