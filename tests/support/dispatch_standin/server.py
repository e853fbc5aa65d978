"""The stand-in's HTTP side: credentials, idempotency keys and scripted faults."""

import contextlib
import email.parser
import email.policy
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from support.dispatch_standin.routing import ROUTES, Refused, decode, need
from support.dispatch_standin.world import World

LOSE = "serve the request, then close without an answer"
DROP = "close without serving the request"
HANG = "never answer"
DRIP = "send one byte of the answer every 50 ms, for ever"
NO_ROUTE = "answer as a Dispatch that lacks the route"


@dataclass
class Page:
    """Answer as a proxy does. `{token}` in the text becomes the caller's token."""

    status: int
    text: str
    headers: dict = field(default_factory=dict)


@dataclass
class Answer:
    """Answer with this JSON, as Dispatch, without serving the request."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    method: str
    path: str
    """Without `/api/v1`."""
    query: dict
    headers: object
    raw: bytes
    client_port: int
    body: object = None

    def one(self, name, default=None):
        return self.query.get(name, [default])[0]

    @property
    def actor(self):
        return self.body["actor"]


class DispatchStandin:
    def __init__(self, *, token="tk_9fQ2xLw7Zr4NcV8bHs1Y", honours_keys=True, tls=None):
        self.token = token
        self.honours_keys = honours_keys
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.standin = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._http.server_port}"
        self.env = {"DISPATCH_URL": self.url, "DISPATCH_TOKEN": token}
        self.world = World()
        self.requests = []
        self._faults = []
        self._kept = {}

    def fail(self, method, pattern, *faults, always=False):
        """Meet the next requests whose path matches with `faults`, one each, or `always`."""
        self._faults += [(method, pattern, fault, always) for fault in faults]

    def heal(self):
        self._faults.clear()

    def calls(self):
        return [f"{request.method} {request.path}" for request in self.requests]

    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def _fault_for(self, request):
        for entry in self._faults:
            method, pattern, fault, always = entry
            if method == request.method and re.search(pattern, request.path):
                if not always:
                    self._faults.remove(entry)
                return fault
        return None

    def _echo(self, request):
        key = request.headers["Idempotency-Key"]
        return {"Idempotency-Key": key} if key and self.honours_keys else {}

    def _serve(self, request):
        if request.path == "/healthz":
            return Answer(200, {"idempotency_keys": True} if self.honours_keys else {})
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return Answer(401, {"error": "unauthorized", "code": "UNAUTHORIZED"})
        echo = self._echo(request)
        key, asked = echo.get("Idempotency-Key"), (request.method, request.path, request.raw)
        try:
            if key in self._kept:
                first, answer = self._kept[key]
                need(first == asked, "the key was used for another request", 422, "KEY_REUSED")
                return Answer(answer.status, answer.body, {**echo, "Idempotency-Replayed": "?1"})
            need(re.fullmatch(r"[\w.:-]{1,128}", key or "-"), "bad key", code="KEY_INVALID")
            answer = self._route(request)
        except Refused as refused:
            answer = Answer(refused.status, refused.body)
        answer.headers.update(echo)
        if key:
            self._kept.setdefault(key, (asked, answer))
        return answer

    def _route(self, request):
        for method, pattern, shape, query, handler in ROUTES:
            if method == request.method and (match := pattern.fullmatch(request.path)):
                need(set(request.query) <= set(query), "unknown parameter", code="INVALID_QUERY")
                if shape is None:
                    need(not request.raw, "this route takes no body")
                else:
                    request.body = _body(request)
                    decode(request.body, shape)
                    kind = request.body.get("actor", {"kind": "session"})["kind"]
                    need(kind == "session", "the actor must be a session", code="ACTOR_KIND")
                result = handler(self.world, request, *map(unquote, match.groups()))
                return result if isinstance(result, Answer) else Answer(200, result)
        return _no_route(request)


def _no_route(request):
    text = f"no route for {request.method} /api/v1{request.path}"
    return Answer(404, {"error": text, "code": "NOT_FOUND"})


def _body(request):
    kind = request.headers["Content-Type"] or ""
    if kind.startswith("multipart/form-data") and request.path.endswith("/artifacts"):
        parser = email.parser.BytesParser(policy=email.policy.HTTP)
        form = parser.parsebytes(f"Content-Type: {kind}\r\n\r\n".encode() + request.raw)
        body = {}
        for part in form.iter_parts():
            name = part.get_param("name", header="content-disposition")
            data = part.get_payload(decode=True)
            if name == "file":
                need(part.get_filename(), "the file part has no filename")
                body[name] = {"mime": part.get_content_type(), "data": data}
            else:
                body[name] = json.loads(data) if name == "actor" else data.decode()
        return body
    need(kind == "application/json", "send JSON", 415, "JSON_CONTENT_TYPE")
    need(len(request.raw) <= 1 << 20, "the body is over 1 MiB", 413, "CAP_EXCEEDED")
    return json.loads(request.raw)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        standin, url = self.server.standin, urlsplit(self.path)
        request = Received(
            self.command,
            url.path.removeprefix("/api/v1"),
            parse_qs(url.query, keep_blank_values=True),
            self.headers,
            self.rfile.read(int(self.headers["Content-Length"] or 0)),
            self.client_address[1],
        )
        with standin._lock:
            standin.requests.append(request)
            fault = standin._fault_for(request)
            answer = standin._serve(request) if fault in (None, LOSE) else None
        if isinstance(fault, Page):
            text = fault.text.replace("{token}", standin.token)
            self._send(fault.status, text.encode(), {"Content-Type": "text/html", **fault.headers})
        elif isinstance(fault, Answer):
            self._send(fault.status, fault.body, {**standin._echo(request), **fault.headers})
        elif fault in (None, NO_ROUTE):
            answer = answer or _no_route(request)
            self._send(answer.status, answer.body, answer.headers)
        else:
            self._misbehave(fault, standin._closing)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _send(self, status, body, headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(data), **headers}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _misbehave(self, fault, closing):
        self.close_connection = True
        if fault == HANG:
            closing.wait()
        elif fault == DRIP:
            self._send(200, b"", {"Content-Length": 1 << 20})
            while not closing.wait(0.05):
                self.wfile.write(b" ")
