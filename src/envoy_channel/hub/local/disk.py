"""The local hub's disk: stopping short of filling it, and getting mail onto it."""

import asyncio
import contextlib
import os

from envoy_channel.hub.app import Hub
from envoy_channel.hub.store.stream import Stream
from envoy_channel.util.errors import Refusal

MAIL_RESERVE = 32 * 2**20
LEAST_RESERVE = 256 * 2**10


def guard(hub: Hub) -> None:
    """nats-server needs a restart once a write fails, so writes stop short of a full disk.

    Mail stops first, which leaves room to register and to settle what is stored.
    """

    def check(size: int, reserve: int = LEAST_RESERVE) -> None:
        disk = os.statvfs(hub.site.data_dir)
        reserve = min(reserve, disk.f_blocks * disk.f_frsize // 8)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < size + reserve:
            raise Refusal(503, f"nothing was stored: the disk of {hub.site.data_dir} is full")

    mail = hub.store.mail
    for stream in hub.store.streams:
        stream.check_room = check
    mail.check_room = lambda size: check(size, MAIL_RESERVE)
    mail.flush = Blocks(_folder(hub, mail)).flush


def drop_index(hub: Hub, stream: Stream) -> None:
    """Make the broker's next start check every message, and leave out those that are damaged."""
    with contextlib.suppress(OSError):
        os.unlink(os.path.join(_folder(hub, stream), "index.db"))


def _folder(hub: Hub, stream: Stream) -> str:
    return os.path.join(hub.site.data_dir, "jetstream", "$G", "streams", stream.name, "msgs")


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
        self._next: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()

    async def flush(self) -> None:
        """Return once all that was written before this call is on the disk."""
        self._next = self._next or asyncio.create_task(self._sync_in_turn())
        await asyncio.shield(self._next)

    async def _sync_in_turn(self) -> None:
        async with self._turn:
            self._next = None  # Whoever comes now may have written too late for this sync.
            try:
                await asyncio.to_thread(self._sync)
            except OSError as error:
                raise Refusal(503, f"the message may not be on the disk: {error}") from error

    def _sync(self) -> None:
        names = {name for name in os.listdir(self._folder) if name.endswith(".blk")}
        for name in (names - self._names).union(self._newest):
            _sync_file(os.path.join(self._folder, name))
        if names != self._names:
            _sync_file(self._folder)
            self._names, self._newest = names, sorted(names, key=lambda name: int(name[:-4]))[-1:]


def _sync_file(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):  # The broker deletes a block that is empty.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
