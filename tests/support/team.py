"""A team's hub, and members who speak to it by hand: over HTTP, and through its gate."""

import asyncio
import base64
import contextlib
import hashlib
import io
import itertools
import json
import os
import socket
import ssl
import subprocess
import sys

import httpx
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from envoy_channel.cli import hub as hub_command
from envoy_channel.protocol import team
from support.broker import Broker
from support.hub import Client, Connection, ok
from support.sandbox import ROOT, eventually, free_port


def cli(sandbox, *words, status=0, **options):
    done = sandbox.run(sandbox.command("cli", *words), **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


_WITH_CONSTANTS = """
import importlib, json, sys
for path, value in json.loads(sys.argv[1]).items():
    module, name = path.rsplit(".", 1)
    module = importlib.import_module(f"envoy_channel.hub.{module}")
    assert hasattr(module, name), path
    setattr(module, name, value)
from envoy_channel import programs
sys.exit(programs.run("cli", sys.argv[2:]))
"""


def start_team(sandbox, url, *options, env=None, constants=None):
    """The process of `team start`, once it has said that it is ready.

    `constants`, such as `{"limits.MEMBER_ENTRIES": 10}`, bring a fixed limit within reach.
    """
    words = ["team", "start", "--url", url, *options]
    argv = sandbox.command("cli", *words)
    if constants:
        argv = [sys.executable, "-c", _WITH_CONSTANTS, json.dumps(constants), *words]
        env = {**(env or {}), "PYTHONPATH": ROOT / "src"}
    process = sandbox.start(argv, env=env, stdout=subprocess.PIPE, text=True)
    assert "ready" in sandbox.keep(process.stdout).readline()
    return process


def invite(sandbox, member, *options):
    return cli(sandbox, "team", "invite", member, *options).stdout.strip()


def order(sandbox, verb, **arguments):
    """What a `team` command asks of the hub, without starting a program for it."""
    for path in (sandbox.state / "team").glob("*.sock"):
        with socket.socket(socket.AF_UNIX) as admin, admin.makefile("rb") as answer:
            if admin.connect_ex(str(path)) == 0:  # A hub that was killed has left its socket.
                admin.sendall(json.dumps({"do": verb, **arguments}).encode() + b"\n")
                return json.load(answer)["result"]
    raise AssertionError("no hub is running")


def quick_invite(sandbox, member, *, seconds=600, for_person=True):
    return order(sandbox, "invite", member=member, seconds=seconds, for_person=for_person)


def code_of(invitation):
    return json.loads(base64.urlsafe_b64decode(invitation.split("-", 3)[3] + "=="))[1]


def digest(secret):
    return hashlib.sha256(secret.encode()).hexdigest()


class Member(Client):
    """A machine's agents, with `person` beside them."""

    def __init__(self, sandbox, url, token, key=None):
        super().__init__(sandbox, url, token)
        self.gates = [url]
        """The hubs that its connections dial in turn, as a load balancer would have them."""
        self.key = key
        self.send_token = key and team.send_token(key)
        self.person = key and Client(sandbox, url, key)

    @classmethod
    def enrol(cls, sandbox, url, name, machine="laptop", *, code=None):
        token, key = (f"envoy-{kind}-{os.urandom(24).hex()}" for kind in ("agent", "person"))
        body = {
            "machine": machine,
            "agent_token_hash": digest(token),
            "person_key_hash": digest(key),
            "send_token_hash": digest(team.send_token(key)),
        }
        joining = Client(sandbox, url, code or code_of(quick_invite(sandbox, name)))
        ok(joining.post("/v1/team/machine", body))
        member = cls(sandbox, url, token, key)
        member.name = name
        return member

    def at(self, url):
        """The same machine, talking to another hub."""
        return Member(self.sandbox, url, self.token, self.key)

    def connect(self, query=""):
        return GateConnection(self.sandbox, self.gates, self.token, query)


class Team:
    """`team start` on loopback, with the certificate that it makes."""

    def __init__(self, sandbox, env=None, constants=None):
        self.sandbox = sandbox
        self.url = f"https://127.0.0.1:{free_port()}"
        self.process = start_team(sandbox, self.url, env=env, constants=constants)

    def enrol(self, name, machine="laptop"):
        return Member.enrol(self.sandbox, self.url, name, machine)


def open_gate(url, token, query=""):
    """For `async with`. The test made the certificate's server, so it checks nothing."""
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname = False
    unchecked.verify_mode = ssl.CERT_NONE
    return connect(
        f"ws{url.removeprefix('http')}/v1/bus{query}",
        additional_headers={"Authorization": f"Bearer {token}"},
        ssl=unchecked if url.startswith("https") else None,
        proxy=None,
        compression=None,
        close_timeout=0.1,
    )


class GateConnection(Connection):
    """A NATS client whose bytes go through the gate. It dials again when that closes."""

    def __init__(self, sandbox, urls, token, query=""):
        self._gates = itertools.cycle([(url, token, query) for url in urls])
        super().__init__(sandbox, None)

    async def _connect(self, url, seed):
        self._server = await asyncio.start_server(self._carry, "127.0.0.1", 0)
        await super()._connect(f"nats://127.0.0.1:{self._server.sockets[0].getsockname()[1]}", None)

    async def _carry(self, reader, writer):
        async def up():
            await reader.readline()  # CONNECT, which the gate makes itself.
            with contextlib.suppress(WebSocketException, OSError):
                while data := await reader.read(1 << 15):
                    await gate.send(data)
            await gate.close()

        quiet = contextlib.suppress(WebSocketException, OSError, asyncio.CancelledError)
        with contextlib.closing(writer), quiet:
            async with open_gate(*next(self._gates)) as gate:
                sending = asyncio.create_task(up())
                try:
                    async for data in gate:
                        writer.write(data)
                finally:
                    sending.cancel()

    async def _cancel_tasks(self):
        self._server.close()
        await super()._cancel_tasks()


class Cluster:
    """Secrets from `hub keys`, and brokers that include its users, as docs/team.md has it."""

    def __init__(self, sandbox, nodes=1, config=""):
        self.sandbox = sandbox
        self.keys = sandbox.tmp / "keys"
        with contextlib.redirect_stdout(io.StringIO()):
            hub_command.keys.callback(str(self.keys))
        ports = [free_port() for _ in range(nodes)]
        routes = json.dumps([f"nats://127.0.0.1:{port}" for port in ports])
        self.brokers = {}
        for port in ports:
            name = f"node-{port}"
            lines = [f"server_name: {name}", "include keys/users.conf", config]
            lines.append(f'jetstream {{ store_dir: "{sandbox.folder(name)}" }}')
            if nodes > 1:
                lines.append(
                    f"cluster {{ name: team, listen: 127.0.0.1:{port}, routes: {routes} }}"
                )
            self.brokers[name] = Broker(sandbox, "\n".join(lines))
        self.nats_url = ",".join(broker.url for broker in self.brokers.values())

    @property
    def hub_seed(self):
        return (self.keys / "hub.nk").read_text().strip()

    def hub(self, *options, env=None, secure=False):
        """A client with no token, whose `process` is a hub that `start` starts again."""
        port = free_port()
        hub = Member(self.sandbox, f"{'https' if secure else 'http'}://127.0.0.1:{port}", None)
        argv = ["--listen", f"127.0.0.1:{port}", "--nats", self.nats_url, *options]
        argv += ["--nats-seed-file", self.keys / "hub.nk"]

        def start():
            command = self.sandbox.command("cli", "hub", "serve", *argv)
            hub.process = self.sandbox.start(command, env=env)
            eventually(lambda: hub.process.poll() is not None or hub.healthy(), timeout=60)
            assert hub.process.poll() is None

        hub.start = start
        start()
        return hub


def status_of(call, *arguments, **options):
    """0 if the hub dropped the connection."""
    try:
        return call(*arguments, **options).status_code
    except httpx.TransportError:
        return 0
