"""Wakes the session, so that its prompt hook runs and fetches the mail.

A wake-up carries no mail, so it can be lost or repeated at no cost to a message. Claude Code queues
one that comes during a turn, and runs the prompt hook for it with the next tool result.
"""

import enum
import logging
import os
from collections.abc import Mapping

from envoy_channel.hosts.claude_code import inbox_socket
from envoy_channel.hosts.claude_code.identity import Identity

log = logging.getLogger(__name__)

BELL_SECONDS = 3.0
"""How long the wake hook may take to answer the bell."""
PROMPT_SECONDS = 5.0
"""How long a session at its prompt may take to act on a wake-up."""
DEAF_SECONDS = 600.0
"""How long a bell that went unanswered is second choice."""


class Way(enum.Enum):
    BELL = enum.auto()
    SOCKET = enum.auto()


class WakeRetries:
    """Counts attempts in a row that brought no mail to the model."""

    LONGEST = 3600.0

    def __init__(self) -> None:
        self.failures = 0
        self.until = 0.0

    def fail(self, now: float) -> None:
        self.until = now + min(2.0 ** min(self.failures, 20) / 2, self.LONGEST)
        self.failures += 1

    def reset(self) -> None:
        self.failures, self.until = 0, 0.0


class Waker:
    def __init__(self, env: Mapping[str, str], identity: Identity, backoff: WakeRetries) -> None:
        self._env, self._identity, self._backoff = env, identity, backoff
        self.ringing: Way | None = None
        """How the wake-up that has not yet arrived was sent."""
        self._rung_at = self._deaf_until = 0.0
        self._rings = 0
        self._given_way = False

    def ways(self, now: float) -> list[Way]:
        """Those that this session has, the best first."""
        arguments = self._identity.launch.arguments
        if arguments and arguments.one_shot:
            return []
        ways = [Way.BELL] * self._identity.started
        ways += [Way.SOCKET] * inbox_socket.available(self._env)
        return ways[::-1] if now < self._deaf_until else ways

    def step(self, now: float, *, wanted: bool) -> None:
        if self.ringing:
            self._check(now, wanted=wanted)
        while (
            wanted and not self.ringing and now >= self._backoff.until and (ways := self.ways(now))
        ):
            self._ring(ways[self._backoff.failures // 2 % len(ways)], now)

    def arrived(self) -> None:
        self.ringing = None
        self._identity.folder.lower_flag("wake")

    def comes_next(self) -> bool:
        """Whether a wake-up is queued behind the tool hook that asks, and should get the mail.

        It says so once for each, in case Claude Code has dropped the wake-up.
        """
        if self.ringing is Way.BELL and self._identity.folder.lower_flag("wake"):
            self.ringing = None
        comes_next, self._given_way = bool(self.ringing) and not self._given_way, True
        return comes_next

    def _ring(self, way: Way, now: float) -> None:
        self.ringing, self._rung_at, self._given_way = way, now, False
        self._rings += 1
        try:
            if way is Way.BELL:
                self._identity.folder.ring()
            else:
                inbox_socket.wake(self._env, self._rings)
        except OSError as error:
            log.warning("could not wake the session by its %s: %s", way.name.lower(), error)
            self.arrived()
            self._failed(way, now)

    def _failed(self, way: Way, now: float) -> None:
        # The first time that the bell fails, the socket is tried with no pause.
        if way is Way.SOCKET or now < self._deaf_until or len(self.ways(now)) == 1:
            self._backoff.fail(now)
        if way is Way.BELL:
            self._deaf_until = now + DEAF_SECONDS

    def _check(self, now: float, *, wanted: bool) -> None:
        folder, status = self._identity.folder, self._identity.status
        if self.ringing is Way.BELL and os.path.exists(folder.file("wake")):
            overdue = now - self._rung_at >= BELL_SECONDS
            if (overdue or not wanted) and folder.lower_flag("wake"):
                self.ringing = None
                if overdue:
                    self._failed(Way.BELL, now)
        elif not status.occupied and now - max(self._rung_at, status.since) >= PROMPT_SECONDS:
            self.ringing = None
            if wanted:
                self._backoff.fail(now)
