"""What a session may say to the broker. The one place where we read NATS's protocol. No I/O.

Nothing that a session sends is passed on as it came. Each command is matched whole, and written
again from its parts. Anything else ends the connection.
"""

import re
from typing import NamedTuple

from envoy_channel.hub.limits import ANSWERS
from envoy_channel.protocol import subjects
from envoy_channel.util.errors import EnvoyError

LONGEST_COMMAND = subjects.MAX_SUBJECT_BYTES + 200

_SID = rb"([0-9]{1,18})"
_SUB = re.compile(rb"SUB ([^\x00-\x20]{1,%d})  ?%b" % (subjects.MAX_SUBJECT_BYTES, _SID))
_UNSUB = re.compile(rb"UNSUB %b ?" % _SID)
# A frame's answer subject holds 96 random bits, so only its hearer can acknowledge it.
_PUB = re.compile(rb"PUB (%b\w{1,64}\.\w{1,64})  ?([0-9]{1,2})" % re.escape(ANSWERS.encode()))


class Violation(EnvoyError):
    """The session sent what no session of ours does."""


class NatsCommand(NamedTuple):
    data: bytes
    """For the broker."""
    opens: int | None = None
    closes: int | None = None
    """The number of the subscription that it starts, or ends."""
    session: str | None = None
    """It may go only if this session is the member's."""


class GateFilter:
    """Turns one connection's bytes into commands. Owns the start of one that is not yet whole."""

    def __init__(self, *, broker_hides_private: bool = False) -> None:
        """If the broker itself shows this connection only topics, wide patterns are safe."""
        self._wide = broker_hides_private
        self._rest = b""

    def feed(self, data: bytes) -> list[NatsCommand]:
        """Raises `Violation`, after which the connection must end."""
        data = self._rest + data
        commands = []
        start = 0
        while whole := self._next(data, start):
            command, start = whole
            commands.append(command)
        self._rest = data[start:]
        if len(self._rest) > LONGEST_COMMAND:
            raise Violation("a line is too long")
        return commands

    def _next(self, data: bytes, start: int) -> tuple[NatsCommand, int] | None:
        """The command at `start` and where it ends; None if more must come first."""
        end = data.find(b"\r\n", start)
        if end < 0:
            return None
        line = data[start:end]
        end += 2
        if line in (b"PING", b"PONG"):
            return NatsCommand(line + b"\r\n"), end
        if found := _SUB.fullmatch(line):
            return self._subscribe(found[1], int(found[2])), end
        if found := _UNSUB.fullmatch(line):
            return NatsCommand(b"UNSUB %d\r\n" % int(found[1]), closes=int(found[1])), end
        if found := _PUB.fullmatch(line):
            size = int(found[2])
            answer = data[end : end + size + 2]
            if len(answer) < size + 2:
                return None
            if not answer.endswith(b"\r\n"):
                raise Violation("an answer is not as long as it says")
            return NatsCommand(b"PUB %b %d\r\n%b" % (found[1], size, answer)), end + size + 2
        raise Violation("a session may only subscribe, answer a frame and ping")

    def _subscribe(self, subject: bytes, number: int) -> NatsCommand:
        text = subject.decode(errors="surrogateescape")
        allowed = b"SUB %b %d\r\n" % (subject, number)
        for family in (subjects.RELAYS, subjects.INBOXES):
            if text.startswith(family) and subjects.is_session_id(text.removeprefix(family)):
                return NatsCommand(allowed, opens=number, session=text.removeprefix(family))
        if _is_pattern(text) and (self._wide or not _reaches_private(text)):
            return NatsCommand(allowed, opens=number)
        # The broker denies this one, and so tells the client in its own words.
        return NatsCommand(b"SUB refused %d\r\n" % number, opens=number)


def _is_pattern(text: str) -> bool:
    try:
        subjects.check_pattern(text)
    except subjects.BadSubject:
        return False
    return text.startswith(subjects.ROOT)


def _reaches_private(pattern: str) -> bool:
    return any(subjects.overlap(pattern, family) for family in subjects.NOT_TOPICS)
