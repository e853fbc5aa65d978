"""Decides from transcript rows what became of text that was handed to Claude Code. No I/O.

Text is taken once a row holds it and the model has answered after that row. The row alone is not
enough: Esc before the answer takes a prompt back, and the next prompt branches off above it.

Text is lost only on a sign that it was dropped, never because evidence is slow to come. Where the
model answered and the rows show neither, it is unclear, and must not be shown again.

Where Claude Code keeps no transcript, the hook at the end of the text's own turn is the evidence.
"""

import enum
from typing import NamedTuple

from envoy_channel.hosts.claude_code.transcript import Row, RowKind

AT_REST = 3.0
"""Seconds at the prompt after which a session has written all that it is going to."""
HOOK_SECONDS = 5.0
"""The timeout of our hooks."""
PATIENCE = 10.0
"""Seconds that the transcript may lag behind the end of a turn."""
SHORTEST_PAUSE = 5.0
LONGEST_PAUSE = 3600.0
"""Seconds between turns that an API error ends. Claude Code has itself retried within each."""
STALL_SECONDS = 86_400.0
"""How long such turns are started. Each makes the conversation longer."""


class Fate(enum.Enum):
    IN_DOUBT = enum.auto()
    KEPT = enum.auto()
    """In the conversation, to be read with the next request."""
    TAKEN = enum.auto()
    LOST = enum.auto()
    UNCLEAR = enum.auto()


class Signs(NamedTuple):
    """What is known from outside the transcript. Times are seconds since the epoch."""

    now: float
    idle_since: float | None = None
    answered_at: float = 0.0
    """When a hook last showed that the model had answered."""
    understood: bool = False
    """Whether earlier text on this route was found in this Claude Code's transcript."""
    unrecorded: bool = False
    """The conversation has no transcript, though by now it would have if one were kept."""


def next_try(first: float, latest: float) -> float | None:
    """When to start another turn, given when the first and the latest ended in an API error."""
    if latest - first >= STALL_SECONDS:
        return None
    return latest + min(max(latest - first, SHORTEST_PAUSE), LONGEST_PAUSE)


class TranscriptEvidence:
    """The fate of the text that holds `token`, handed over at `since` during `prompt_id`."""

    def __init__(
        self, token: str, since: float, *, prompt_id: str = "", queued: bool = False
    ) -> None:
        self.token = token
        self.since = since
        self.traced = False
        """Claude Code has shown, anywhere at all, that it received the text."""
        self._needle = token.encode()
        self._prompt_id = prompt_id
        self._queued = queued
        self._record: set[str | None] = set()
        """The row that holds the text, and its descendants."""
        self._holder: str | None = None
        self._seen: set[str] = set()
        """A transcript that was moved or cut is read again from its start."""
        self._turn_answered = False
        self._passed_at = 0.0
        """When the model first answered with no such row."""
        self._stall: tuple[float, float] | None = None
        """When an API error first kept the text from the model, and the latest try since."""
        self._fate = Fate.IN_DOUBT

    def see(self, row: Row) -> None:
        if self._fate is Fate.TAKEN or row.uuid in self._seen:
            return
        recent = row.time >= self.since - 0.001  # Rows are dated to the millisecond.
        if recent and row.uuid:
            self._seen.add(row.uuid)
        holds_text = self._needle in row.raw
        self.traced |= holds_text
        if holds_text and row.kind in (RowKind.PROMPT, RowKind.CONTENT):
            if row.uuid is None or row.uuid not in self._record:
                self._record.add(row.uuid)
                self._holder = row.uuid
                self._fate = Fate.IN_DOUBT
        elif self._record:
            if recent or row.parent in self._record:
                self._see_after_record(row)
        elif recent:
            self._see_before_record(row)

    def waits_inside(self, now: float, *, retry: bool) -> None:
        """Claude Code is known to hold the text for its next request, which no row need show."""
        self._fate = Fate.KEPT
        self._stall = (now, now) if retry else None

    def turn_answered(self, prompt_id: str) -> None:
        """A hook says that the turn of `prompt_id` has ended with the model's answer."""
        self._turn_answered |= bool(prompt_id) and prompt_id == self._prompt_id

    def _see_after_record(self, row: Row) -> None:
        if self._fate is Fate.LOST:
            return
        if row.kind is RowKind.ANSWER:
            self._fate = Fate.TAKEN
        elif row.kind is RowKind.COMPACTED and self._holder not in row.preserved:
            self._fate = Fate.LOST  # Only the summariser has read it.
        elif row.parent in self._record:
            self._record.add(row.uuid)
            if row.kind is RowKind.CUT_SHORT:
                self._fate = Fate.KEPT
                self._stall = None
            elif row.kind is RowKind.API_ERROR:
                self._fate = Fate.KEPT
                self._stall = self._stall or (row.time, row.time)
                self.retried(row.time)
        elif row.kind is RowKind.PROMPT and row.uuid:
            self._fate = Fate.LOST

    def _see_before_record(self, row: Row) -> None:
        if row.kind is RowKind.ANSWER:
            self._passed_at = self._passed_at or row.time
            if self._fate is Fate.KEPT:  # It was to go with that request, and did not.
                self._fate = Fate.IN_DOUBT
        elif row.kind is RowKind.QUEUED:
            # A prompt typed during a turn runs its hooks at once, and is recorded much later.
            self._queued = True
        elif row.kind is RowKind.UNQUEUED and self._queued and self._prompt_id:
            self._fate = Fate.LOST
        elif not self._queued and not self._passed_at:
            turns = {self._prompt_id, row.prompt_id}
            overtaken = row.kind is RowKind.PROMPT and len(turns) == 2 and all(turns)
            if overtaken or row.kind in (RowKind.BLOCKED, RowKind.HOOK_FAILED):
                self._fate = Fate.LOST

    def retried(self, now: float) -> None:
        if self._stall:
            self._stall = (self._stall[0], max(self._stall[1], now))

    def retry_at(self) -> float | None:
        """When to start another turn, so that the model reads what an API error kept from it."""
        if self._fate is not Fate.KEPT or not self._stall:
            return None
        return next_try(*self._stall)

    def fate(self, signs: Signs) -> Fate:
        if self._fate is not Fate.IN_DOUBT:
            return self._fate
        # When another hook blocks the prompt, the session is idle again before ours has answered.
        earliest = self.since - (0 if self._queued else HOOK_SECONDS)
        idle_since = signs.idle_since or 0.0
        at_rest = idle_since >= earliest and signs.now - max(idle_since, self.since) >= AT_REST
        if signs.unrecorded and not self._record:
            if self._turn_answered:
                return Fate.TAKEN
            if self._prompt_id:  # Esc or an error ended its turn.
                return Fate.LOST if at_rest else Fate.IN_DOUBT
        answered_at = self._passed_at or signs.answered_at
        if answered_at < self.since - 0.001:
            return Fate.LOST if at_rest else Fate.IN_DOUBT
        if at_rest and signs.understood and self._passed_at and not self._record:
            return Fate.LOST
        if signs.now - answered_at >= PATIENCE and (at_rest or not self._queued):
            return Fate.UNCLEAR
        return Fate.IN_DOUBT
