"""Stand-ins for `legion claude-bridge`, built from its description and never compared with it.

`InboxStandin` is the socket alone: the test plays Claude Code and settles each line.
`BridgeStandin` puts the real Claude Code behind it.
"""

import contextlib
import json
import queue
import socket
import socketserver
import subprocess
import tempfile
import threading
from collections import deque
from concurrent.futures import Future

from support.sandbox import eventually


class Line:
    def __init__(self, line_id, content):
        self.id, self.content = line_id, content
        self.answer = Future()
        """The bytes to send back."""

    def take(self):
        self._answer(ok=True)

    def refuse(self, error="Claude Code ended the step without taking the delivery"):
        self._answer(ok=False, error=error)

    def _answer(self, **fields):
        self.answer.set_result(json.dumps({"id": self.id, **fields}).encode() + b"\n")


class InboxStandin(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, sandbox):
        self.path = tempfile.mkdtemp(prefix="legion-claude-", dir=sandbox.tmp) + "/inbox.sock"
        super().__init__(self.path, _Connection)
        self.lines = []
        self.connections = []
        self.on_line = lambda line: None
        self._handed = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.hang_up()
        self.server_close()

    def next_line(self):
        eventually(lambda: len(self.lines) > self._handed, 40)
        self._handed += 1
        return self.lines[self._handed - 1]

    def hang_up(self):
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Connection(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.connections.append(self.connection)
        unanswered = queue.Queue(64)
        threading.Thread(target=self._answer_in_order, args=(unanswered,), daemon=True).start()
        with contextlib.suppress(OSError):
            for data in self.rfile:
                unanswered.put(self._accept(data))
        unanswered.put(None)

    def _accept(self, data):
        with contextlib.suppress(ValueError):
            match json.loads(data.decode()):
                case {"id": str(line_id), "content": str(text), **more} if line_id and text:
                    assert not more, "the bridge knows no other member"
                    self.server.lines.append(line := Line(line_id, text))
                    self.server.on_line(line)
                    return line
        line = Line("", "")
        line.refuse("an inbox delivery is one JSON object with an id and content")
        return line

    def _answer_in_order(self, unanswered):
        with contextlib.suppress(OSError):
            while line := unanswered.get():
                self.connection.sendall(line.answer.result())


class BridgeStandin:
    """Runs `argv`, a Claude Code in stream-json, and feeds it one user message a step."""

    def __init__(self, sandbox, argv, *, env, first=None):
        self.inbox = sandbox.keep(InboxStandin(sandbox))
        self.inbox.on_line = self._submit
        self.events = []
        """All that Claude Code has printed."""
        self._queued = deque()
        self._running = None
        self._lock = threading.RLock()
        self.process = sandbox.start(
            argv,
            env={**env, "LEGION_CLAUDE_INBOX": self.inbox.path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if first:
            self.assign(first)
        threading.Thread(target=self._read, daemon=True).start()

    def assign(self, text):
        """The daemon's own input, which passes no inbox."""
        self._submit(Line("daemon", text))

    @property
    def idle(self):
        with self._lock:
            return self._running is None

    def _submit(self, line):
        with self._lock:
            self._queued.append(line)
            self._next_step()

    def _next_step(self):
        if self._running is None and self._queued:
            self._running = self._queued.popleft()
            message = {"role": "user", "content": self._running.content}
            self.process.stdin.write(json.dumps({"type": "user", "message": message}).encode())
            self.process.stdin.write(b"\n")
            self.process.stdin.flush()

    def _read(self):
        with self.process.stdout as stdout:
            for data in stdout:
                if data.endswith(b"\n"):
                    with self._lock:
                        self._follow(json.loads(data))
        with self._lock:
            for line in filter(None, (self._running, *self._queued)):
                if not line.answer.done():
                    line.refuse("Claude Code has exited")

    def _follow(self, event):
        self.events.append(event)
        waiting = self._running and not self._running.answer.done()
        if event["type"] == "result":
            if waiting:
                self._running.refuse()
            self._running = None
            self._next_step()
        elif event["type"] == "user" and event.get("isReplay") and waiting:
            content = event["message"]["content"]
            if not isinstance(content, str):
                content = "\n".join(block["text"] for block in content if block["type"] == "text")
            if content == self._running.content:
                self._running.take()
