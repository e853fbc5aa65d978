"""What a session remembers between runs, and its two encodings.

The state file is the original plugin's `replay-<id>.json`, so either program can open the other's.
The journal is ours: JSON lines that record what has changed since that file was written.
"""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple, TypeGuard

from envoy_channel.cards.notices import Notice
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json
from envoy_channel.session.legacy.cursors import Cursor, Cursors
from envoy_channel.session.state.follows import Follows
from envoy_channel.session.state.ledger import Ledger
from envoy_channel.session.state.resume import Point, Resume
from envoy_channel.util import jsontext, quick_json

JOURNAL_VERSION = 1
_NAME_TYPES = (str, type(None))


class PreviousId(NamedTuple):
    """An id that the conversation had before a /clear."""

    session_id: str
    shown_to: Point | None


class StateRecord:
    """The values, and how they are encoded. `SessionState` changes and saves them."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.cursors = Cursors()
        self.follows = Follows()
        self.resume = Resume()
        self.notices: set[Notice] = set()
        self.handed: set[str] = set()
        """Ids handed to the host with no outcome recorded: they may have been shown."""
        self.previous_ids: list[PreviousId] = []
        """Those whose mail has not yet been taken over, oldest first."""
        self.inherited_until = -math.inf
        """The time of the newest ledger row that came from an earlier id."""

    def succeed(self, old: "StateRecord", old_id: str) -> None:
        """Go on after /clear from where the old id was, so that nothing shown comes back."""
        self.ledger = old.ledger
        self.resume = Resume(old.resume.point)
        self.handed = old.handed
        self.inherited_until = max((at for _, _, at in old.ledger), default=-math.inf)
        shown_to = old.resume.offer(old.cursors.point)
        self.previous_ids = [*old.previous_ids, PreviousId(old_id, shown_to)]
        self.cursors.stream_id = old.cursors.stream_id
        self.cursors.stream_created = old.cursors.stream_created
        times = old.follows.times
        for topic in old.follows:
            self.follows.add(topic, times.get(topic))
            cursor = old.cursors.by_topic[topic]
            self.cursors.by_topic[topic] = Cursor(cursor.since, cursor.after)

    def leave_out(self, session_id: str) -> None:
        """A session neither comes before itself nor follows its inbox, though that has a cursor."""
        inbox = subjects.inbox(session_id)
        self.previous_ids = [old for old in self.previous_ids if old.session_id != session_id]
        self.cursors.by_topic.setdefault(inbox, Cursor())
        self.follows.remove([inbox])
        self.follows.dropped.discard(inbox)

    def position(self) -> Json:
        """Everything in the state file but the ledger."""
        cursors = self.cursors
        point = self.resume.point
        places = {
            topic: _present(since=cursor.since, after=cursor.after)
            for topic, cursor in sorted(cursors.by_topic.items())
        }
        return {
            "state": _present(
                stream_id=cursors.stream_id,
                stream_created=cursors.stream_created,
                subjects=places,
                notices=sorted(self.notices) or None,
            ),
            "consumer": _present(resume=point and point._asdict(), follows=self.follows.times),
        }

    def to_file(self, *, inherited: bool = True) -> bytes:
        after = -math.inf if inherited else self.inherited_until
        # In slices, so that a full ledger is never in memory twice as objects.
        rows = (_ledger_entry(*row) for row in self.ledger if row[2] > after)
        slices = iter(lambda: list(islice(rows, 1000)), [])
        ledger = b",".join(quick_json.encode(part)[1:-1] for part in slices)
        return b'%s,"ledger":[%s]}\n' % (quick_json.encode(self.position())[:-1], ledger)

    def load_file(self, data: bytes) -> list[str]:
        """Take every part that can be read. Returns the names of the others."""
        text = data.decode("utf-8-sig", errors="replace")
        whole = jsontext.parse_object(text)
        damaged = ["the file is not one JSON object"] if whole is None else []
        parts = _Parts(_salvage(text) if whole is None else whole, damaged)
        self._load_ledger(parts.get("ledger", list) or [], damaged)
        self._load_position(parts)
        return damaged

    def load_journal(self, lines: Iterable[bytes], *, base: int | None) -> None:
        """A torn or foreign line is passed over.

        A position counts only if it was recorded on top of `base`, the state file's checksum: the
        original plugin knows no journal, and may have written the file since. None accepts any.
        """
        for line in lines:
            with suppress(ValueError):
                self._apply(jsontext.parse(line), base)

    def _apply(self, record: Any, base: int | None) -> None:
        match record:
            case ["shown", at, list(names)] if _is_time(at):
                for name in names:
                    match name:
                        case [str() | None as event_id, str() | None as key]:
                            self.ledger.add((event_id, key, at))
                            self.handed.discard(event_id)
            case ["handed", list(ids)]:
                self.handed.update(filter(_is_text, ids))
            case ["position", dict(position), list(dropped), list(earlier), recorded_on]:
                if base in (None, recorded_on):
                    self._load_position(_Parts(position, []))
                    self.follows.dropped = set(filter(_is_text, dropped))
                    self.previous_ids = list(_previous_ids(earlier))

    def _load_ledger(self, entries: list[Any], damaged: list[str]) -> None:
        rows = [
            (event_id or None, key or None, at)
            for entry in entries
            if type(entry) is dict
            and type(event_id := entry.get("event_id")) in _NAME_TYPES
            and type(key := entry.get("dedupe_key")) in _NAME_TYPES
            and _is_time(at := entry.get("at"))
        ]
        if len(rows) < len(entries):
            damaged.append("ledger")
        self.ledger.load(sorted((row for row in rows if row[0] or row[1]), key=itemgetter(2)))

    def _load_position(self, parts: "_Parts") -> None:
        state = parts.part("state")
        consumer = parts.part("consumer")
        self.cursors = Cursors()
        self.follows = Follows()
        self.cursors.stream_id = state.get("stream_id", str)
        self.cursors.stream_created = state.get("stream_created", str)
        self.notices = {kind for kind in Notice if kind in (state.get("notices", list) or ())}
        places = state.part("subjects")
        times = consumer.part("follows")
        for topic in places.fields:
            place = places.part(topic)
            self.cursors.by_topic[topic] = Cursor(place.sequence("since"), place.sequence("after"))
            at = times.get(topic, int, float)
            self.follows.add(topic, at if _is_time(at) else None)
        resume = consumer.part("resume")
        stream_id = resume.get("stream_id", str)
        seq = resume.sequence("seq")
        self.resume = Resume(Point(stream_id, seq) if stream_id and seq is not None else None)


def version_line() -> bytes:
    return _line(["journal", JOURNAL_VERSION])


def shown_line(names: list[tuple[str | None, str | None]], at: int) -> bytes:
    return _line(["shown", at, names])


def handed_line(event_ids: list[str]) -> bytes:
    return _line(["handed", event_ids])


def position_line(state: StateRecord, base: int) -> bytes:
    dropped = sorted(state.follows.dropped)
    return _line(["position", state.position(), dropped, state.previous_ids, base])


def _ledger_entry(event_id: str | None, key: str | None, at: float) -> Json:
    if event_id and key:  # As nearly all are.
        return {"event_id": event_id, "dedupe_key": key, "at": at}
    return _present(event_id=event_id, dedupe_key=key, at=at)


def _previous_ids(entries: list[Any]) -> Iterator[PreviousId]:
    for entry in entries:
        match entry:
            case [str(session_id), [str(stream_id), int(seq)]]:
                yield PreviousId(session_id, Point(stream_id, seq))
            case [str(session_id), _]:
                yield PreviousId(session_id, None)


def _line(record: list[Any]) -> bytes:
    # The newline leads, so that a record torn by a full disk cannot spoil the next one.
    return b"\n" + quick_json.encode(record)


class _Parts:
    """A JSON object whose mistyped members read as absent, and are noted in `damaged`."""

    def __init__(self, fields: Json, damaged: list[str]) -> None:
        self.fields = fields
        self._damaged = damaged

    def get(self, name: str, *types: type) -> Any:
        if type(value := self.fields.get(name)) in types:
            return value
        if name in self.fields:
            self._damaged.append(name)
        return None

    def part(self, name: str) -> "_Parts":
        return _Parts(self.get(name, dict) or {}, self._damaged)

    def sequence(self, name: str) -> int | None:
        value: int | None = self.get(name, int)
        if value is not None and value < 0:
            self._damaged.append(name)
            return None
        return value


def _salvage(text: str) -> Json:
    """The parts, and the ledger's rows, that are whole in a file that is cut or garbled."""
    parts: Json = {"ledger": list(_rows(text))}
    for name in ("state", "consumer"):
        _, found, rest = text.partition(f'"{name}":')
        with suppress(ValueError, RecursionError):
            if found:
                parts[name] = json.JSONDecoder().raw_decode(rest.lstrip())[0]
    return parts


def _rows(text: str) -> Iterator[Any]:
    for piece in text.split("{"):
        row = "{" + piece.partition("}")[0] + "}"
        if row.startswith(('{"event_id"', '{"dedupe_key"', '{"at"')):
            with suppress(ValueError):
                yield jsontext.parse(row)


def _present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _is_time(value: Any) -> TypeGuard[float]:
    return (type(value) is int and abs(value) < 2**63) or (
        type(value) is float and math.isfinite(value)
    )


def _is_text(value: Any) -> TypeGuard[str]:
    return isinstance(value, str)
