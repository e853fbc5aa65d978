"""The inbox of `legion claude-bridge`, which turns lines on a socket into user messages."""

import asyncio
import json
import uuid
from collections import deque
from typing import NamedTuple

from envoy_channel.util.errors import EnvoyError

_LONGEST_ANSWER = 1 << 20


class BridgeError(EnvoyError):
    """The bridge did not say that Claude Code took the line."""


class LineRefused(BridgeError):
    """The bridge is there, and answered something other than success."""


class _Waiting(NamedTuple):
    line_id: str
    failure: asyncio.Future[BridgeError | None]


class _Connection:
    """The bridge answers in the order it was asked, so waiting writes form a queue."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        self.waiting: deque[_Waiting] = deque()
        self.reading = asyncio.create_task(self._read(reader))

    async def _read(self, reader: asyncio.StreamReader) -> None:
        why = "the bridge closed the connection"
        try:
            while line := await reader.readline():
                if self.waiting:
                    asked = self.waiting.popleft()
                    refusal = _refusal_in(line, asked.line_id)
                    _settle(asked, LineRefused(refusal) if refusal else None)
        except (OSError, ValueError) as error:
            why = f"the connection to the bridge broke: {error}"
        finally:
            self.writer.transport.abort()
            while self.waiting:
                _settle(self.waiting.popleft(), BridgeError(why))


class BridgeInbox:
    def __init__(self, path: str) -> None:
        self._path = path
        self._connection: _Connection | None = None
        self._connecting = asyncio.Lock()

    async def write(self, text: str, line_id: str | None = None) -> None:
        """Return once Claude Code has taken `text`, which may be a whole step away.

        Cancelling the wait does not take the line back.
        """
        connection = await self._connect()
        asked = _Waiting(line_id or str(uuid.uuid4()), asyncio.get_running_loop().create_future())
        connection.waiting.append(asked)
        connection.writer.write(json.dumps({"id": asked.line_id, "content": text}).encode() + b"\n")
        if failure := await asked.failure:
            raise failure

    def close(self) -> None:
        """Fail every waiting write."""
        if self._connection:
            self._connection.writer.transport.abort()

    async def _connect(self) -> _Connection:
        async with self._connecting:
            if self._connection is None or self._connection.reading.done():
                try:
                    streams = await asyncio.open_unix_connection(self._path, limit=_LONGEST_ANSWER)
                except OSError as error:
                    why = f"the bridge at {self._path} is out of reach: {error}"
                    raise BridgeError(why) from error
                self._connection = _Connection(*streams)
            return self._connection


def _settle(asked: _Waiting, failure: BridgeError | None) -> None:
    if not asked.failure.cancelled():
        asked.failure.set_result(failure)


def _refusal_in(line: bytes, line_id: str) -> str | None:
    try:
        answer = json.loads(line)
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict):
        return "the bridge's answer was not a JSON object"
    if answer.get("ok") is not True:
        return f"the bridge refused the line: {answer.get('error') or 'it gave no reason'}"
    return None if answer.get("id") == line_id else "the bridge answered for another line"
