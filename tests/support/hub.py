"""The real hub, with a plain HTTP client and a session that speaks the relay protocol by hand."""

import asyncio
import contextlib
import functools
import itertools
import json
import os
import signal
import threading
import uuid

import httpx
import nats

from envoy_channel.net import local_hub
from support.person import hub_secret
from support.sandbox import eventually


class Client:
    """Calls a listener. `get`, `post` and `delete` return the response, whatever its status."""

    def __init__(self, sandbox, url, token, *, nats_url=None, nats_seed=None, verify=False):
        self.sandbox, self.url, self.token = sandbox, url, token
        self.nats_url, self.nats_seed = nats_url, nats_seed
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = sandbox.keep(
            httpx.Client(base_url=url, headers=headers, timeout=40, trust_env=False, verify=verify)
        )

    def get(self, path, **params):
        return self.http.get(path, params=params)

    def post(self, path, body):
        return self.http.post(path, json=body)

    def delete(self, path, **params):
        return self.http.delete(path, params=params)

    def register(self, session_id, **fields):
        """A session that exists over HTTP only. Its mail is stored."""
        body = {"session_id": session_id, "self_subscribed": True, **fields}
        return ok(self.post("/v1/interests/subscribe", body))

    def send(self, target, message, **fields):
        body = {"target_session": target, "message": message, **fields}
        return ok(self.post("/v1/messages/send", body))

    def publish(self, topic, message, **fields):
        return ok(self.post("/v1/messages/publish", {"topic": topic, "message": message, **fields}))

    def sessions(self):
        """Running and stopped, by id."""
        return {row["session_id"]: row for row in ok(self.get("/v1/sessions", include="stopped"))}

    def receipt(self, event_id, wait=0):
        return ok(self.get(f"/v1/receipts/{event_id}", wait=wait))

    def healthy(self):
        with contextlib.suppress(httpx.TransportError):
            return self.get("/healthz").status_code == 200

    def receiver(self, session_id=None, **options):
        return Receiver(self, session_id or new_id(), **options)

    def connect(self):
        """A NATS connection with the sessions' credentials."""
        return Connection(self.sandbox, self.nats_url, self.nats_seed)


class Hub(Client):
    """The sandbox's local hub, started unless it is running. `env` adds to its variables."""

    def __init__(self, sandbox, env=None):
        self.env = sandbox.environment(env)
        found = local_hub.ensure(self.env)
        super().__init__(
            sandbox, found.url, found.token, nats_url=found.nats_urls[0], nats_seed=found.nats_seed
        )

    @functools.cached_property
    def person(self):
        """The same calls as the person, with a token that outlasts restarts."""
        return Client(self.sandbox, self.url, hub_secret(self.sandbox, self.env, "person-token"))

    @property
    def status(self):
        """`pid`, `broker_pid` and `keeper_pid` among others; None while it is not running."""
        return local_hub.describe(self.env)

    def start(self):
        local_hub.ensure(self.env)

    def stop(self):
        local_hub.stop(self.env)

    def kill(self, part="pid"):
        """SIGKILL the listener or (`broker_pid`) the broker, and wait for its replacement."""
        old = self.status[part]
        os.kill(old, signal.SIGKILL)
        eventually(lambda: (self.status or {}).get(part, old) != old)
        eventually(self.healthy)

    def admin(self):
        """A NATS connection with the hub's own credentials, good until the hub stops."""
        seed = hub_secret(self.sandbox, self.env, "broker-seed")
        return Connection(self.sandbox, self.nats_url, seed)


class Connection:
    """A NATS client on a thread of its own, for tests that are not async."""

    def __init__(self, sandbox, url, seed=None):
        self.errors = []
        self.on_reconnect = lambda: None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        sandbox.keep(contextlib.closing(self))
        self.client = nats.NATS()
        self.run(self._connect(url, seed))

    async def _connect(self, url, seed):
        async def reconnected():
            await self._flush()
            await asyncio.to_thread(self.on_reconnect)

        await self.client.connect(
            url.split(","),
            nkeys_seed_str=seed,
            reconnect_time_wait=0.1,
            max_reconnect_attempts=100,
            error_cb=self._note,
            reconnected_cb=reconnected,
        )

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    def subscribe(self, subject, handler=None):
        """The list that the subject's messages go into."""
        heard = []

        async def hear(message):
            heard.append(message)
            if handler:
                await handler(message)

        self.run(self.client.subscribe(subject, cb=hear))
        self.run(self._flush())
        return heard

    def publish(self, subject, data=b"", **options):
        self.run(self.client.publish(subject, data, **options))
        self.run(self._flush())

    def api(self, verb, body=None):
        """A call of JetStream's API, such as `STREAM.INFO.<name>`."""
        data = json.dumps(body).encode() if body else b""
        return json.loads(self.run(self.client.request(f"$JS.API.{verb}", data, timeout=5)).data)

    def close(self):
        if not self._loop.is_closed():
            with contextlib.suppress(OSError, nats.errors.Error):
                self.run(self.client.close())
            self.run(self._cancel_tasks())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _flush(self):
        # The client's first PING overtakes what it has buffered.
        await self.client.flush()
        await self.client.flush()

    async def _cancel_tasks(self):
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if others:
            await asyncio.wait(others, timeout=1)

    async def _note(self, error):
        self.errors.append(str(error))


class Frame:
    def __init__(self, message):
        self.reply, self.headers = message.reply, message.headers
        self.envelope = json.loads(message.data)
        self.text = self.envelope["payload_summary"]
        self.seq = int(self.headers["Envoy-Stream-Seq"])


class Receiver:
    """A registered session that answers each frame with the words in `answers`."""

    def __init__(self, hub, session_id, *, answers=("received", "done"), resume=None, **fields):
        self.hub, self.id, self.answers = hub, session_id, answers
        self.frames = []
        self.fields = {
            "plugin": "claude-envoy-py",
            "client_instance_id": uuid.uuid4().hex,
            **fields,
        }
        self.delivery = {"consumer": True, "resume": resume}
        self.connection = hub.connect()
        self.connection.subscribe(f"notifications.envoy.deliver.{session_id}", self._hear)
        self.registration = self.register(new_epoch=True)
        self.connection.on_reconnect = lambda: eventually(self._registers_again)

    def register(self, *, new_epoch=False, **fields):
        if new_epoch:
            self.delivery["epoch"] = str(uuid.uuid4())
        return self.hub.register(self.id, delivery=self.delivery, **{**self.fields, **fields})

    @property
    def texts(self):
        return [frame.text for frame in self.frames]

    def wait_for(self, text, times=1):
        """The frame that brings `text` for that time."""
        eventually(lambda: self.texts.count(text) >= times)
        return [frame for frame in self.frames if frame.text == text][times - 1]

    def settled(self):
        """The texts of all frames that were due before now: a marker is sent and left out."""
        marker = f"marker {new_id()}"
        self.hub.send(self.id, marker)
        self.wait_for(marker)
        return [text for text in self.texts if not text.startswith("marker ")]

    def answer(self, frame, *words):
        for word in words:
            self.connection.publish(frame.reply, word.encode())

    def vanish(self):
        """Go as a killed process does, with no goodbye."""
        self.connection.close()

    async def _hear(self, message):
        if message.data:
            frame, answers = Frame(message), self.answers
            for word in answers:
                await self.connection.client.publish(message.reply, word.encode())
            self.frames.append(frame)

    def _registers_again(self):
        with contextlib.suppress(AssertionError, httpx.TransportError):
            return self.register(new_epoch=True)


class Traffic:
    """Sends to the targets in turn while it is entered, trying each hub until one stores."""

    def __init__(self, hubs, targets, most=20_000):
        self.stored = set()
        """The event ids that were answered 200."""
        self._hubs, self._targets, self._most = itertools.cycle(hubs), targets, most
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def wait_for_more(self, count):
        goal = len(self.stored) + count
        eventually(lambda: len(self.stored) >= goal, timeout=30)

    def _run(self):
        key = str(uuid.uuid4())
        while len(self.stored) < self._most and not self._stop.wait(0.002):
            number = len(self.stored)
            target = self._targets[number % len(self._targets)]
            with contextlib.suppress(AssertionError, httpx.TransportError):
                sent = next(self._hubs).send(target, f"#{number}", idempotency_key=key)
                self.stored.add(sent["event_id"])
                key = str(uuid.uuid4())


def ok(response):
    assert response.status_code == 200, f"{response.status_code} {response.text}"
    return response.json()


def new_id():
    return f"s-{uuid.uuid4().hex[:12]}"
