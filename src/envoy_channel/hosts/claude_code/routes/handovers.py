"""Keeps each batch that was handed to Claude Code until the transcript shows what became of it."""

import enum
import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass

from envoy_channel.hosts.claude_code import transcript
from envoy_channel.hosts.claude_code.evidence import Fate, Signs, TranscriptEvidence
from envoy_channel.hosts.claude_code.identity import Identity
from envoy_channel.hosts.claude_code.routes.waker import WakeRetries
from envoy_channel.session.mailbox.mailbox import Mailbox
from envoy_channel.session.mailbox.messages import Batch

LATE_SECONDS = 600.0
"""How long evidence is still looked for, once a batch has been set aside."""
_SEARCH_SECONDS = 0.5
_UNRECORDED_SECONDS = 3.0
"""How long after the end of a turn the lack of a transcript means that none is kept."""


class RouteName(enum.Enum):
    CHANNEL = enum.auto()
    HOOK = enum.auto()
    READ = enum.auto()
    """The model called `envoy_read`."""


class _Conversation:
    """One transcript, followed only while something is out."""

    def __init__(self, env: Mapping[str, str], conversation_id: str, path: str | None) -> None:
        self._env, self.id = env, conversation_id
        if not (path and os.path.exists(path)):
            path = transcript.find(env, conversation_id)
        self._tail = transcript.Tail(path) if path else None
        self._searched_at = 0.0
        self.left_at: float | None = None
        self.stopped_at = 0.0
        """When its latest turn ended."""

    def rows(self, named_path: str | None, now: float) -> list[transcript.Row]:
        """Claude Code moves the file when the session enters or leaves a worktree."""
        if not self.recorded:
            path = named_path if named_path and os.path.exists(named_path) else None
            if not path and now - self._searched_at >= _SEARCH_SECONDS:
                self._searched_at = now
                path = transcript.find(self._env, self.id)
            if path:
                self._tail = transcript.Tail(path, from_start=True)
        return list(self._tail.rows()) if self._tail else []

    @property
    def recorded(self) -> bool:
        return self._tail is not None and os.path.exists(self._tail.path)


@dataclass(eq=False)
class Handover:
    batch: Batch
    route: RouteName
    trail: TranscriptEvidence
    conversation: _Conversation
    fate: Fate = Fate.IN_DOUBT
    aside: bool = False


class PendingHandovers:
    def __init__(
        self, env: Mapping[str, str], identity: Identity, mailbox: Mailbox, backoff: WakeRetries
    ) -> None:
        self._env, self._identity, self._mailbox, self._backoff = env, identity, mailbox, backoff
        self.out: list[Handover] = []
        """Oldest first."""
        self.blind = False
        """The transcript said nothing about the latest batch that the model answered after."""
        self.channel_heard = False
        """Claude Code has shown that it receives what is written to the channel."""
        self._understood: set[RouteName] = set()

    def expect(self, batch: Batch, route: RouteName, prompt_id: str = "") -> Handover:
        """Call before the batch leaves."""
        identity = self._identity
        current = (h.conversation for h in self.out if h.conversation.left_at is None)
        conversation = next((c for c in current if c.id == identity.conversation), None)
        conversation = conversation or _Conversation(
            self._env, identity.conversation, identity.transcript_path
        )
        trail = TranscriptEvidence(
            batch.id, time.time(), prompt_id=prompt_id, queued=route is RouteName.CHANNEL
        )
        self.out.append(handover := Handover(batch, route, trail, conversation))
        return handover

    def in_doubt(self) -> list[Handover]:
        """Those that may yet come back, and so must not be overtaken."""
        return [h for h in self.out if h.fate is Fate.IN_DOUBT and not h.aside]

    def unheard(self) -> list[Handover]:
        """What went to a channel that has never shown that it works."""
        return [
            h for h in self.in_doubt() if h.route is RouteName.CHANNEL and not self.channel_heard
        ]

    def stalled(self, by: float = math.inf) -> list[TranscriptEvidence]:
        """Waking mail that an API error kept from the model, and that is to be retried by then."""
        trails = (h.trail for h in self.out if h.batch.wakes)
        return [trail for trail in trails if (due := trail.retry_at()) and due <= by]

    def see_prompt(self, prompt: str) -> None:
        self.channel_heard |= any(h.batch.id in prompt for h in self.unheard())

    def turn_answered(self, prompt_id: str) -> None:
        for handover in self.out:
            handover.trail.turn_answered(prompt_id)

    @property
    def unrecorded(self) -> bool:
        """Something is out that no transcript will speak for, unless one appears."""
        return any(not handover.conversation.recorded for handover in self.out)

    def take_back(self, *handovers: Handover) -> None:
        for handover in reversed(handovers):
            if handover in self.out:
                self.out.remove(handover)
                self._mailbox.give_back(handover.batch)

    def lose(self, *handovers: Handover) -> None:
        """Take them back, and wait longer before the next attempt."""
        self.take_back(*handovers)
        self._backoff.fail(time.time())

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
            if h not in taken and not (h.aside and now - h.trail.since > LATE_SECONDS)
        ]
        for handover in unclear:
            handover.aside = self.blind = True
        if taken:
            self.blind = False
            self._backoff.reset()
            self._understood.update(h.route for h in taken)
            await self._mailbox.confirm(*(h.batch for h in taken))
        for handover in unclear:
            await self._mailbox.set_aside(handover.batch)

    def _read(self, now: float) -> None:
        for conversation in {handover.conversation for handover in self.out}:
            if conversation.id != self._identity.conversation:
                conversation.left_at = conversation.left_at or now
            named_path = None
            if not conversation.left_at:
                named_path = self._identity.transcript_path
                conversation.stopped_at = self._identity.folder.stopped_at()
            trails = [h.trail for h in self.out if h.conversation is conversation]
            for row in conversation.rows(named_path, now):
                for trail in trails:
                    trail.see(row)
        self.channel_heard |= any(h.trail.traced for h in self.out if h.route is RouteName.CHANNEL)

    def _fate(self, handover: Handover, now: float) -> Fate:
        left_at, stopped_at = handover.conversation.left_at, handover.conversation.stopped_at
        idle_since = left_at or self._identity.status.idle_since
        if not self._identity.has_hooks:  # No hook says whether a turn finished, so suppose it did.
            stopped_at = idle_since or 0.0
        arguments = self._identity.launch.arguments
        unrecorded = not handover.conversation.recorded and (
            now - stopped_at >= _UNRECORDED_SECONDS
            or bool(arguments and arguments.has("--no-session-persistence"))
        )
        understood = handover.route in self._understood
        fate = handover.trail.fate(Signs(now, idle_since, stopped_at, understood, unrecorded))
        if fate is Fate.UNCLEAR and unrecorded and handover.route is RouteName.READ:
            return Fate.TAKEN  # The model asked for it, and its turn has ended.
        if fate is Fate.KEPT and left_at:  # The request that would have carried it never comes.
            return Fate.LOST
        if fate is Fate.UNCLEAR and self._identity.has_hooks and handover in self.unheard():
            return Fate.IN_DOUBT  # The prompt hook will tell whether the channel works.
        return fate
