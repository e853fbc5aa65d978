"""A stand-in for Slack's Socket Mode, from its "Using Socket Mode" and `apps.connections.open`."""

import contextlib
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from support.sandbox import eventually

APP_TOKEN = "xapp-1-made-up"


class SlackStandin(ThreadingHTTPServer):
    """Serves inside a `with` block. `url` is the base of its Web API."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WebApi)
        self.url = f"http://127.0.0.1:{self.server_port}/api"
        self.error = None
        """What `apps.connections.open` answers in place of an address."""
        self.tickets = set()
        self.connections = []
        self.open = 0
        self.acknowledged = []
        self.sockets = serve(self._hold, "127.0.0.1", 0, close_timeout=0.1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        threading.Thread(target=self.sockets.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.sockets.shutdown()
        self.shutdown()
        self.server_close()

    def deliver(self, callback):
        """Send an event on the newest connection, and wait until it is acknowledged."""
        envelope_id = str(uuid.uuid4())
        wrapped = {"type": "events_api", "envelope_id": envelope_id, "payload": callback}
        self.connections[-1].send(json.dumps({**wrapped, "accepts_response_payload": False}))
        eventually(lambda: envelope_id in self.acknowledged)

    def _hold(self, connection):
        self.tickets.remove(connection.request.path.rpartition("=")[2])  # Each works once.
        self.open += 1
        self.connections.append(connection)
        with contextlib.suppress(ConnectionClosed):
            connection.send(json.dumps({"type": "hello", "num_connections": self.open}))
            for message in connection:
                self.acknowledged.append(json.loads(message)["envelope_id"])
        self.open -= 1


class _WebApi(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        ticket = uuid.uuid4().hex
        self.server.tickets.add(ticket)
        port = self.server.sockets.socket.getsockname()[1]
        error = self.server.error
        if self.path != "/api/apps.connections.open":
            error = "unknown_method"
        elif self.headers["Authorization"] != f"Bearer {APP_TOKEN}":
            error = "invalid_auth"
        opened = {"ok": True, "url": f"ws://127.0.0.1:{port}/link/?ticket={ticket}"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        self.end_headers()
        self.wfile.write(json.dumps({"ok": False, "error": error} if error else opened).encode())

    def log_message(self, *_):
        pass
