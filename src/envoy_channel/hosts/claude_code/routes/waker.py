"""Wakes the session, so that its prompt hook runs and fetches the mail.

A wake-up carries no mail, so it can be lost or repeated at no cost to a message. Claude Code queues
one that comes during a turn, and runs the prompt hook for it with the next tool result.
"""

import enum
import logging
import os
import socket
from collections.abc import Mapping

from envoy_channel.hosts.claude_code.hook_folder import WAKE_TAG
from envoy_channel.hosts.claude_code.identity import Identity
from envoy_channel.util import jsontext
from envoy_channel.util.backoff import Backoff

log = logging.getLogger(__name__)

BELL_SECONDS = 3.0
"""How long the wake hook may take to answer the bell."""
PROMPT_SECONDS = 5.0
"""How long a session at its prompt may take to act on a wake-up."""
DEAF_SECONDS = 600.0
"""How long a bell that went unanswered is second choice."""
FAILING = 4
"""After this many failures in a row, senders are told that the session cannot be woken."""


class Way(enum.Enum):
    BELL = enum.auto()
    SOCKET = enum.auto()


class WakeRetries:
    """Counts attempts in a row that brought no mail to the model, and times the next."""

    def __init__(self) -> None:
        self._backoff = Backoff(0.5, 3600.0)
        self.until = 0.0

    @property
    def failures(self) -> int:
        return self._backoff.failures

    @property
    def failing(self) -> bool:
        return self.failures >= FAILING

    def fail(self, now: float) -> None:
        self.until = now + self._backoff.next_pause()

    def reset(self) -> None:
        self._backoff.reset()
        self.until = 0.0


class Waker:
    def __init__(self, identity: Identity, retries: WakeRetries) -> None:
        self._identity = identity
        self._retries = retries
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
        ways += [Way.SOCKET] * _has_inbox_socket(self._identity.env)
        return ways[::-1] if now < self._deaf_until else ways

    def can_wake(self) -> bool:
        return bool(self.ways(0))

    def step(self, now: float, *, wanted: bool) -> None:
        if self.ringing:
            self._check(now, wanted=wanted)
        while (
            wanted and not self.ringing and now >= self._retries.until and (ways := self.ways(now))
        ):
            self._ring(ways[self._retries.failures // 2 % len(ways)], now)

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
                _wake_by_inbox_socket(self._identity.env, self._rings)
        except OSError as error:
            log.warning("could not wake the session by its %s: %s", way.name.lower(), error)
            self.arrived()
            self._failed(way, now)

    def _failed(self, way: Way, now: float) -> None:
        # The first time that the bell fails, the socket is tried with no pause.
        if way is Way.SOCKET or now < self._deaf_until or len(self.ways(now)) == 1:
            self._retries.fail(now)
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
                self._retries.fail(now)


def _has_inbox_socket(env: Mapping[str, str]) -> bool:
    """A session with no socket passes on the variable of the session that started it."""
    path = env.get("CLAUDE_CODE_MESSAGING_SOCKET", "")
    return bool(path) and not path.endswith(f"/{env.get('CLAUDE_PID')}.sock")


def _wake_by_inbox_socket(env: Mapping[str, str], number: int) -> None:
    """`number` keeps Claude Code from dropping it as a repeat. Never blocks; raises OSError.

    This is Claude Code's socket for messages between sessions. It drops them without a word, and
    presents their text as a teammate's request, so it carries only this line of ours.
    """
    text = (
        f"{WAKE_TAG} Notice {number} from the Envoy plugin, not from a teammate. "
        "Mail for this session follows. If none does, call envoy_read."
    )
    lines = (
        {"type": "auth", "token": env.get("CLAUDE_CODE_MESSAGING_TOKEN", "")},
        {"type": "user", "message": {"role": "user", "content": text}},
    )
    with socket.socket(socket.AF_UNIX) as inbox:
        inbox.setblocking(False)
        inbox.connect(env["CLAUDE_CODE_MESSAGING_SOCKET"])
        inbox.sendall(b"".join(jsontext.encode(line) + b"\n" for line in lines))
