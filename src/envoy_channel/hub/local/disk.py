"""The local hub's disk: stopping short of filling it, and getting mail onto it."""

import asyncio
import contextlib
import glob
import os
from pathlib import Path

from envoy_channel.hub.core import Hub
from envoy_channel.hub.services import Refusal
from envoy_channel.hub.store.stream import Stream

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
        (_folder(hub, stream) / "index.db").unlink()


def _folder(hub: Hub, stream: Stream) -> Path:
    return Path(hub.site.data_dir, "jetstream", "$G", "streams", stream.name, "msgs")


class Blocks:
    """The numbered files that the broker appends a stream's messages to.

    The broker confirms a message once it has written it, and syncs minutes later. Its own cure,
    `sync_interval: always`, is missing from 2.9 and costs a sync for each message. Here all who
    wait at one time share a sync.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._synced: set[int] = set()
        self._started = self._finished = 0
        self._turn = asyncio.Lock()

    async def flush(self) -> None:
        """Return once all that was written before this call is on the disk."""
        wanted = self._started + 1
        async with self._turn:
            if self._finished < wanted:
                self._started += 1
                try:
                    await asyncio.to_thread(self._sync)
                except OSError as error:
                    raise Refusal(503, f"the message may not be on the disk: {error}") from error
                self._finished = self._started

    def _sync(self) -> None:
        blocks = {int(name[:-4]) for name in glob.iglob("*.blk", root_dir=self._folder)}
        new = blocks - self._synced
        for number in new | {max(blocks & self._synced, default=0)}:
            _sync_file(self._folder / f"{number}.blk")
        if new:
            _sync_file(self._folder)
        self._synced = blocks


def _sync_file(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # The broker deletes a block that is empty.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
