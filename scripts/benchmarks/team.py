"""A team's hub with 50 members and 1,000 sessions, and what its gate adds to a message."""

import asyncio
import itertools
import json
import os
import resource
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import nats
import psutil
import uvloop

from benchmarks.harness import percentile
from envoy_channel.hub import keys
from envoy_channel.net import gate, pins
from support.sandbox import free_port
from support.team import Cluster, Member, open_gate, start_team

MEMBERS = 50
SESSIONS_EACH = 20
SENDERS = 32
TEXT = "The review is done; two small things are left. " * 4


class Session:
    """The least that a session does: it registers, and answers each frame."""

    def __init__(self, member, session_id, arrived):
        self.member = member
        self.id = session_id
        self._arrived = arrived

    async def start(self):
        self._gate = await open_gate(self.member.url, self.member.token)
        await self._gate.send(f"SUB notifications.envoy.deliver.{self.id} 1\r\nPING\r\n".encode())
        while b"PONG" not in await self._gate.recv():
            pass
        fields = {"plugin": "claude-envoy-py", "delivery": {"consumer": True, "epoch": self.id}}
        self.task = asyncio.create_task(self._answer())
        await asyncio.to_thread(self.member.register, self.id, **fields)

    async def _answer(self):
        data = b""
        async for chunk in self._gate:
            data += chunk
            while b"\r\n" in data:
                line, _, rest = data.partition(b"\r\n")
                size = int(line.split()[-1]) + 2 if b"MSG " in line[:5] else 0
                if len(rest) < size:
                    break
                data = rest[size:]
                if line == b"PING":
                    await self._gate.send(b"PONG\r\n")
                elif size > 2:
                    answer = b"PUB %b %%d\r\n%%b\r\n" % line.split()[3]
                    await self._gate.send(answer % (8, b"received") + answer % (4, b"done"))
                    self._arrived.put_nowait(time.perf_counter())


class Sender:
    """One kept connection. A library's client would take the CPU from what is measured."""

    async def connect(self, session):
        self._session = session
        port = int(session.member.url.rpartition(":")[2])
        trust = pins.trust("127.0.0.1", port)
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust)
        return self

    async def send(self, target):
        fields = {"target_session": target.id, "source_session": self._session.id, "message": TEXT}
        body = json.dumps(fields)
        self._writer.write(
            "POST /v1/messages/send HTTP/1.1\r\nHost: hub\r\nContent-Type: application/json\r\n"
            f"Authorization: Bearer {self._session.member.token}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await self._reader.readuntil(b"\r\n\r\n")
        answer = await self._reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
        assert head.startswith(b"HTTP/1.1 200"), answer


async def measure_team(bench, members, hub):
    arrived = asyncio.Queue()
    sessions = [
        Session(member, f"m{number}-s{each}", arrived)
        for each in range(SESSIONS_EACH)
        for number, member in enumerate(members)
    ]
    for start in range(0, len(sessions), 10):
        await asyncio.gather(*(session.start() for session in sessions[start : start + 10]))
    size = f"{len(members)} members, {len(sessions):,} sessions"
    senders = [await Sender().connect(session) for session in sessions[:SENDERS]]
    targets = itertools.cycle(reversed(sessions))

    waits = []
    for _ in range(bench.scaled(1000)):
        began = time.perf_counter()
        await senders[0].send(next(targets))
        waits.append((await arrived.get() - began) * 1000)
    bench.row(f"Send to another member's session, median; {size}", "ms", waits)
    bench.row("The same, 99th percentile", "ms", percentile(waits, 99))

    async def send_share(sender):
        for _ in range(share):
            await sender.send(next(targets))

    share = bench.scaled(200)
    began = time.perf_counter()
    used = sum(hub.cpu_times()[:2])
    await asyncio.gather(*map(send_share, senders))
    for _ in range(share * len(senders)):
        await arrived.get()
    count = share * len(senders)
    bench.row(
        f"Messages from {len(senders)} senders", "a second", count / (time.perf_counter() - began)
    )
    bench.row("The hub's CPU for each", "ms", (sum(hub.cpu_times()[:2]) - used) / count * 1000)
    bench.row("The hub's memory", "MiB", hub.memory_info().rss / 2**20)
    for session in sessions:
        session.task.cancel()


async def measure_gate(bench, cluster, member):
    """The same frame to a session's real client, straight from the broker and through the gate."""
    hub_user = await nats.connect(cluster.nats_url, nkeys_seed_str=cluster.hub_seed)
    gate_seed = keys.derived_seed(cluster.hub_seed, "gate")
    arrived = asyncio.Queue()
    async with gate.bridge(f"wss{member.url.removeprefix('https')}/v1/bus", member.token) as url:
        clients = {
            "direct": await nats.connect(cluster.nats_url, nkeys_seed_str=gate_seed),
            "gated": await nats.connect(url),
        }
        waits = {name: [] for name in clients}
        for name, client in clients.items():
            await client.subscribe(f"notifications.envoy.deliver.{name}", cb=arrived.put)
            await client.flush()
            await client.flush()
        for _, name in itertools.product(range(bench.scaled(2000)), clients):
            began = time.perf_counter()
            await hub_user.publish(f"notifications.envoy.deliver.{name}", TEXT.encode() * 4)
            await arrived.get()
            waits[name].append((time.perf_counter() - began) * 1000)
        for client in (hub_user, *clients.values()):
            await client.close()
    added = statistics.median(waits["gated"]) - statistics.median(waits["direct"])
    bench.row("What the gate adds to a message, with TLS", "ms", added, limit=1)


def pin(url, certificate):
    path = pins.path(os.environ, "127.0.0.1", int(url.rpartition(":")[2]))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(certificate.read_text().partition("-----BEGIN PRIVATE")[0])


def run(bench):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    with bench.sandbox() as sandbox, mock.patch.dict(os.environ, XDG_CONFIG_HOME=str(sandbox.tmp)):
        url = f"https://127.0.0.1:{free_port()}"
        hub = psutil.Process(start_team(sandbox, url).pid)
        pin(url, sandbox.state / "team" / "certificate.pem")
        names = [f"member-{number}" for number in range(bench.scaled(MEMBERS))]
        with ThreadPoolExecutor(2) as pool:
            members = list(pool.map(lambda name: Member.enrol(sandbox, url, name), names))
        uvloop.run(measure_team(bench, members, hub))
    with bench.sandbox() as sandbox, mock.patch.dict(os.environ, XDG_CONFIG_HOME=str(sandbox.tmp)):
        cluster = Cluster(sandbox)
        url = cluster.hub("--tls-cert", cluster.keys / "certificate.pem", secure=True).url
        pin(url, cluster.keys / "certificate.pem")
        asyncio.run(measure_gate(bench, cluster, Member.enrol(sandbox, url, "ann")))
