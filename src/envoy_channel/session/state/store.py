"""A session's state on disk: the state file, and the journal of what has changed since."""

import asyncio
import logging
import os
import zlib
from contextlib import suppress
from typing import NoReturn

import anyio
import anyio.to_thread

from envoy_channel.session.state import record as encoding
from envoy_channel.session.state.record import StateRecord
from envoy_channel.util import files
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import EnvoyError

log = logging.getLogger(__name__)

FOLD_AT_BYTES = 4_000_000
SYNC_SECONDS = 1.0


class StateStore:
    """A kill loses nothing that was appended. A power cut can lose a second, and so repeat it."""

    def __init__(self, data_dir: str, session_id: str) -> None:
        self.state = StateRecord()
        self.saved_at = 0
        """When an earlier run last wrote, in milliseconds; 0 if none did."""
        self._path = os.path.join(data_dir, f"replay-{files.file_name(session_id)}.json")
        self._journal_path = self._path.removesuffix(".json") + ".journal"
        self._journal: int | None = None
        self._size = 0
        self._base = 0
        self._closed = self._succeeded = False
        self._moved = False
        self._changed = asyncio.Event()

    def load(self) -> None:
        try:
            saved, saved_at = _read(self._path)
            journal, journal_at = _read(self._journal_path)
        except OSError as error:  # Starting afresh would overwrite what could not be read.
            raise EnvoyError(f"cannot read {error.filename}: {error.strerror}") from error
        self.saved_at = max(saved_at, journal_at) // 1_000_000
        self._base = zlib.crc32(saved or b"")
        damaged = None
        if saved is not None and (damaged := self.state.load_file(saved)):
            parts = ", ".join(list(dict.fromkeys(damaged))[:5])
            log.warning("%s is damaged (%s); the rest was kept", self._path, parts[:200])
            with suppress(OSError):
                files.replace_file(self._path + ".damaged", saved)
        if journal is not None:
            base = self._base if saved is not None and not damaged else None
            self.state.load_journal(journal.splitlines(), base=base)
            self._size = len(journal)
        self.state.ledger.expire(now_ms())

    def record_shown(self, names: list[tuple[str | None, str | None]]) -> bool:
        """Whether they reached the journal. The ledger in memory has them either way."""
        now = now_ms()
        for event_id, key in names:
            self.state.ledger.add((event_id, key, now))
            self.state.handed.discard(event_id)
        return self._append(encoding.shown_line(names, now))

    def record_handed(self, event_ids: list[str]) -> None:
        self.state.handed.update(event_ids)
        self._append(encoding.handed_line(event_ids))

    def save_position(self) -> None:
        """For a change that a crash must not undo, such as a follow."""
        self._moved = not self._append(encoding.position_line(self.state, self._base))

    def position_moved(self) -> None:
        """For a change that can wait: an older position only offers repeats."""
        self._moved = True
        self._changed.set()

    def succeeded(self) -> None:
        """The next id takes the ledger, so the file left behind needs only this id's own rows."""
        self._succeeded = True

    async def run(self) -> NoReturn:
        while True:
            await self._changed.wait()
            await anyio.sleep(SYNC_SECONDS)
            if self._size > FOLD_AT_BYTES:
                self.fold()
            elif self._moved:
                self.save_position()
            if not self._moved:
                self._changed.clear()
            if self._journal is not None:
                await anyio.to_thread.run_sync(_sync, os.dup(self._journal), abandon_on_cancel=True)

    def fold(self) -> None:
        """Write the state file whole, and start the journal again."""
        self.state.ledger.expire(now_ms())
        data = self.state.to_file(inherited=not self._succeeded)
        try:
            files.replace_file(self._path, data, durable=True)
            self._base = zlib.crc32(data)
            self._close_journal()
            files.remove_file(self._journal_path)
        except OSError as error:
            log.warning("cannot write %s: %s", self._path, error.strerror)
            return
        self._size, self._moved = 0, False
        # These have no place in the original's format.
        if self.state.follows.dropped or self.state.predecessors:
            self.save_position()
        if self.state.handed:
            self.record_handed(sorted(self.state.handed))

    def close(self) -> None:
        if self._size or self._moved or self._succeeded:
            self.fold()
        self._close_journal()
        self._closed = True

    def _append(self, line: bytes) -> bool:
        if self._closed:  # The id may have a new owner by now.
            return False
        self._changed.set()
        try:
            if self._journal is None:
                flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
                self._journal = files.open_private(self._journal_path, flags)
            if not self._size:
                line = encoding.version_line() + line
            written = os.write(self._journal, line)
        except OSError:
            return False
        self._size += written
        return written == len(line)

    def _close_journal(self) -> None:
        if self._journal is not None:
            os.close(self._journal)
            self._journal = None


def _read(path: str) -> tuple[bytes | None, int]:
    try:
        with open(path, "rb") as file:
            return file.read(), os.fstat(file.fileno()).st_mtime_ns
    except (FileNotFoundError, NotADirectoryError):
        return None, 0


def _sync(descriptor: int) -> None:
    with suppress(OSError):
        os.fsync(descriptor)
    os.close(descriptor)
