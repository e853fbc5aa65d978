"""A stand-in for Legion's daemon, which refuses any request that its API does not describe.

    daemon = sandbox.keep(DaemonStandin(role="tester", phase="testing"))
    sandbox.env.update(daemon.env)
    daemon.fail("/grants", DROP, (409, {"error": "no", "code": "NOPE"}))    # the next two requests
    daemon.bodies("/handoff/complete")

It follows the API's description, and has never been compared with a running daemon.
"""

import contextlib
import json
import threading
import uuid
from collections import defaultdict, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DROP = "close the connection without acting"
LOSE = "act, then close the connection"
HANG = "never answer"
PROXY_PAGE = (502, "<html><h1>Bad Gateway</h1></html>")

BOOT_TOKEN = "boot-token-4f1c"
SECRET = "claim-secret-9b2e"
CONTRACT = 50

_PROOF = {"claimToken": str, "sessionId": str, "secret": str, "generation": int}
# Each route's required members, then its optional ones.
_MEMBERS = {
    "/claims/register": (
        dict.fromkeys(("bootToken", "sessionId", "ompSessionFile", "agentId"), str)
        | {"pluginContract": int},
        {},
    ),
    "/claims/ready": (_PROOF, {}),
    "/claims/ready-for-update": (_PROOF | {"round": str}, {"head": str}),
    "/grants": (dict.fromkeys(("sessionId", "secret", "tree", "issue"), str), {}),
    "/handoff/complete": (
        dict.fromkeys(("grantId", "summary", "verdict"), str),
        {"commit": str, "handoffId": str, "handoffVersion": int, "ready": bool},
    ),
    "/phase/backward": (dict.fromkeys(("grantId", "to", "reason"), str), {"issue": str}),
}


class Refusal(Exception):
    pass


def _require(condition, status, sentence):
    if not condition:
        raise Refusal(status, {"error": sentence})


class DaemonStandin(ThreadingHTTPServer):
    def __init__(self, *, role="tester", phase="testing", issue="OPS-1", project="acme"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.claim = {
            "claimToken": f"legion-{project}-{issue.lower()}-{role}",
            "tree": "OPS-100",
            "issue": issue,
            "role": role,
            "generation": 2,
            "secret": SECRET,
            "promptAgents": [],
        }
        self.env = {
            "LEGION_DAEMON_URL": self.url + "/",
            "LEGION_BOOT_TOKEN": BOOT_TOKEN,
            "LEGION_PROJECT": project,
            "LEGION_ISSUE": issue,
            "LEGION_ROLE": role,
        }
        self.record = {"key": issue, "phase": phase}
        self.issues = {issue: self.record}
        self.round = "round-1"
        self.session_id = None
        self.requests = []
        """The route and body of each request, in order."""
        self.on_ready = lambda: None
        self._grants = set()
        self._faults = defaultdict(deque)
        self._closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self.shutdown()
        self.server_close()

    def fail(self, route, *faults):
        """Meet the next requests with these: a constant above, or a status and a body."""
        self._faults[route].extend(faults)

    def routes(self):
        return [route for route, _ in list(self.requests)]

    def bodies(self, route):
        return [body for asked, body in list(self.requests) if asked == route]

    def answer(self, method, route, body):
        """A status and a body, or None to hang up."""
        self.requests.append((route, body))
        fault = self._faults[route].popleft() if self._faults[route] else None
        if fault is HANG:
            self._closing.wait()
        if fault in (DROP, HANG):
            self._grants.clear()  # As a restart does.
            return None
        if fault not in (None, LOSE):
            return fault
        try:
            answer = self._act(method, route, body)
        except Refusal as refusal:
            answer = refusal.args
        return None if fault else answer

    def _act(self, method, route, body):
        if (method, route) == ("GET", "/state"):
            return 200, {"issues": self.issues, "daemon": {"project": "acme"}}
        _require(method == "POST" and route in _MEMBERS, 404, "no such route")
        required, optional = _MEMBERS[route]
        for name, value in body.items():
            _require(type(value) is (required | optional).get(name), 400, f"bad member {name}")
            _require(value != "" or name == "verdict", 400, f"{name} is empty")
        _require(required.keys() <= body.keys(), 400, "a member is missing")

        if route == "/claims/register":
            _require(body["bootToken"] == BOOT_TOKEN, 403, "unknown boot token")
            _require(body["pluginContract"] == CONTRACT, 409, f"this daemon speaks {CONTRACT}")
            self.session_id = body["sessionId"]
            return 200, self.claim
        if "grantId" in body:
            _require(body["grantId"] in self._grants, 403, "unknown grant")
            self._grants.remove(body["grantId"])
            return 200, {}
        for name, value in (self.claim | {"sessionId": self.session_id}).items():
            _require(body.get(name, value) == value, 403, f"{name} is not the claim's")
        if route == "/grants":
            self._grants.add(grant := str(uuid.uuid4()))
            return 200, {"grantId": grant, "expiresAt": "2100-01-01T00:00:00Z"}
        _require(body.get("round", self.round) == self.round, 409, "another round is open")
        if route == "/claims/ready":
            self.on_ready()
        return 204, ""


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "Authorization" in self.headers or not self.path.startswith("/legion/v1/"):
            answer = 400, {"error": "not a request that the API describes"}
        else:
            route = self.path.removeprefix("/legion/v1")
            answer = self.server.answer(self.command, route, json.loads(data or "null"))
        if answer is None:
            return
        status, body = answer
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = _serve

    def log_message(self, *_):
        """`requests` is the record."""
