"""When the mod may wake a session, and what became of a note. No I/O and no clock."""

from typing import Literal, TypeAlias

from envoy_channel.hosts.claude_code.evidence import Fate

Place: TypeAlias = Literal["before", "after", "nowhere"]
"""Of a text in the conversation, beside the model's latest message."""

START_SECONDS = 3.0
"""How long Claude Code may take to start the turn or the conversation that it has announced."""
ENTRY_SECONDS = 120.0
"""How long a prompt may take to enter. Other plugins' hooks run first."""


class TurnState:
    """What the main conversation is doing, as the mod's events tell it.

    The session's own state will not do: that is `busy` while only a background agent runs.
    """

    def __init__(self, *, running: bool = False) -> None:
        self.running = running
        self.id = ""
        """Of the latest turn that was seen to start."""
        self.stopped = False
        """The person cut the last turn short, and has sent nothing since."""
        self.started_by_mail = False
        self._submitting = 0
        """How many prompts are on their way in."""
        self._started_since_submit = False
        self._waking = False
        self._expected_until = 0.0

    def may_wake(self, now: float) -> bool:
        occupied = self.running or self._submitting or now < self._expected_until
        return not (occupied or self.stopped)

    def submitted(self, *, wake_up: bool) -> None:
        self._submitting += 1
        self._started_since_submit = self.running
        self._waking = wake_up

    def entered(self, now: float, *, dropped: bool) -> None:
        """A submitted prompt has come through. Its turn's start may be told before or after."""
        self._submitting = max(self._submitting - 1, 0)
        if not (dropped or self._started_since_submit):
            self._expected_until = now + START_SECONDS

    def started(self, turn_id: str) -> None:
        self.id = turn_id
        self.running = True
        self.stopped = False
        self.started_by_mail = self._waking
        self._waking = False
        self._started_since_submit = True
        self._expected_until = 0.0

    def ended(self) -> None:
        self.running = False

    def silent_for(self, seconds: float) -> None:
        """The session is idle and the mod has said nothing, so an end may have gone untold."""
        if seconds > START_SECONDS:
            self.running = False
        if seconds > ENTRY_SECONDS:
            self._submitting = 0

    def stop(self) -> None:
        self.stopped = True

    def person_acted(self) -> None:
        self.stopped = False

    def conversation_ended(self, now: float) -> None:
        """Mail must not go into the next conversation before the server knows which that is."""
        self._expected_until = now + START_SECONDS

    def conversation_began(self) -> None:
        self.stopped = False
        self._expected_until = 0.0


class NoteEvidence:
    """The fate of one note, from its place in the conversation each time the mod looks.

    A note waits inside Claude Code, and joins the conversation with the request that carries it. It
    is taken once a message of the model's follows it. No event will do for that, since Claude Code
    may tell of one turn's end when the next is under way.

    If the model has responded and the note is nowhere, it may only have missed a request that was
    under way. It is lost if it had been there before, or misses a second.
    """

    def __init__(self) -> None:
        self.stored = False
        """The conversation has held it."""
        self._requests = 0
        self._missed: set[int] = set()

    def request_began(self) -> None:
        self._requests += 1

    def see(self, place: Place, *, responded: bool) -> Fate:
        if place != "nowhere":
            self.stored = True
            return Fate.TAKEN if place == "before" else Fate.KEPT
        if not responded:
            return Fate.IN_DOUBT
        self._missed.add(self._requests)
        return Fate.LOST if self.stored or len(self._missed) > 1 else Fate.IN_DOUBT
