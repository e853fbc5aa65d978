"""The mod as a route: cards go in as a note from the plugin, and a short prompt starts the turn."""

import time
from dataclasses import dataclass, field

from envoy_channel.hosts.claude_code import evidence
from envoy_channel.hosts.claude_code.evidence import Fate
from envoy_channel.hosts.claude_code.gate import InboundPolicy
from envoy_channel.hosts.claude_code.mod.rules import NoteEvidence, Place, TurnState
from envoy_channel.hosts.claude_code.mod.wire import Orders
from envoy_channel.hosts.claude_code.routes import hooks
from envoy_channel.hosts.claude_code.routes.handovers import Handover, RouteName
from envoy_channel.hosts.claude_code.status import Activity
from envoy_channel.hosts.claude_code.watcher import RESTING_SECONDS, SessionWatcher
from envoy_channel.hosts.headline import headline
from envoy_channel.session.mailbox.messages import Batch
from envoy_channel.session.profile import Presence
from envoy_channel.util.backoff import Backoff

WAKE = "Envoy mail above."
"""It has a prompt's standing, so it holds nobody else's words."""
MOST_OUT = 8
MOST_VANISHED = 3
"""After this many notes in a row never showed in the conversation, the mod is given up."""
STOPPED_NOTE = "its person stopped it, as by Esc, so mail waits for their next input"


@dataclass(eq=False)
class _Note:
    handover: Handover
    """With it the transcript can take over as the evidence, if the mod dies."""
    token: str
    """What the mod looks for."""
    evidence: NoteEvidence = field(default_factory=NoteEvidence)
    written: bool = False
    """The mod has been heard from since it was ordered to write the note."""
    retried: bool = True
    """Whether a turn is started for it if the present one ends without an answer."""


class ModRoute:
    """Owns the batches that went out through the mod, and the state of the turn."""

    def __init__(self, watcher: SessionWatcher, policy: InboundPolicy) -> None:
        self._watcher = watcher
        self._mailbox = watcher.session.mailbox
        self._retries = watcher.handovers.retries
        self._policy = policy
        self.turn = TurnState()
        self.activity: Activity = "idle"
        self.carrying = False
        """Whether it is the session's route just now. It follows the turn even when not."""
        self.vanished = 0
        self._out: list[_Note] = []
        self._conversation = watcher.identity.conversation
        self._first_error_at: float | None = None
        self._retry_at: float | None = 0.0
        self._looks = Backoff(0.2, 1.0)
        self._look_at = 0.0

    def presence(self) -> Presence:
        note = None
        if self.turn.stopped:
            note = STOPPED_NOTE
        elif self._retries.failing:
            note = hooks.FAILING_NOTE
        elif self._first_error_at and self._unanswered():
            note = hooks.STALLED_NOTE
        wakeable = not (self.turn.stopped or self._retries.failing)
        return Presence("mod", ("aside", "steer"), wakeable, self.activity, note)

    def attention(self) -> str | None:
        """What the person should know about mail that is waiting."""
        if not (self.carrying and (self._mailbox.has_waking_mail or self._unanswered())):
            return None
        if self.turn.stopped:
            return "mail waits for your next prompt"
        return hooks.FAILING_NOTE if self._retries.failing else None

    # Taking the mail over from the hooks, and leaving it to them.

    def take_over(self) -> None:
        self.carrying = True

    def stand_down(self) -> None:
        self.carrying = False
        self._take_back_unwritten()
        for note in self._out:
            wake_again = note.retried and not self.turn.stopped
            self._watcher.handovers.adopt(note.handover, wake_again=wake_again)
        self._out.clear()

    def mod_started(self, *, running: bool) -> None:
        """It has been loaded again, or has lost its connection, and any orders with it."""
        stopped = self.turn.stopped
        self.turn = TurnState(running=running)
        if stopped:
            self.turn.stop()
        self._take_back_unwritten()

    def heard_from_mod(self) -> None:
        for note in self._out:
            note.written = True

    def _take_back_unwritten(self) -> None:
        self._give_back([note for note in self._out if not note.written])

    # Orders.

    def pause(self) -> float:
        """Seconds until a retry or a look may be due. All else comes as an event."""
        now = time.time()
        delays = [due - now for due in (self._retries.until, self._look_at) if due > now]
        return min([*delays, RESTING_SECONDS])

    def wake_orders(self) -> Orders:
        """What starts a turn, if one is due."""
        now = time.time()
        self._follow_conversation()
        if not (self.carrying and self.turn.may_wake(now) and now >= self._retries.until):
            return {}
        orders = self._note_orders() if self._mailbox.has_waking_mail else {}
        if orders and not self._watcher.identity.begun:
            orders["note"] = hooks.PREFACE + orders["note"]
        retry_due = self._retry_at is not None and now >= self._retry_at
        if not (orders or (retry_due and self._unanswered())):
            return {}
        orders["wake"] = hooks.RETRY.strip() if self._first_error_at and not orders else WAKE
        self.turn.submitted(wake_up=True)
        return orders

    def prompt_submitted(self, *, by_person: bool, during_turn: bool) -> Orders:
        self._follow_conversation()
        self.turn.submitted(wake_up=False)
        if by_person:
            self.turn.person_acted()
            self._mailbox.person_spoke()
        if during_turn or not self.carrying:
            return {}
        return self._note_orders() or {"note": self._watcher.introduction().strip()}

    def tools_finished(self) -> Orders:
        orders = self._note_orders()
        self._request_began()
        return orders

    def expect_read(self, batch: Batch) -> None:
        handover = self._watcher.handovers.prepare(batch, RouteName.READ)
        self._out.append(_Note(handover, handover.evidence.token, written=True))
        self._look_soon()

    def _note_orders(self) -> Orders:
        if not (self.carrying and self._mailbox.has_mail and len(self._out) < MOST_OUT):
            return {}
        self._policy.refresh()
        batch = None if self._policy.refusal else self._mailbox.take(hooks.ROOM)
        if batch is None:
            return {}
        handover = self._watcher.handovers.prepare(batch, RouteName.MOD)
        self._out.append(_Note(handover, handover.evidence.token))
        self._look_soon()
        return {"note": self._watcher.introduction() + handover.text, "line": headline(batch)}

    # Evidence.

    def prompt_entered(self, *, dropped: bool) -> None:
        self.turn.entered(time.time(), dropped=dropped)
        if dropped and self._unanswered() and not self.turn.stopped:
            self._retries.fail(time.time())

    def turn_started(self, turn_id: str) -> None:
        self.turn.started(turn_id)
        self._request_began()
        self._look_soon()

    def compacted(self) -> None:
        """The summary may quote a token, so from here on only a whole note counts."""
        for note in self._out:
            note.token = note.handover.text.strip()

    def look_is_due(self) -> bool:
        """No event tells that the model has begun to answer, so the mod looks ever less often."""
        now = time.time()
        if not (self._out and self.turn.running and now >= self._look_at):
            return False
        self._look_at = now + self._looks.next_pause()
        return True

    def _look_soon(self) -> None:
        self._looks.reset()
        self._look_at = time.time() + self._looks.next_pause()

    def tokens(self) -> list[str]:
        return [note.token for note in self._out]

    async def settle(self, found: dict[str, Place], *, responded: bool) -> None:
        """`responded`: the model has just finished a response."""
        fates = {
            note: note.evidence.see(found[note.token], responded=responded)
            for note in self._out
            if note.token in found
        }
        if responded:
            self._first_error_at = None
            self._retry_at = 0.0
        if lost := [note for note, fate in fates.items() if fate is Fate.LOST]:
            self.vanished += any(not note.evidence.stored for note in lost)
            self._give_back(lost)
        if taken := [note for note, fate in fates.items() if fate is Fate.TAKEN]:
            self._out = [note for note in self._out if note not in taken]
            self.vanished = 0
            self._retries.reset()
            await self._mailbox.confirm(*(note.handover.batch for note in taken))

    def turn_ended(self, reason: str) -> None:
        self.turn.ended()
        if reason == "aborted":
            self.turn.stop()
        now = time.time()
        if not self._unanswered():
            return
        if reason == "error":
            self._first_error_at = self._first_error_at or now
            self._retry_at = evidence.next_try(self._first_error_at, now)
        elif reason == "answer":  # The note came too late for this turn.
            self._retries.fail(now)
        else:
            for note in self._out:
                note.retried = False

    def _request_began(self) -> None:
        for note in self._out:
            note.evidence.request_began()

    def _unanswered(self) -> bool:
        return any(note.retried and note.handover.batch.wakes for note in self._out)

    def _give_back(self, notes: list[_Note]) -> None:
        for note in reversed(notes):
            self._out.remove(note)
            self._mailbox.give_back(note.handover.batch)

    def _follow_conversation(self) -> None:
        """What the model has not answered by /clear or /resume goes with the old conversation."""
        identity = self._watcher.identity
        if identity.conversation != self._conversation:
            self._conversation = identity.conversation
            self._give_back(list(self._out))
            self._first_error_at = None
            self._retry_at = 0.0
