"""The sessions and senders of the run on a trusted channel."""

import json
import os
import re
import sys
import threading
import uuid
from urllib.parse import urlsplit

from support.faults.channel_checker import Output, Sent, Showing
from support.faults.common import InsistentClient
from support.proxy import Proxy
from support.sandbox import ENTRY, ROOT
from support.server import Server

# The real server, with the clock that delivery reads set off by the first argument, in seconds.
SKEWED = f"""
import runpy, sys, time
skew, true_time = int(sys.argv[1]) * 10**9, time.time_ns
time.time_ns = lambda: true_time() + skew
sys.argv[1:] = ["server"]
runpy.run_path({str(ENTRY)!r}, run_name="__main__")
"""


class Receiver:
    """One conversation, through however many processes and ids. `remote` puts it behind a proxy."""

    def __init__(self, sandbox, hub, name, *, remote):
        self.name = self.id = name
        self.topic = f"notifications.github.faults.{name}.pr.1"
        self._sandbox, self._servers, self._killed = sandbox, [], set()
        self._env = {"CLAUDE_PLUGIN_DATA": sandbox.folder(f"data-{name}")}
        self.path = sandbox.keep(Proxy(urlsplit(hub.nats_url).port)) if remote else None
        if remote:
            self._env |= {
                "ENVOY_URL": hub.url,
                "ENVOY_TOKEN": hub.token,
                "ENVOY_NATS_URL": f"nats://127.0.0.1:{self.path.port}",
                "NATS_NKEY_SEED": hub.nats_seed,
            }
        self._announce(name, "startup")
        self.start().call("envoy_subscribe", topics=[self.topic])

    @property
    def server(self):
        return self._servers[-1]

    def start(self, *, skew=0):
        argv = [sys.executable, "-I", "-c", SKEWED, str(skew)] if skew else None
        self._servers.append(Server(self._sandbox, self.id, env=self._env, argv=argv))
        return self.server

    def kill(self, server):
        self._killed.add(server)
        server.kill()

    def clear(self):
        self._announce(new := f"{self.name}-{uuid.uuid4().hex[:8]}", "clear")
        return new

    def outputs(self):
        return [Output(_showings(s), s in self._killed) for s in self._servers]

    def logs(self):
        return "".join(server.log.read_text() for server in self._servers[-3:])

    def _announce(self, session_id, source):
        """Run the real SessionStart hook, as the Claude Code that this process stands for."""
        event = {"hook_event_name": "SessionStart", "session_id": session_id, "source": source}
        env = {**self._env, "CLAUDE_PID": os.getpid()}
        hook = [ROOT / "hooks" / "envoy-hook.sh", "start"]
        self._sandbox.run(hook, env=env, input=json.dumps(event)).check_returncode()


def _showings(server):
    found = ((re.search(r"#(\S+)#(\d+)#", c["content"]), c["meta"]) for c in list(server.shown))
    return [Showing(Sent(m[1], int(m[2])), meta["event_id"]) for m, meta in found if m]


class Sender(threading.Thread):
    """Sends to one receiver, one message at a time, each until it is told that it is stored."""

    def __init__(self, hub, receiver, *, to_topic):
        super().__init__(daemon=True)
        self.receiver, self.stored, self.quota = receiver, [], 0
        self.failure = None
        self._to_topic = to_topic
        self._client = InsistentClient(hub)
        self._more, self._stopping = threading.Semaphore(0), False

    def allow(self, count):
        self.quota += count
        self._more.release(count)

    def close(self):
        self._stopping = True
        self._client.close()
        self._more.release()

    def run(self):
        while self._more.acquire() and not self._stopping:
            route, field = ("publish", "topic") if self._to_topic else ("send", "target_session")
            target = self.receiver.topic if self._to_topic else self.receiver.id
            message = Sent(target, len(self.stored))
            text = f"#{message.lane}#{message.number}#\n" + "filler " * 60
            try:
                self._client.post(route, {field: target, "message": text})
            except TimeoutError as error:
                self.failure = str(error)
                return
            self.stored.append(message)
