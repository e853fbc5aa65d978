"""The launcher's end of stdio, and how it is carried across an `exec`."""

from __future__ import annotations

import json
import os
import sys

from envoy_channel.util import jsontext

TYPE_CHECKING = False
if TYPE_CHECKING:
    from envoy_channel.protocol.handshake import Handshake


class LauncherStdio:
    """Reads the client's lines, answers the handshake, and keeps the rest for the real server."""

    def __init__(self, handshake: Handshake) -> None:
        self.handshake = handshake
        self.unanswered: list[bytes] = []
        """Whole lines that the handshake left for the real server, oldest first."""
        self.ended = False
        self._partial = bytearray()

    def read(self) -> None:
        """Wait for input, and answer what the handshake can."""
        data = os.read(0, 1 << 16)
        self.ended = not data
        self._receive(data)

    def _receive(self, data: bytes) -> None:
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        for line in lines:
            reply = self.handshake.answer(jsontext.parse_object(line) or {})
            if reply is None:
                self.unanswered.append(line)
            else:
                self.write(reply)

    def write(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def backlog(self) -> bytes:
        """Every byte that was read and not answered."""
        return b"\n".join([*self.unanswered, self._partial])

    def save(self) -> int:
        """A descriptor that `restore` reads in the next program. Its file has no name."""
        import tempfile

        with tempfile.TemporaryFile() as file:
            handshake = self.handshake
            state = json.dumps([handshake.revision, handshake.client, handshake.initialized])
            file.write(state.encode() + b"\n" + self.backlog())
            file.seek(0)
            descriptor = os.dup(file.fileno())
        os.set_inheritable(descriptor, True)
        return descriptor

    def restore(self, descriptor: int) -> None:
        with open(descriptor, "rb") as file:
            self.handshake.resume(*json.loads(file.readline()))
            self._receive(file.read())
