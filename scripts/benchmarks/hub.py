"""The local hub: from an HTTP send to a real server's stdout, and the time each route takes.

The column beside ours is bare JetStream in the same run: a publish to a file stream on another
nats-server, through one push consumer, to a callback in this process. The server writes to a
channel that it trusts, with no brakes and no evidence; `throughput` has the routes that users get.
"""

import asyncio
import http.client
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlsplit

import nats
import psutil
import uvloop

from benchmarks.harness import percentile, time_call
from support.broker import Broker
from support.hub import Hub
from support.server import Server

SENDERS = 16
IDLE = 500
TEXT = "Build is green\n" + "The relay now backs off after each silence. " * 10


def run(bench):
    with bench.sandbox() as quiet, bench.sandbox() as crowded:
        alone, among_many = Route(quiet), Route(crowded)
        add_idle_sessions(among_many.hub)
        bare = Broker(quiet, f'jetstream {{ store_dir: "{quiet.folder("bare")}" }}').url
        one_by_one, burst = bench.scaled(500), bench.scaled(4000)
        waits = bench.interleave(
            {
                "ours": lambda: alone.latencies(one_by_one),
                "bare": lambda: uvloop.run(jetstream(bare, one_by_one, 1))[0],
            },
            rounds=4,
        )
        rates = bench.interleave(
            {
                "ours": lambda: alone.rate(burst),
                "idle": lambda: among_many.rate(burst),
                "bare": lambda: uvloop.run(jetstream(bare, burst, SENDERS))[1],
            },
            rounds=5,
        )
        ours, theirs = ([wait for part in waits[name] for wait in part] for name in waits)
        for rank, limit in ((50, 10), (99, 30)):
            figures = percentile(ours, rank), percentile(theirs, rank)
            bench.row(f"Send to stdout, p{rank}; beside JetStream", "ms", *figures, limit=limit)
        bench.row(
            "Messages; beside JetStream", "a second", rates["ours"], rates["bare"], floor=1000
        )
        label = f"Messages with {IDLE} idle sessions; beside none"
        bench.row(label, "a second", rates["idle"], rates["ours"], at_least=0.8)
        time_routes(bench, among_many)
        time_processes(bench, among_many)


class Caller:
    """One kept connection. This client leaves the most CPU to what is measured."""

    def __init__(self, hub):
        self._connection = http.client.HTTPConnection(urlsplit(hub.url).netloc)
        self._headers = {"Authorization": f"Bearer {hub.token}", "Content-Type": "application/json"}

    def call(self, method, path, body=None):
        self._connection.request(method, path, body and json.dumps(body).encode(), self._headers)
        response = self._connection.getresponse()
        answer = response.read()
        assert response.status < 300, f"{method} {path}: {answer}"
        return answer

    def send(self, target, text=TEXT, sender="sender"):
        body = {"target_session": target, "message": text, "idempotency_key": str(uuid.uuid4())}
        return self.call("POST", "/v1/messages/send", {**body, "source_session": sender})


class Route:
    """A hub, and a channel server that it relays to."""

    def __init__(self, sandbox):
        self.hub = Hub(sandbox)
        self.hub.register("sender", title="sender", dir="/srv/app")
        self.server = Server(sandbox, "receiver").ready()

    def latencies(self, count):
        caller = Caller(self.hub)

        def one():
            caller.send("receiver")
            self._wait_shown(1)

        return [time_call(one) for _ in range(count)]

    def rate(self, count):
        def send_share(_):
            caller = Caller(self.hub)
            for _ in range(count // SENDERS):
                caller.send("receiver")

        total, began = count // SENDERS * SENDERS, time.perf_counter()
        with ThreadPoolExecutor(SENDERS) as pool:
            list(pool.map(send_share, range(SENDERS)))
        self._wait_shown(total)
        return total / (time.perf_counter() - began)

    def _wait_shown(self, count):
        self.server.wait(lambda: len(self.server.shown) >= count)
        self.server.shown.clear()


def add_idle_sessions(hub):
    """Each has a relay, a subscription to it and topics of its own, and gets nothing."""
    connection = hub.connect()
    for number in range(IDLE):
        name, topic = f"idle-{number}", f"notifications.github.acme.app.pr.{number}"
        connection.subscribe(f"notifications.envoy.deliver.{name}")
        delivery = {"consumer": True, "epoch": name}
        hub.register(
            name, plugin="claude-envoy-py", topics=[topic, f"{topic}.>"], delivery=delivery
        )


async def jetstream(url, count, senders):
    """The wait for each message in milliseconds, and messages a second."""
    client = await nats.connect(url)
    stream, name = client.jetstream(), uuid.uuid4().hex
    await stream.add_stream(name=name, subjects=[name])
    arrived = asyncio.Queue()

    async def hear(message):
        arrived.put_nowait(None)
        await message.ack()

    async def send_share():
        for _ in range(count // senders):
            began = time.perf_counter()
            await stream.publish(name, TEXT.encode(), headers={"Nats-Msg-Id": uuid.uuid4().hex})
            await arrived.get()
            waits.append((time.perf_counter() - began) * 1000)

    await stream.subscribe(name, durable=name, cb=hear, manual_ack=True)
    waits, began = [], time.perf_counter()
    await asyncio.gather(*(send_share() for _ in range(senders)))
    rate = len(waits) / (time.perf_counter() - began)
    await stream.delete_stream(name)
    await client.close()
    return waits, rate


def time_routes(bench, route):
    caller, me = Caller(route.hub), {"session_id": "sender"}
    registration = {**me, "self_subscribed": True, "topics": ["notifications.team.core"]}
    route.hub.register("away")
    route.hub.receiver(name="reviewer", project={"id": "example.com/acme/api", "name": "api"})
    event_id = json.loads(caller.send("away"))["event_id"]
    inbox = [{"subject": "notifications.agent.receiver", "after": 0}]
    replay = {"session_id": "receiver", "subjects": inbox, "max_messages": 500}

    def message(**fields):
        return {"message": "hello", **fields}

    send, publish = ("POST", "/v1/messages/send"), ("POST", "/v1/messages/publish")
    calls = [
        ("POST", "/v1/interests/subscribe", registration, ""),
        ("GET", "/v1/interests/sender", None, ""),
        ("GET", "/v1/interests/", None, f", {IDLE} sessions"),
        ("POST", "/v1/interests/unsubscribe", {**me, "topics": ["notifications.a.b"]}, ""),
        ("GET", "/v1/sessions", None, f", {IDLE} sessions"),
        ("GET", "/v1/registry/receiver", None, ""),
        ("POST", "/v1/sessions/sender/report", {"presence": {"activity": "idle"}}, ""),
        (*send, message(target_session="away"), ""),
        (*send, message(target_session="away", payload="x" * 900_000), ", 900 kB"),
        (*send, message(target_session="reviewer@api"), ", by name"),
        (*send, message(to=["reviewer", "away", "person"]), ", to three"),
        ("POST", "/v1/addresses/resolve", {"address": "reviewer"}, ""),
        (*publish, message(topic="notifications.github.a.b.pr.1"), ", stored"),
        ("POST", "/v1/roles/set", {"session_id": "receiver", "role": "reviewer"}, ""),
        ("GET", "/v1/roles/reviewer", None, ""),
        (*publish, message(topic="notifications.role.reviewer"), ", to a role"),
        (*publish, message(topic="notifications.team.none"), ", ad hoc"),
        ("POST", "/v1/replay", replay, ", a full page"),
        ("GET", f"/v1/receipts/{event_id}", None, ""),
        ("GET", f"/v1/messages/{event_id}/replies", None, ""),
        ("DELETE", "/v1/sessions/away", None, ""),
        ("DELETE", "/v1/interests/away", None, ""),
        ("GET", "/healthz", None, ""),
        ("GET", "/metrics", None, ""),
    ]
    for method, path, body, note in calls:
        label = f"{method} {path.replace(event_id, '<id>')}{note}"
        case = {label: partial(time_call, caller.call, method, path, body)}
        wait_for_history(route.hub)  # Or this route would pay for filing the last one's mail.
        times = bench.interleave(case, rounds=30)[label]
        bench.row(label, "ms", times, limit=40 if body is replay else None)


def wait_for_history(hub):
    while not hub.post("/v1/history", {"limit": 1}).json()["complete"]:
        pass


def time_processes(bench, route):
    hub = route.hub
    processes = [psutil.Process(hub.status[name]) for name in ("pid", "broker_pid", "keeper_pid")]

    def cpu():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    wait_for_history(hub)
    time.sleep(2)
    before, seconds = cpu(), bench.scaled(20)
    time.sleep(seconds)
    bench.row(f"Idle CPU, {IDLE} sessions", "% of a core", (cpu() - before) / seconds * 100)
    for name, process in zip(("listener", "broker", "keeper"), processes, strict=True):
        bench.row(f"Memory of the {name} after all this", "MiB", process.memory_info().rss / 2**20)
    route.server.stop()

    def restart():
        hub.stop()
        return time_call(hub.start)

    def first_start():
        with bench.sandbox() as sandbox:
            return time_call(Hub, sandbox)

    starts = {"Start with all this stored": restart, "First start": first_start}
    for label, times in bench.interleave(starts, rounds=5, warm_up=False).items():
        bench.row(label, "ms", times)
