"""The channel server under a stream of relay frames: start-up, throughput, latency and memory.

This process plays the listener's relay and Claude Code. It refills the window on each `done`.
"""

import asyncio
import json
import subprocess
import time
import uuid
from functools import partial
from typing import NamedTuple

import nats
import psutil
import uvloop

from benchmarks.harness import percentile
from benchmarks.relay_listener import STREAM, granting_listener
from support.broker import Broker
from support.installed import SHIM
from support.server import CLIENT

FULL = 20_000
SECONDS = 1.5
# An empty ledger must stay nearly so, and that bounds the frames sent to one.
NEARLY_EMPTY = 1_000
BODY = json.dumps({"title": "Fix the retry loop", "body": "The relay now backs off. " * 18})
HELLO = (
    b'{"jsonrpc":"2.0","id":0,"method":"initialize","params":%s}\n' % json.dumps(CLIENT).encode()
)


class Load(NamedTuple):
    rate: float
    p50: float
    p99: float
    idle: float
    peak: float
    driver_busy: float


def run(bench):
    with bench.sandbox() as sandbox, granting_listener() as listener:
        env = {
            "ENVOY_URL": listener,
            "ENVOY_NATS_URL": Broker(sandbox).url,
            "ENVOY_CHANNEL_LOADED": "1",
            "CLAUDE_PLUGIN_DATA": sandbox.data,
            "CLAUDE_PROJECT_DIR": sandbox.project,
        }
        servers = {"ours": ([SHIM, "server"], env)}
        if bench.baseline:
            servers["peer"] = (bench.baseline.command("server"), env)
            servers["off"] = (servers["peer"][0], {**env, "BASELINE_PERSIST": "off"})

        def measure(rounds, names, job, *arguments, rows=0, warm_up=False):
            cases = {
                name: lambda name=name: uvloop.run(
                    Run(sandbox, *servers[name], rows).do(job, *arguments)
                )
                for name in names
                if name in servers
            }
            return bench.interleave(cases, rounds=rounds, warm_up=warm_up)

        greeters = {name: partial(greet, sandbox, *servers[name]) for name in list(servers)[:2]}
        greetings = bench.interleave(greeters, rounds=60)
        firsts = measure(5, ("ours", "peer"), Run.first_frame, rows=FULL, warm_up=True)
        one = measure(5, servers, Run.load, 1, None, rows=FULL)
        many = measure(5, servers, Run.load, 64, None, rows=FULL)
        empty = measure(5, servers, Run.load, 1, NEARLY_EMPTY)

    def row(label, unit, results, field=None, peer="peer", **target):
        ours, theirs = (
            [getattr(r, field) if field else r for r in results.get(name, ())] or None
            for name in ("ours", peer)
        )
        bench.row(label, unit, ours, theirs, **target)

    row("Frames, full ledger, 1 in flight", "a second", one, "rate", at_least=25)
    row("Frames, full ledger, 64 in flight", "a second", many, "rate", at_least=60)
    row("Frames, empty ledger, 1 in flight", "a second", empty, "rate", at_least=2)
    if bench.baseline:
        row("Frames, 1 in flight, baseline keeping no state", "a second", one, "rate", "off")
        row("Frames, 64 in flight, baseline keeping no state", "a second", many, "rate", "off")
    row("Frame to stdout, p50, full ledger", "ms", one, "p50", at_most=0.5)
    row("Frame to stdout, p99, full ledger", "ms", one, "p99", at_most=0.5)
    row("Spawn to the initialize reply", "ms", greetings, at_most=0.25)
    row("Spawn to the first frame shown, full ledger", "ms", firsts)
    row("Peak memory under load, full ledger", "MiB", many, "peak", at_most=0.4)
    row("Idle memory, full ledger", "MiB", one, "idle", at_most=1.5)
    row("The load driver's use of one core, 1 in flight", "%", one, "driver_busy", None)
    row("The load driver's use of one core, 64 in flight", "%", many, "driver_busy", None)


def greet(sandbox, argv, env):
    """Without an event loop, whose way of starting a process would add to both sides."""
    env = sandbox.environment({**env, "ENVOY_SESSION_ID": "greeted"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    began = time.perf_counter()
    with subprocess.Popen(argv, env=env, cwd=sandbox.project, **pipes) as process:
        process.stdin.write(HELLO)
        reply = process.stdout.read(1 << 16)
        elapsed = time.perf_counter() - began
        process.kill()
    assert "result" in json.loads(reply)
    return elapsed * 1000


class Run:
    """One server process, on a session id of its own."""

    def __init__(self, sandbox, argv, env, rows):
        self.id = uuid.uuid4().hex
        self.argv, self.cwd, self.nats_url = argv, sandbox.project, env["ENVOY_NATS_URL"]
        self.env = sandbox.environment({**env, "ENVOY_SESSION_ID": self.id})
        now = int(time.time() * 1000)
        ledger = [{**names(f"{n:032x}"), "at": now} for n in range(rows)]
        self.state = sandbox.data / f"replay-{self.id}.json"
        self.state.write_text(json.dumps({"ledger": ledger}))
        self.sent, self.shown, self.done = [], [], 0
        self.received, self.until = False, 0

    async def do(self, job, *arguments):
        self.bus = await nats.connect(self.nats_url)
        await self.bus.subscribe(f"answers.{self.id}.*", cb=self.on_answer)
        self.began = time.perf_counter()
        pipe = asyncio.subprocess.PIPE
        self.process = await asyncio.create_subprocess_exec(
            *self.argv, env=self.env, cwd=self.cwd, stdin=pipe, stdout=pipe, stderr=pipe
        )
        try:
            async with asyncio.timeout(60):
                return await job(self, *arguments)
        except TimeoutError:
            self.process.kill()
            raise TimeoutError((await self.process.stderr.read()).decode()) from None
        finally:
            if self.process.returncode is None:
                self.process.kill()
            await self.process.wait()
            await self.bus.close()
            for path in self.state.parent.glob(f"replay-{self.id}*"):
                path.unlink()

    async def first_frame(self):
        self.process.stdin.write(HELLO)
        await self.process.stdout.readline()
        self.process.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        self.reader = asyncio.create_task(self.read_stdout())
        while not self.received:  # Until it has subscribed. The copies are one message.
            await self.publish(1)
            await asyncio.sleep(0.005)
        while not (self.shown and self.done):
            await asyncio.sleep(0.005)
        return (self.shown[0] - self.began) * 1000

    async def load(self, window, most):
        await self.first_frame()
        server, used = psutil.Process(self.process.pid), None
        while used != (used := server.cpu_times()):  # Until it has loaded all that it will.
            await asyncio.sleep(0.5)
        idle = peak = server.memory_info().rss
        self.shown.clear()
        self.done = 0

        began, busy = time.perf_counter(), time.process_time()
        self.until, self.most = began + SECONDS, most or float("inf")
        for _ in range(window):
            await self.send_next()
        while not self.done >= len(self.sent) <= len(self.shown):
            await asyncio.sleep(0.02)
            peak = max(peak, server.memory_info().rss)
        elapsed = self.last_done - began
        busy = (time.process_time() - busy) / (time.perf_counter() - began)

        # Strict, so a server that answers `done` without showing each frame once cannot score.
        waits = [(shown - sent) * 1000 for sent, shown in zip(self.sent, self.shown, strict=True)]
        latency = percentile(waits, 50), percentile(waits, 99)
        return Load(self.done / elapsed, *latency, idle / 2**20, peak / 2**20, 100 * busy)

    async def send_next(self):
        if (now := time.perf_counter()) < self.until and len(self.sent) < self.most:
            self.sent.append(now)
            await self.publish(1 + len(self.sent))

    async def publish(self, sequence):
        event_id = f"f{sequence:031x}"
        if sequence == 1:  # Encoding each frame would make this process the limit.
            self.template = json.dumps(envelope("f" * 32, self.id)).encode().split(b"f" * 32)
            self.headers = {
                "Envoy-Subject": f"notifications.agent.{self.id}",
                "Envoy-Stream-Id": STREAM,
                "Envoy-Delivered": "1",
                "Envoy-Stored-At": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            }
        await self.bus.publish(
            f"notifications.envoy.deliver.{self.id}",
            event_id.encode().join(self.template),
            reply=f"answers.{self.id}.{sequence}",
            headers={**self.headers, "Envoy-Stream-Seq": str(sequence)},
        )

    async def on_answer(self, message):
        if message.data == b"done":
            self.done += 1
            self.last_done = time.perf_counter()
            await self.send_next()
        elif message.data == b"received":
            self.received = True

    async def read_stdout(self):
        while data := await self.process.stdout.read(1 << 16):
            self.shown += [time.perf_counter()] * data.count(b"\n")


def names(event_id):
    return {"event_id": event_id, "dedupe_key": f"publish.{event_id}"}


def envelope(event_id, session_id):
    return {
        **names(event_id),
        "source": "agent",
        "source_event_id": event_id,
        "topic": f"notifications.agent.{session_id}",
        "issued_at": int(time.time() * 1000),
        "payload_summary": "Pull request 7 was updated",
        "payload": BODY,
        "trace_id": event_id,
    }
