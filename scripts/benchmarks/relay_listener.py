"""Just enough of a listener to register a session in consumer mode. The suite is the relay."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STREAM = "bench"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session_id = request["session_id"]
        interest = {"session_id": session_id, "machine_id": "bench", "dir": request.get("dir", "")}
        subject = f"notifications.envoy.deliver.{session_id}"
        delivery = {"mode": "consumer", "subject": subject, "stream_id": STREAM, "gap": False}
        self._answer(200, {**interest, "topics": request["topics"], "delivery": delivery})

    def do_GET(self):
        self._answer(404, {"error": "not found"})

    def _answer(self, status, body):
        data = json.dumps(body).encode()
        with contextlib.suppress(ConnectionError):  # The suite kills each server.
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def granting_listener():
    """Its URL, on a free loopback port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
