"""Keeps each batch that was handed to Claude Code until the transcript shows what became of it."""

import enum
import math
import time
from dataclasses import dataclass

from envoy_channel.hosts.claude_code.evidence import Fate, Signs, TranscriptEvidence
from envoy_channel.hosts.claude_code.identity import Identity
from envoy_channel.hosts.claude_code.routes.waker import WakeRetries
from envoy_channel.hosts.claude_code.transcript import TranscriptReader
from envoy_channel.session.mailbox.mailbox import Mailbox
from envoy_channel.session.mailbox.messages import Batch

LATE_SECONDS = 600.0
"""How long evidence is still looked for, once a batch has been set aside."""
_SHORT_TOKEN = 10
_UNRECORDED_SECONDS = 3.0
"""How long after the end of a turn the lack of a transcript means that none is kept."""


class RouteName(enum.Enum):
    CHANNEL = enum.auto()
    MOD = enum.auto()
    HOOK = enum.auto()
    READ = enum.auto()
    """The model called `envoy_read`."""


@dataclass(eq=False)
class Handover:
    """One batch that Claude Code has been given, and what is known of its fate."""

    batch: Batch
    route: RouteName
    evidence: TranscriptEvidence
    transcript: TranscriptReader
    fate: Fate = Fate.IN_DOUBT
    aside: bool = False

    @property
    def text(self) -> str:
        """The batch's cards, with the token to look for."""
        if self.route is RouteName.MOD:
            return f"{self.batch.text}\n[ref {self.evidence.token}]"
        return f"{self.batch.text}\nreceipt: {self.batch.id}"


class PendingHandovers:
    """Owns every batch whose evidence is the transcript, and settles it with the mailbox."""

    def __init__(self, identity: Identity, mailbox: Mailbox) -> None:
        self._identity = identity
        self._mailbox = mailbox
        self.retries = WakeRetries()
        self.out: list[Handover] = []
        """Oldest first."""
        self.blind = False
        """The transcript said nothing about the latest batch that the model answered after."""
        self.channel_heard = False
        """Claude Code has shown that it receives what is written to the channel."""
        self._understood: set[RouteName] = set()

    def expect(self, batch: Batch, route: RouteName, prompt_id: str = "") -> Handover:
        """Call before the batch leaves."""
        handover = self.prepare(batch, route, prompt_id)
        self.out.append(handover)
        return handover

    def prepare(self, batch: Batch, route: RouteName, prompt_id: str = "") -> Handover:
        """Mark the transcript's present end, for a batch that is not yet ours to settle."""
        identity = self._identity
        reader = TranscriptReader(identity.env, identity.conversation, identity.transcript_path)
        queued = route is RouteName.CHANNEL
        token = batch.id[:_SHORT_TOKEN] if route is RouteName.MOD else batch.id
        evidence = TranscriptEvidence(token, time.time(), prompt_id=prompt_id, queued=queued)
        return Handover(batch, route, evidence, reader)

    def adopt(self, handover: Handover, *, wake_again: bool) -> None:
        """Settle from the transcript what the mod had handed over before it died."""
        handover.evidence.waits_inside(time.time(), retry=wake_again)
        self.out.append(handover)

    def in_doubt(self) -> list[Handover]:
        """Those that may yet come back, and so must not be overtaken."""
        return [h for h in self.out if h.fate is Fate.IN_DOUBT and not h.aside]

    def blocking(self) -> bool:
        """Whether more mail must wait. With no evidence to be had, that would only delay it."""
        return not self.blind and bool(self.in_doubt())

    def unheard(self) -> list[Handover]:
        """What went to a channel that has never shown that it works."""
        return [
            h for h in self.in_doubt() if h.route is RouteName.CHANNEL and not self.channel_heard
        ]

    def stalled(self, by: float = math.inf) -> list[TranscriptEvidence]:
        """Waking mail that an API error kept from the model, and that is to be retried by then."""
        retries = [(h.evidence, h.evidence.retry_at()) for h in self.out if h.batch.wakes]
        return [evidence for evidence, due in retries if due and due <= by]

    def see_prompt(self, prompt: str) -> None:
        self.channel_heard |= any(h.batch.id in prompt for h in self.unheard())

    def turn_answered(self, prompt_id: str) -> None:
        for handover in self.out:
            handover.evidence.turn_answered(prompt_id)

    def take_back(self, *handovers: Handover) -> None:
        for handover in reversed(handovers):
            if handover in self.out:
                self.out.remove(handover)
                self._mailbox.give_back(handover.batch)

    def lose(self, *handovers: Handover) -> None:
        """Take them back, and wait longer before the next attempt."""
        self.take_back(*handovers)
        self.retries.fail(time.time())

    async def settle(self) -> None:
        """Read what is new in the transcript, and act on it."""
        if not self.out:
            return
        now = time.time()
        self._read(now)
        for handover in self.out:
            handover.fate = self._fate(handover, now)
        taken = [h for h in self.out if h.fate is Fate.TAKEN]
        unclear = [h for h in self.out if h.fate is Fate.UNCLEAR and not h.aside]
        if lost := [h for h in self.out if h.fate is Fate.LOST and not h.aside]:
            self.lose(*lost)
        self.out = [
            h
            for h in self.out
            if h not in taken and not (h.aside and now - h.evidence.since > LATE_SECONDS)
        ]
        for handover in unclear:
            handover.aside = True
            self.blind = True
        if taken:
            self.blind = False
            self.retries.reset()
            self._understood.update(h.route for h in taken)
            await self._mailbox.confirm(*(h.batch for h in taken))
        for handover in unclear:
            await self._mailbox.set_aside(handover.batch)

    def _read(self, now: float) -> None:
        for handover in self.out:
            reader = handover.transcript
            if reader.id != self._identity.conversation:
                reader.left_at = reader.left_at or now
            named_path = None
            if not reader.left_at:
                named_path = self._identity.transcript_path
                reader.stopped_at = self._identity.folder.stopped_at()
            for row in reader.rows(named_path, now):
                handover.evidence.see(row)
            self.channel_heard |= handover.route is RouteName.CHANNEL and handover.evidence.traced

    def _fate(self, handover: Handover, now: float) -> Fate:
        left_at = handover.transcript.left_at
        stopped_at = handover.transcript.stopped_at
        idle_since = left_at or self._identity.status.idle_since
        if not self._identity.has_hooks:  # No hook says whether a turn finished, so suppose it did.
            stopped_at = idle_since or 0.0
        unrecorded = not handover.transcript.recorded and (
            now - stopped_at >= _UNRECORDED_SECONDS
            or self._identity.arguments.has("--no-session-persistence")
        )
        understood = handover.route in self._understood
        fate = handover.evidence.fate(Signs(now, idle_since, stopped_at, understood, unrecorded))
        if fate is Fate.UNCLEAR and unrecorded and handover.route is RouteName.READ:
            return Fate.TAKEN  # The model asked for it, and its turn has ended.
        if fate is Fate.KEPT and left_at:  # The request that would have carried it never comes.
            return Fate.LOST
        if fate is Fate.UNCLEAR and self._identity.has_hooks and handover in self.unheard():
            return Fate.IN_DOUBT  # The prompt hook will tell whether the channel works.
        return fate
