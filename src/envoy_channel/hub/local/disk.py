"""The local hub's disk: stopping short of filling it, and getting mail onto it."""

import asyncio
import contextlib
import os

from envoy_channel.util.errors import Refusal

MAIL_RESERVE = 32 * 2**20
LEAST_RESERVE = 256 * 2**10


class LocalDisk:
    """The `Disk` of a broker that keeps its store in the hub's folder."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._blocks: dict[str, Blocks] = {}

    def check_room(self, size: int, *, bulky: bool) -> None:
        """nats-server needs a restart once a write fails, so writes stop short of a full disk.

        Mail stops first, which leaves room to register and to settle what is stored.
        """
        disk = os.statvfs(self._folder)
        reserve = min(MAIL_RESERVE if bulky else LEAST_RESERVE, disk.f_blocks * disk.f_frsize // 8)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < size + reserve:
            raise Refusal(503, f"nothing was stored: the disk of {self._folder} is full")

    async def flush(self, stream: str) -> None:
        if stream not in self._blocks:
            self._blocks[stream] = Blocks(_stream_folder(self._folder, stream))
        await self._blocks[stream].flush()


def drop_index(folder: str, stream: str) -> None:
    """Make the broker's next start check every message, and leave out those that are damaged."""
    with contextlib.suppress(OSError):
        os.unlink(os.path.join(_stream_folder(folder, stream), "index.db"))


def _stream_folder(folder: str, stream: str) -> str:
    return os.path.join(folder, "jetstream", "$G", "streams", stream, "msgs")


class _Sync:
    def __init__(self) -> None:
        self.ended = asyncio.Event()
        self.succeeded = False


class Blocks:
    """The numbered files that the broker appends a stream's messages to.

    The broker confirms a message once it has written it, and syncs minutes later. Its own cure,
    `sync_interval: always`, is missing from 2.9 and costs a sync for each message. Here all who
    wait at one time share a sync.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._names: set[str] = set()
        self._newest: list[str] = []
        self._next: _Sync | None = None
        """The sync that has not begun. One that is under way may have missed the last write."""
        self._turn = asyncio.Lock()

    async def flush(self) -> None:
        """Return once all that was written before this call is on the disk."""
        while shared := self._next:
            await shared.ended.wait()
            if shared.succeeded:
                return
        await self._sync_for_all()

    async def _sync_for_all(self) -> None:
        shared = self._next = _Sync()
        try:
            async with self._turn:
                self._next = None
                await self._sync()
            shared.succeeded = True
        except OSError as error:
            raise Refusal(503, f"the message may not be on the disk: {error}") from error
        finally:
            if self._next is shared:
                self._next = None
            shared.ended.set()

    async def _sync(self) -> None:
        """The thread only syncs: each system call there takes the interpreter from the loop."""
        names = {name for name in os.listdir(self._folder) if name.endswith(".blk")}
        for name in (names - self._names).union(self._newest):
            await _sync_file(os.path.join(self._folder, name))
        if names != self._names:
            await _sync_file(self._folder)
            self._names = names
            self._newest = sorted(names, key=lambda name: int(name[:-4]))[-1:]


async def _sync_file(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):  # The broker deletes a block that is empty.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            await asyncio.get_running_loop().run_in_executor(None, os.fsync, descriptor)
        finally:
            os.close(descriptor)
