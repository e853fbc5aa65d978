"""The inbox of `legion claude-bridge`, which turns lines on a socket into user messages."""

import math
import uuid
from collections import deque
from dataclasses import dataclass, field
from typing import NoReturn

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import background

_LONGEST_ANSWER = 1 << 20


class BridgeError(EnvoyError):
    """The bridge did not say that Claude Code took the line."""


class LineRefused(BridgeError):
    """The bridge is there, and answered something other than success."""


@dataclass
class _Line:
    id: str
    text: str
    answered: anyio.Event = field(default_factory=anyio.Event)
    failure: BridgeError | None = None

    def settle(self, failure: BridgeError | None) -> None:
        self.failure = failure
        self.answered.set()


class BridgeInbox:
    """Owns the connection to the bridge, which answers lines in the order they were written."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._submit, self._unsent = anyio.create_memory_object_stream[_Line](math.inf)
        self._unanswered: deque[_Line] = deque()

    async def write(self, text: str, line_id: str | None = None) -> None:
        """Return once Claude Code has taken `text`, which may be a whole step away.

        Cancelling the wait does not take the line back.
        """
        line = _Line(line_id or str(uuid.uuid4()), text)
        self._submit.send_nowait(line)
        await line.answered.wait()
        if line.failure:
            raise line.failure

    async def run(self) -> NoReturn:
        """Carry out the writes, connecting whenever there is one and no connection."""
        while True:
            first = await self._unsent.receive()
            self._unanswered.append(first)
            why = await self._converse(first)
            while self._unanswered:
                self._unanswered.popleft().settle(BridgeError(why))

    async def _converse(self, first: _Line) -> str:
        """Returns why the connection ended."""
        try:
            connection = await anyio.connect_unix(self._path)
        except OSError as error:
            return f"the bridge at {self._path} is out of reach: {error}"
        async with connection, background() as tasks:
            tasks.start_soon(self._send, connection, first)
            return await self._read_answers(connection)

    async def _send(self, connection: ByteStream, line: _Line) -> None:
        while True:
            data = jsontext.compact_ascii({"id": line.id, "content": line.text})
            try:
                await connection.send(data.encode() + b"\n")
            except anyio.BrokenResourceError:  # Reading meets the same end, and reports it.
                return
            line = await self._unsent.receive()
            self._unanswered.append(line)

    async def _read_answers(self, connection: ByteStream) -> str:
        answers = BufferedByteReceiveStream(connection)
        while True:
            try:
                answer = await answers.receive_until(b"\n", _LONGEST_ANSWER)
            except anyio.IncompleteRead:
                return "the bridge closed the connection"
            except (anyio.BrokenResourceError, anyio.DelimiterNotFound) as error:
                return f"the connection to the bridge broke: {error.__cause__ or error}"
            if self._unanswered:
                line = self._unanswered.popleft()
                refusal = _refusal_in(answer, line.id)
                line.settle(LineRefused(refusal) if refusal else None)


def _refusal_in(data: bytes, line_id: str) -> str | None:
    answer = jsontext.parse_object(data)
    if answer is None:
        return "the bridge's answer was not a JSON object"
    if answer.get("ok") is not True:
        return f"the bridge refused the line: {answer.get('error') or 'it gave no reason'}"
    return None if answer.get("id") == line_id else "the bridge answered for another line"
