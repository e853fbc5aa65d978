"""Wakes the session, so that its prompt hook runs and fetches the mail.

A wake-up carries no mail, so it can be lost or repeated at no cost to a message. Claude Code queues
one that comes during a turn, and runs the prompt hook for it with the next tool result.

The wake-up is a bell, a file that Claude Code watches. Its inbox socket stands in where it watches
none: hooks do not run, or the bell's folder was deleted, which ends the watch for good.
"""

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
"""How long the socket is used after the bell has gone unanswered."""
FAILING = 4
"""After this many failures in a row, senders are told that the session cannot be woken."""


class WakeRetries:
    """Counts attempts in a row that brought no mail to the model, and times the next."""

    def __init__(self) -> None:
        self._backoff = Backoff(0.5, 3600.0)
        self.until = 0.0

    @property
    def failing(self) -> bool:
        return self._backoff.failures >= FAILING

    def fail(self, now: float) -> None:
        self.until = now + self._backoff.next_pause()

    def reset(self) -> None:
        self._backoff.reset()
        self.until = 0.0


class Waker:
    """Owns the one wake-up that may be under way."""

    def __init__(self, identity: Identity, retries: WakeRetries) -> None:
        self._identity = identity
        self._retries = retries
        self.ringing = False
        """A wake-up has been sent, and has not yet arrived."""
        self._rung_at = 0.0
        self._rings = 0
        self._deaf_until = 0.0
        self._already_deferred = False

    def can_wake(self) -> bool:
        if self._identity.arguments.one_shot:
            return False
        return self._identity.started or _has_inbox_socket(self._identity.env)

    def step(self, now: float, *, wanted: bool) -> None:
        if self.ringing:
            self._check(now, wanted=wanted)
        if wanted and not self.ringing and now >= self._retries.until and self.can_wake():
            self._ring(now)

    def arrived(self) -> None:
        self.ringing = False
        self._identity.folder.lower_flag("wake")

    def comes_next(self) -> bool:
        """Whether a wake-up is queued behind the tool hook that asks, and should get the mail."""
        if self._identity.folder.lower_flag("wake"):  # The wake hook has not run, and now will not.
            self.ringing = False
        # Only once for each wake-up: Claude Code may have dropped it.
        defer = self.ringing and not self._already_deferred
        self._already_deferred = True
        return defer

    def _ring(self, now: float) -> None:
        self.ringing = True
        self._rung_at = now
        self._already_deferred = False
        self._rings += 1
        try:
            if self._identity.started and now >= self._deaf_until:
                self._identity.folder.ring()
            else:
                _wake_by_inbox_socket(self._identity.env, self._rings)
        except OSError as error:
            log.warning("could not wake the session: %s", error)
            self.arrived()
            self._deaf_until = 0.0
            self._retries.fail(now)

    def _check(self, now: float, *, wanted: bool) -> None:
        folder = self._identity.folder
        status = self._identity.status
        if os.path.exists(folder.file("wake")):
            overdue = now - self._rung_at >= BELL_SECONDS
            if (overdue or not wanted) and folder.lower_flag("wake"):
                self.ringing = False
                if overdue and _has_inbox_socket(self._identity.env):
                    self._deaf_until = now + DEAF_SECONDS
                elif overdue:
                    self._retries.fail(now)
        elif not status.occupied and now - max(self._rung_at, status.since) >= PROMPT_SECONDS:
            self.ringing = False
            self._deaf_until = 0.0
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
