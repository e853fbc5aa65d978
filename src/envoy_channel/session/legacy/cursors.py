"""Replay's place in the stream, for a session whose listener does not relay to it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from envoy_channel.cards.notices import Notice
from envoy_channel.protocol import subjects
from envoy_channel.protocol.frames import milliseconds
from envoy_channel.protocol.records import Replayed, ReplayedMessage, ReplaySubject
from envoy_channel.session.state.resume import Point

SUBJECTS_PER_CALL = 32


@dataclass(slots=True)
class Cursor:
    since: int | None = None
    """The stream's end when following began, if replay saw it."""
    read: int | None = None
    """How far the subject has been read; None until it is first asked for."""
    holes: set[int] = field(default_factory=set)
    """Read, but not yet settled."""

    @property
    def after(self) -> int | None:
        """What is saved: a restart reads on from here, so it never passes a hole."""
        return min(self.holes) - 1 if self.holes else self.read


class MissedMessage(NamedTuple):
    seq: int
    subject: str
    stored_at: int
    data: str
    cursor: Cursor


class ReplayPage(NamedTuple):
    messages: list[MissedMessage]
    """Ascending. Each is a hole in its cursor until the caller settles it."""
    finished: set[str]
    notice: Notice | None


class Cursors:
    """One cursor for each subject, and the stream that they are places in."""

    def __init__(self) -> None:
        self.by_topic: dict[str, Cursor] = {}
        self.stream_id: str | None = None
        self.stream_created: str | None = None

    def ask(self, topics: Iterable[str]) -> list[ReplaySubject]:
        """The `subjects` of a replay call, least advanced first."""
        places = sorted((self.by_topic[topic].read or 0, topic) for topic in topics)
        return [
            ReplaySubject(subject=topic)
            if self.by_topic[topic].read is None
            else ReplaySubject(subject=topic, after=read)
            for read, topic in places[:SUBJECTS_PER_CALL]
        ]

    def take(self, asked: list[ReplaySubject], answer: Replayed) -> ReplayPage:
        """Move on by one answer. A malformed one raises before any cursor has moved."""
        stream = answer["stream"]
        first = max(int(stream["first_seq"]), 1)
        last = int(stream["last_seq"])
        if notice := self._check_stream(stream.get("id"), stream.get("created"), first, last):
            return ReplayPage([], set(), notice)
        entries = {entry["subject"]: entry for entry in answer["subjects"]}
        messages: list[MissedMessage] = []
        moves: list[tuple[Cursor, int]] = []
        finished = {request["subject"] for request in asked}
        for topic in sorted(finished):
            entry = entries.get(topic)
            cursor = self.by_topic.get(topic)
            if entry is None or cursor is None or entry.get("refused"):
                continue
            moves.append((cursor, max(int(entry["next_after"]), first - 1)))
            messages += (_stored(message, cursor) for message in entry.get("messages") or ())
            if entry.get("more"):
                finished.remove(topic)
        for cursor, read in moves:
            if cursor.read is None:
                cursor.since = read
            elif cursor.read < first - 1 and (cursor.read or cursor.since is not None):
                notice = Notice.GAP
            cursor.read = max(read, cursor.read or 0)
        for message in messages:
            message.cursor.holes.add(message.seq)
        return ReplayPage(sorted(messages, key=lambda message: message.seq), finished, notice)

    def catch_up(self, topics: Iterable[str], relayed: Point | None) -> None:
        """Start `topics` where the relay left off; if it never gave a frame, at the beginning."""
        if relayed and relayed.stream_id != self.stream_id:
            self.stream_id = relayed.stream_id
            self.stream_created = None
            self._rewind(0, keep_since=False)
        for topic in topics:
            cursor = self.by_topic[topic]
            cursor.read = max(cursor.read or 0, relayed.seq if relayed else 0)

    @property
    def point(self) -> Point | None:
        """How far every stored subject has been handled."""
        places = [
            after
            for topic, cursor in self.by_topic.items()
            if subjects.is_stored(topic) and (after := cursor.after) is not None
        ]
        return Point(self.stream_id, min(places)) if self.stream_id and places else None

    def began_before(self, subject: str, point: Point) -> bool:
        """Whether replay knows that `subject` was followed before `point` was stored."""
        return point.stream_id == self.stream_id and any(
            cursor.since is not None
            and cursor.since < point.seq
            and subjects.overlap(topic, subject)
            for topic, cursor in self.by_topic.items()
        )

    def _check_stream(
        self, stream_id: str | None, created: str | None, first: int, last: int
    ) -> Notice | None:
        # An older listener gives a stream no id, only the time at which it was made.
        known = self.stream_id if stream_id else self.stream_created
        now = stream_id or created
        self.stream_id = stream_id or None
        self.stream_created = created
        if known and known != now:
            self._rewind(first - 1, keep_since=False)
            return Notice.RECREATED
        if any((cursor.read or 0) > last for cursor in self.by_topic.values()):
            self._rewind(min(first - 1, last), keep_since=True)
            return Notice.MOVED_BACK
        return None

    def _rewind(self, read: int, *, keep_since: bool) -> None:
        # New cursors, so that a hole of the old stream settles into one that nobody reads.
        for topic, cursor in self.by_topic.items():
            if cursor.read is not None:
                self.by_topic[topic] = Cursor(cursor.since if keep_since else None, read)


def _stored(message: ReplayedMessage, cursor: Cursor) -> MissedMessage:
    at = milliseconds(message["time"])
    return MissedMessage(
        int(message["seq"]), str(message["subject"]), at, str(message["data"]), cursor
    )
