"""A stand-in for Legion's listener, from its wire description, on the real nats-server.

It keeps its stream in memory, so that a test can purge, restore or recreate it. It imports nothing
of ours. Requests that break the wire's rules are collected in `faults`, and fail the test.
"""

import asyncio
import json
import re
import threading
import time
import uuid
from collections import defaultdict
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import nats

from support.sandbox import eventually

STORED = tuple(
    f"notifications.{family}." for family in ("agent", "dispatch", "github", "slack", "legion")
)
WINDOW = 1024


def matches(pattern, subject):
    words, parts = pattern.split("."), subject.split(".")
    if words[-1] == ">":
        words, parts = words[:-1], parts[: len(words) - 1] if len(parts) >= len(words) else []
    return len(words) == len(parts) and all(
        w in ("*", p) for w, p in zip(words, parts, strict=True)
    )


def envelope(topic, text, **fields):
    event_id = uuid.uuid4().hex
    return {
        "event_id": event_id,
        "source": "agent",
        "source_event_id": uuid.uuid4().hex,
        "topic": topic,
        "dedupe_key": f"publish.{uuid.uuid4()}",
        "issued_at": int(time.time() * 1000),
        "payload_summary": text,
        "trace_id": event_id,
        **fields,
    }


class Consumer:
    def __init__(self, floor):
        self.floor = self.sent = floor
        self.acked, self.open = set(), set()
        self.epoch, self.gap = None, False


class ListenerStandin:
    def __init__(self, broker, *, tls=None, connect=None):
        self.mode = "consumer"
        """`consumer`, `core`, or None for an answer with no `delivery`."""
        self.skew = 0.0
        """Seconds that its clock is ahead."""
        self.relaying = self.live = True
        self.unfiltered = False
        self.stored_only = False
        """Refuse a registration with a topic that is not stored, as some later builds do."""
        self.plain_ok = False
        """Answer an unsubscribe or a DELETE with the bare word `ok`, as older builds do."""
        self.broken = {}
        """Path prefix -> the status to answer with, after `before` has run."""
        self.before = {}
        """Path -> a function to call before answering."""
        self.calls, self.faults = [], []
        self.answers = defaultdict(list)
        """Stream sequence, or a label -> the words that came back."""
        self.on_answer = lambda label, word: None
        self.stream, self.stream_id, self.first_seq, self.last_seq = {}, "st-1", 1, 0
        self.topics, self.entries, self.roles, self.consumers = {}, {}, {}, {}
        self._replies = {}
        self._lock = threading.RLock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.standin = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._http.server_port}"
        self.env = {"ENVOY_URL": self.url, "ENVOY_NATS_URL": broker.url}
        self._connect = {"servers": broker.url, **(connect or {})}

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        self._wait(self._dial())
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._wait(self._nats.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        assert not self.faults

    async def _dial(self):
        async def quiet(_):
            pass

        self._nats = await nats.connect(
            **self._connect, reconnect_time_wait=0.05, max_reconnect_attempts=-1, error_cb=quiet
        )
        await self._nats.subscribe("answers.*", cb=self._on_answer)
        await self._nats.flush()

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(20)

    # What tests do.

    def now(self):
        return time.time() + self.skew

    def send(self, session, text, **fields):
        return self.publish(f"notifications.agent.{session}", text, **fields)

    def wait_held(self, label):
        eventually(lambda: "held" in self.answers[label])

    def wait_done(self, label):
        eventually(lambda: "done" in self.answers[label])

    def publish(self, topic, text, **fields):
        return self.put(topic, envelope(topic, text, **fields))

    def put(self, subject, message, *, age=0, label=None):
        """Store and publish `message`, an envelope or bytes. Returns its sequence."""
        data = message if isinstance(message, bytes) else json.dumps(message).encode()
        with self._lock:
            if subject.startswith(STORED):
                self.last_seq += 1
                self.stream[self.last_seq] = (subject, data, self.now() - age)
            if self.live:
                self._emit(subject, data, label or ("core", self.last_seq))
            self._pump()
            return self.last_seq

    def frame(self, session, seq, *, label=None, **changes):
        """Relay a stored message now. `changes` replace headers; None removes one."""
        subject, data, at = self.stream[seq]
        headers = {
            "Subject": subject,
            "Stream_Seq": seq,
            "Stream_Id": self.stream_id,
            "Delivered": 1,
            "Stored_At": _time(at),
            **changes,
        }
        headers = {
            f"Envoy-{k.replace('_', '-')}": str(v) for k, v in headers.items() if v is not None
        }
        relay = f"notifications.envoy.deliver.{session}"
        self._emit(relay, data, label or seq, headers, session)

    def purge(self):
        self.stream, self.first_seq = {}, self.last_seq + 1

    def recreate(self):
        self.stream, self.first_seq, self.last_seq, self.consumers = {}, 1, 0, {}
        self.stream_id += "x"

    def bodies(self, path):
        return [body for _, called, body in list(self.calls) if called == path]

    @property
    def registrations(self):
        return self.bodies("/v1/interests/subscribe")

    # The relay.

    def _emit(self, subject, data, label, headers=None, session=None):
        reply = f"answers.{uuid.uuid4().hex}"
        self._replies[reply] = (label, session)
        publishing = self._nats.publish(subject, data, reply, headers)
        asyncio.run_coroutine_threadsafe(publishing, self._loop)

    async def _on_answer(self, message):
        label, session = self._replies[message.subject]
        if message.headers:  # The server's word that nobody is subscribed.
            return
        word = message.data.decode()
        self.on_answer(label, word)
        with self._lock:
            if word == "done" and (consumer := self.consumers.get(session)):
                consumer.open.discard(label)
                consumer.acked.add(label)
                self._pump()
            self.answers[label].append(word)

    def _pump(self):
        for session, consumer in self.consumers.items():
            ready = self.relaying and self.mode == "consumer" and session in self.entries
            while ready and consumer.sent < self.last_seq and len(consumer.open) < WINDOW:
                seq = consumer.sent = consumer.sent + 1
                stored = self.stream.get(seq)
                topics = self.topics.get(session, ())
                if stored and (self.unfiltered or any(matches(t, stored[0]) for t in topics)):
                    consumer.open.add(seq)
                    self.frame(session, seq, Gap="true" if consumer.gap else None)
                    consumer.gap = False

    def _grant(self, session, asked):
        if self.mode != "consumer":
            return {"delivery": {"mode": "core", "reason": "no_grant"}} if self.mode else {}
        consumer, gap = self.consumers.get(session), False
        if consumer is None:
            resume = asked.get("resume", {})
            usable = resume.get("stream_id") == self.stream_id and resume["seq"] > 0
            consumer = self.consumers[session] = Consumer(
                resume["seq"] if usable else self.last_seq
            )
            gap = consumer.gap = consumer.floor + 1 < self.first_seq
        if consumer.epoch != asked["epoch"] or session not in self.entries:
            consumer.sent = min(consumer.open, default=consumer.sent + 1) - 1
            consumer.epoch, consumer.open = asked["epoch"], set()
        subject = f"notifications.envoy.deliver.{session}"
        granted = {"mode": "consumer", "subject": subject, "stream_id": self.stream_id, "gap": gap}
        return {"delivery": granted}

    # The routes.

    def serve(self, method, path, query, body):
        self.calls.append((method, path, body))
        if "null" in json.dumps(body, default=str).replace('"', " ").replace(",", " ").split():
            self.faults.append(f"null in {path}")
        self.before.get(path, lambda: None)()
        for prefix, status in list(self.broken.items()):
            if path.startswith(prefix):
                return status, {"error": "envoy: the message bus did not answer"}
        with self._lock:
            return self._route(method, [unquote(p) for p in path.split("/")[2:]], query, body)

    def _route(self, method, parts, query, body):
        if method == "POST":
            return getattr(self, "_post_" + parts[-1], lambda _: (404, {"error": "not found"}))(
                body
            )
        match method, parts:
            case "GET", ["interests", ""]:
                return 200, [self._interest(session) for session in self.topics]
            case "GET", ["interests", session] if session in self.topics:
                return 200, self._interest(session)
            case "GET", ["sessions"]:
                rows = self.entries.items()
                return 200, [{**entry, **self._interest(session)} for session, entry in rows]
            case "GET", ["roles", role] if self.roles.get(role) in self.entries:
                return 200, {"role": role, "holder": self.roles[role], "last_seen": 1}
            case "GET", ["roles", role]:
                return 404, {"error": f"no holder for role {role}", "reason": "unclaimed"}
            case "DELETE", ["sessions", session]:
                mine = self.entries.get(session, {}).get("client_instance_id")
                if deleted := [mine] == query.get("client_instance_id"):
                    del self.entries[session]
                return 200, {"deleted": deleted}
        return 404, {"error": "not found"}

    def _interest(self, session):
        roles = [f"notifications.role.{r}" for r, holder in self.roles.items() if holder == session]
        return {
            "session_id": session,
            "machine_id": "listener",
            "dir": "/",
            "topics": sorted([*self.topics[session], *roles]),
            "updated_at": int(self.now() * 1000),
        }

    def _post_subscribe(self, body):
        session = body["session_id"]
        if self.stored_only and not all(topic.startswith(STORED) for topic in body["topics"]):
            return 400, {"error": "a topic is not stored"}
        self.topics.setdefault(session, set()).update(body["topics"])
        granted = self._grant(session, body["delivery"])
        self.entries[session] = body
        self._pump()
        self.before.get("answer", lambda: None)()
        typos = [f"unknown GitHub kind in {t}" for t in body["topics"] if t.endswith(".typo")]
        return 200, {**self._interest(session), **granted, **({"warnings": typos} if typos else {})}

    def _post_unsubscribe(self, body):
        if not body.get("topics"):
            self.faults.append("an empty unsubscribe drops every topic and role")
        self.topics[body["session_id"]] -= set(body["topics"])
        for topic in body["topics"]:
            self.roles.pop(topic.removeprefix("notifications.role."), None)
        return 200, {"removed": body["topics"]}

    def _post_send(self, body):
        target = body["target_session"]
        if target not in self.entries:
            return 404, {"error": f"no live session {target}"}
        status, sent = self._post_publish({**body, "topic": f"notifications.agent.{target}"})
        return status, {**sent, "recipient": target}

    def _post_publish(self, body):
        passed = ("source", "source_session", "urgency", "in_reply_to", "expects_reply")
        message = envelope(
            body["topic"], body["message"], **{k: body[k] for k in passed if k in body}
        )
        self.put(body["topic"], message)
        return 200, message

    def _post_set(self, body):
        session, role = body["session_id"], body["role"]
        if not re.fullmatch("[a-z0-9][a-z0-9_-]*", role):
            return 400, {"error": "invalid role"}
        holder = self.roles.get(role)
        if body.get("soft") and holder in self.entries and holder != session:
            instances = {self.entries[s]["client_instance_id"] for s in (holder, session)}
            if holder != body.get("previous_session_id") or len(instances) > 1:
                return 409, {
                    "error": f"role {role} is held by {holder}",
                    "role": role,
                    "holder": holder,
                }
        self.roles[role] = session
        return 200, self._interest(session)

    def _post_replay(self, body):
        if len(body["subjects"]) > 32:
            return 400, {"error": "too many subjects"}
        room, entries = min(body.get("max_messages", 100), 500), []
        for asked in body["subjects"]:
            subject, after = asked["subject"], asked.get("after", self.last_seq)
            entry = {"subject": subject, "next_after": self.last_seq, "more": False, "messages": []}
            entries.append(entry)
            if subject not in self.topics.get(body["session_id"], ()):
                entry |= {"refused": "not_followed", "next_after": asked.get("after", 0)}
                continue
            found = [
                n for n, (on, _, _) in self.stream.items() if n > after and matches(subject, on)
            ]
            for seq in found[:room]:
                on, data, at = self.stream[seq]
                message = {"seq": seq, "subject": on, "time": _time(at), "data": data.decode()}
                entry["messages"].append(message)
            if len(found) > room:
                entry |= {"more": True, "next_after": found[room - 1] if room else after}
            room -= len(entry["messages"])
        stream = {"id": self.stream_id, "created": "2026-10-01T08:00:00.5Z"}
        stream |= {"first_seq": self.first_seq, "last_seq": self.last_seq}
        return 200, {"stream": stream, "subjects": entries}


def _time(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f123Z")


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        url = urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        standin = self.server.standin
        standin.authorization = self.headers.get("Authorization")
        if data and self.headers.get_content_type() != "application/json":
            status, answer = 415, {"error": "unsupported media type"}
        else:
            body = json.loads(data or "{}")
            status, answer = standin.serve(self.command, url.path, parse_qs(url.query), body)
        plain = standin.plain_ok and (self.command == "DELETE" or "unsubscribe" in url.path)
        text = b"ok" if plain and status == 200 else json.dumps(answer).encode()
        try:
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)
        except ConnectionError:
            pass

    do_GET = do_POST = do_DELETE = _serve

    def log_message(self, *_):
        pass
