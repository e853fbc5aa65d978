"""A session's state on disk: the state file, and the journal of what has changed since."""

import logging
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NoReturn

import anyio
import anyio.to_thread

from envoy_channel.cards.notices import Notice
from envoy_channel.protocol.frames import Frame
from envoy_channel.session.legacy.cursors import Cursor, Cursors
from envoy_channel.session.state import record as encoding
from envoy_channel.session.state.follows import Follows
from envoy_channel.session.state.record import PreviousId, StateRecord
from envoy_channel.session.state.resume import Point
from envoy_channel.util import files
from envoy_channel.util.clock import now_ms
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag

log = logging.getLogger(__name__)

FOLD_AT_BYTES = 4_000_000
SYNC_SECONDS = 1.0


class SessionState:
    """Owns what one session id remembers, and saves every change itself.

    A change that a crash must not undo, such as a follow, is in the journal when its method
    returns. A position is saved within a second, since an older one only offers repeats. A kill
    loses nothing that was appended. A power cut can lose a second, and so repeat it.
    """

    def __init__(self, data_dir: str, session_id: str) -> None:
        self.saved_at = 0
        """When an earlier run last wrote, in milliseconds; 0 if none did."""
        self._id = session_id
        self._record = StateRecord()
        self._path = os.path.join(data_dir, f"replay-{files.file_name(session_id)}.json")
        self._journal_path = self._path.removesuffix(".json") + ".journal"
        self._journal: int | None = None
        self._journal_size = 0
        self._checksum = 0
        """Of the state file that the journal builds on; 0 if there is none."""
        self._closed = False
        self._handed_on = False
        self._position_unsaved = False
        self._changed = Flag()

    @classmethod
    def load(cls, data_dir: str, session_id: str) -> "SessionState":
        state = cls(data_dir, session_id)
        state._read()
        return state

    # What has been shown.

    def was_shown(self, event_id: str | None, key: str | None, *, since: float = 0) -> bool:
        return self._record.ledger.has(event_id, key, now_ms(), since=since)

    def was_handed(self, event_id: str | None) -> bool:
        """Whether it was handed to the host with no outcome recorded, and so may be known."""
        return event_id in self._record.handed

    def record_shown(self, names: list[tuple[str | None, str | None]]) -> bool:
        """Whether they reached the journal. The ledger in memory has them either way."""
        now = now_ms()
        for event_id, key in names:
            self._record.ledger.add((event_id, key, now))
            self._record.handed.discard(event_id)
        return self._append(encoding.shown_line(names, now))

    def record_handed(self, event_ids: list[str]) -> None:
        self._record.handed.update(event_ids)
        self._append(encoding.handed_line(event_ids))

    # Topics.

    @property
    def follows(self) -> Follows:
        """To read only."""
        return self._record.follows

    def follow(self, times: Mapping[str, float | None]) -> None:
        """Each topic with when it began, or None for one that is only heard live."""
        known = self.follows.times
        changed = {t: at for t, at in times.items() if t not in self.follows or known.get(t) != at}
        for topic, at in changed.items():
            self.follows.add(topic, at)
            self._record.cursors.by_topic.setdefault(topic, Cursor())
        if changed:
            self._save_position()

    def unfollow(self, topics: Iterable[str]) -> list[str]:
        """Returns those that were followed."""
        removed = self.follows.remove(topics)
        for topic in removed:
            self._record.cursors.by_topic.pop(topic, None)
        if removed:
            self._save_position()
        return removed

    def hub_has_removed(self, topics: Iterable[str]) -> None:
        self.follows.dropped.difference_update(topics)
        self._save_position()

    def follows_began_by(self, now: float) -> None:
        if self.follows.began_by(now):
            self._save_position_soon()

    # The place in the stream.

    @property
    def resume_point(self) -> Point | None:
        return self._record.resume.point

    @property
    def resume_offer(self) -> Point | None:
        """Where a relay may start, by what either it or replay has settled."""
        return self._record.resume.offer(self._record.cursors.point)

    @property
    def relayed_stream(self) -> str | None:
        return self._record.resume.stream_id

    def ran_until(self, moment: float) -> None:
        self._record.resume.ran_until(moment)

    def meet_stream(self, stream_id: str) -> Notice | None:
        return self._record.resume.meet(stream_id)

    def frame_received(self, frame: Frame) -> Notice | None:
        return self._record.resume.receive(frame)

    def frame_finished(self, frame: Frame) -> None:
        self._record.resume.finish(frame)
        self._save_position_soon()

    @property
    def cursors(self) -> Cursors:
        """To read only."""
        return self._record.cursors

    @contextmanager
    def moving_cursors(self, *, at_once: bool = False) -> Iterator[Cursors]:
        try:
            yield self._record.cursors
        finally:
            if at_once:
                self._save_position()
            else:
                self._save_position_soon()

    # Notices that the model is owed.

    @property
    def notices(self) -> list[Notice]:
        return sorted(self._record.notices)

    def add_notice(self, kind: Notice) -> None:
        self._record.notices.add(kind)
        self._save_position()

    def notice_shown(self, kind: Notice) -> None:
        self._record.notices.discard(kind)
        self._save_position_soon()

    # The ids from before a /clear.

    @property
    def previous_ids(self) -> list[PreviousId]:
        return list(self._record.previous_ids)

    def succeed(self, old: "SessionState", old_id: str) -> None:
        self._record.succeed(old._record, old_id)
        self._record.leave_out(self._id)
        self._fold()

    def hand_on(self) -> None:
        """The next id takes the ledger, so the file left behind needs only this id's own rows."""
        self._handed_on = True

    def forget_previous_id(self, old: PreviousId) -> None:
        self._record.previous_ids.remove(old)
        self._save_position()

    # The files.

    async def run(self) -> NoReturn:
        while True:
            await self._changed.wait()
            await anyio.sleep(SYNC_SECONDS)
            if self._journal_size > FOLD_AT_BYTES:
                self._fold()
            elif self._position_unsaved:
                self._save_position()
            if not self._position_unsaved:
                self._changed.clear()
            if self._journal is not None:
                await anyio.to_thread.run_sync(_sync, os.dup(self._journal), abandon_on_cancel=True)

    def mend(self) -> None:
        """If a file has been deleted, write everything again."""
        lost_file = self._checksum and not os.path.exists(self._path)
        lost_journal = self._journal_size and not os.path.exists(self._journal_path)
        if lost_file or lost_journal:
            self._fold()

    def close(self) -> None:
        if self._journal_size or self._position_unsaved or self._handed_on:
            self._fold()
        self._close_journal()
        self._closed = True

    def _read(self) -> None:
        try:
            saved, saved_at = _read(self._path)
            journal, journal_at = _read(self._journal_path)
        except OSError as error:  # Starting afresh would overwrite what could not be read.
            raise EnvoyError(f"cannot read {error.filename}: {error.strerror}") from error
        self.saved_at = max(saved_at, journal_at) // 1_000_000
        self._checksum = zlib.crc32(saved or b"")
        damaged = [] if saved is None else self._record.load_file(saved)
        if saved is not None and damaged:
            parts = ", ".join(list(dict.fromkeys(damaged))[:5])
            log.warning("%s is damaged (%s); the rest was kept", self._path, parts[:200])
            with suppress(OSError):
                files.replace_file(self._path + ".damaged", saved)
        if journal is not None:
            base = self._checksum if saved is not None and not damaged else None
            self._record.load_journal(journal.splitlines(), base=base)
            self._journal_size = len(journal)
        self._record.ledger.expire(now_ms())
        self._record.leave_out(self._id)

    def _save_position(self) -> None:
        line = encoding.position_line(self._record, self._checksum)
        self._position_unsaved = not self._append(line)

    def _save_position_soon(self) -> None:
        self._position_unsaved = True
        self._changed.set()

    def _fold(self) -> None:
        """Write the state file whole, and start the journal again."""
        record = self._record
        record.ledger.expire(now_ms())
        data = record.to_file(inherited=not self._handed_on)
        try:
            files.replace_file(self._path, data, durable=True)
            self._checksum = zlib.crc32(data)
            self._close_journal()
            files.remove_file(self._journal_path)
        except OSError as error:
            log.warning("cannot write %s: %s", self._path, error.strerror)
            return
        self._journal_size = 0
        self._position_unsaved = False
        # These have no place in the original's format.
        if record.follows.dropped or record.previous_ids:
            self._save_position()
        if record.handed:
            self.record_handed(sorted(record.handed))

    def _append(self, line: bytes) -> bool:
        if self._closed:  # The id may have a new owner by now.
            return False
        self._changed.set()
        try:
            if self._journal is None:
                flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
                self._journal = files.open_private(self._journal_path, flags)
            if not self._journal_size:
                line = encoding.version_line() + line
            written = os.write(self._journal, line)
        except OSError:
            return False
        self._journal_size += written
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
