"""A team on three nodes and two hubs, each on a network of its own, while each fails in turn.

Members' real servers reach the hubs through nginx, and read with `envoy_read`. Every message that
its sender was told is stored must be read, and after each fault all must get new mail in time.
"""

import argparse
import contextlib
import ctypes
import itertools
import json
import re
import subprocess
import sys
import threading
import time
import uuid

import httpx

from support.network import Network
from support.sandbox import Sandbox, eventually, program
from support.server import Server, ToolFailed
from support.team import cli, invite

BACK_SECONDS = 15
NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/nginx.log;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder};
    fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
    upstream hubs {{ {servers} }}
    server {{
        listen 9020;
        location / {{
            proxy_pass http://hubs;
            proxy_http_version 1.1;
            proxy_connect_timeout 1s;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $http_connection;
        }}
    }}
}}
"""


class Part:
    """A node or a hub."""

    def __init__(self, name, machine, argv, health_port):
        self.name = name
        self.machine = machine
        self.log = machine.tmp / "log"
        self._argv = argv
        self._health = f"http://{machine.address}:{health_port}/healthz"
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.process = self.machine.start(self._argv, stdout=log, stderr=subprocess.STDOUT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def healthy(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(self._health, trust_env=False, verify=False).status_code == 200


class Reader:
    """One session, with the mail that is sent to it and the mail that it has read."""

    def __init__(self, machine, name, url):
        self.stored = {}
        """Each message's text, with the time at which its sending first began."""
        self.read = set()
        self.server = Server(machine, name, client="other", env=self._env(name)).ready()
        token = json.loads((machine.home / ".config/legion/envoy.json").read_text())["envoy"][
            "token"
        ]
        headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=5, trust_env=False)

    @staticmethod
    def _env(name):
        return {
            "ENVOY_SESSION_ID": name,
            "ENVOY_CHANNEL_LOADED": None,
            "CLAUDE_CODE_SESSION_ID": None,
        }

    def send_until(self, stop):
        while not stop.wait(0.1):
            text = f"#{uuid.uuid4().hex}"
            body = {"target_session": self.server.id, "message": text, "idempotency_key": text[1:]}
            began = time.monotonic()
            while text not in self.stored and not stop.wait(0.05):
                with contextlib.suppress(httpx.TransportError):
                    if self._http.post("/v1/messages/send", json=body).status_code == 200:
                        self.stored[text] = began

    def read_until(self, stop):
        while not stop.wait(0.1):
            with contextlib.suppress(ToolFailed):
                self.read.update(re.findall("#[0-9a-f]{32}", str(self.server.call("envoy_read"))))

    def has_caught_up_since(self, moment):
        """Whether it has read a message sent after `moment`, and all that were stored before it."""
        stored = dict(self.stored)
        later = [text for text, began in stored.items() if began > moment]
        earlier = stored.keys() - later
        return bool(later) and later[0] in self.read and earlier <= self.read


def start_parts(sandbox, network, url):
    keys = sandbox.tmp / "keys"
    cli(sandbox, "hub", "keys", keys)
    nodes = [network.machine() for _ in range(3)]
    routes = json.dumps([f"nats://{node.address}:6222" for node in nodes])
    parts = []
    for number, node in enumerate(nodes, 1):
        config = sandbox.tmp / f"node-{number}.conf"
        config.write_text(
            f"server_name: node-{number}\nhttp: 8222\ninclude keys/users.conf\n"
            f'jetstream {{ store_dir: "{node.data}" }}\n'
            f"cluster {{ name: team, listen: {node.address}:6222, routes: {routes} }}\n"
        )
        parts.append(
            Part(f"node-{number}", node, [program("nats-server"), "-c", str(config)], 8222)
        )
    options = [
        "--listen",
        "0.0.0.0:9020",
        "--no-tls",
        "--url",
        url,
        "--nats-seed-file",
        keys / "hub.nk",
    ]
    options += ["--nats", ",".join(f"nats://{node.address}:4222" for node in nodes)]
    for number in (1, 2):
        argv = sandbox.command("cli", "hub", "serve", *options)
        parts.append(Part(f"hub-{number}", network.machine(), argv, 9020))
    return parts


def enter(machine):
    """Move this thread, and those that it starts, onto the machine's network."""
    with open(f"/proc/{machine.namespace.pid}/ns/net") as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


def fail(why, logs):
    sys.exit("\n\n".join([*(log.read_text()[-3000:] for log in logs), why]))


def wait_healthy(parts):
    try:
        eventually(lambda: all(part.healthy() for part in parts), 90)
    except AssertionError:
        unhealthy = [part.name for part in parts if not part.healthy()]
        fail(f"not healthy: {unhealthy}", [part.log for part in parts])


def mail_leader(nodes):
    for node in nodes:
        report = httpx.get(f"http://{node.machine.address}:8222/jsz?streams=1", trust_env=False)
        [account] = report.json()["account_details"]
        for stream in account["stream_detail"]:
            leads = stream["cluster"].get("leader") == node.name
            if leads and stream["name"] == "ENVOY_NOTIFICATIONS":
                return node
    return None


def run(sandbox, cuts):
    network = Network(sandbox)
    office, anns, bobs = (network.machine() for _ in range(3))
    url = f"http://{office.address}:9020"
    parts = start_parts(sandbox, network, url)
    servers = " ".join(f"server {hub.machine.address}:9020 fail_timeout=5s;" for hub in parts[3:])
    (office.tmp / "nginx.conf").write_text(NGINX.format(folder=office.tmp, servers=servers))
    office.start([program("nginx"), "-e", "stderr", "-c", str(office.tmp / "nginx.conf")])
    enter(office)
    wait_healthy(parts)
    readers = []
    for name, machine in (("ann", anns), ("bob", bobs)):
        cli(machine, "join", invite(parts[3].machine, name))
        readers += [Reader(machine, f"{name}-{number}", url) for number in (1, 2)]

    stop_sending, stop_reading = threading.Event(), threading.Event()
    for reader in readers:
        threading.Thread(target=reader.send_until, args=[stop_sending], daemon=True).start()
        threading.Thread(target=reader.read_until, args=[stop_reading], daemon=True).start()

    def seconds_to_recover():
        began = time.monotonic()
        with contextlib.suppress(AssertionError):
            eventually(lambda: all(each.has_caught_up_since(began) for each in readers), 90)
        return time.monotonic() - began

    longest = seconds_to_recover()
    faults = itertools.product(("kill", "cut"), parts)
    if cuts:
        faults = (("cut", eventually(lambda: mail_leader(parts[:3]))) for _ in range(cuts))
    for fault, part in faults:
        (part.kill if fault == "kill" else part.machine.cut)()
        seconds = seconds_to_recover()
        (part.start if fault == "kill" else part.machine.mend)()
        wait_healthy(parts)
        time.sleep(10)  # A node calls itself healthy before its copies have caught up.
        mended = seconds_to_recover()
        print(f"{fault:4} {part.name:6}  back after {seconds:4.1f} s", flush=True)
        longest = max(longest, seconds, mended)

    stop_sending.set()
    with contextlib.suppress(AssertionError):
        eventually(lambda: all(set(each.stored) <= each.read for each in readers), 60)
    stop_reading.set()
    lost = sum(len(set(each.stored) - each.read) for each in readers)
    print(f"stored: {sum(len(each.stored) for each in readers)}\nlost: {lost}")
    print(f"longest wait: {longest:.1f} s")
    if lost or longest > BACK_SECONDS:
        fail(
            "too slow" if not lost else "mail was lost",
            [*(part.log for part in parts), *(each.server.log for each in readers)],
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/team-faults")
    parser.add_argument("--cuts", type=int, help="only cut off the mail's leader, so many times")
    with Sandbox() as scratch:
        run(scratch, parser.parse_args().cuts)
