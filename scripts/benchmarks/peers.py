"""Us beside Claude Code's built-in messaging and hcom: one session's model writes to an idle one.

Each contender has a scratch machine of its own, with two real Claude Codes on the model stand-in.
All run at once and take turns, so that they share the machine's noise.
"""

import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import time

import psutil

from support.claude import TOOL, Claude, Terminal
from support.model_standin import Call, Text
from support.sandbox import ROOT, eventually

HCOM = "hcom==0.7.31"
THINKING_SECONDS = 0.6
"""Before the sender's tool call, and after its result, so that its drawing is not in the way."""
REST_SECONDS = 1.0
"""Between messages, for the receiver to be idle again."""

_numbers = itertools.count(1)


class Contender:
    """Two sessions that can message each other in one way. This one uses Claude Code's own."""

    plugin = None
    tool = "SendMessage"

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.claude = Claude(sandbox, plugin=self.plugin)
        self.claude.configure(permissions={"allow": [self.tool]})

    def argv(self, name, *arguments):
        return self.claude.argv("--name", name, *arguments)

    def call(self, message):
        """The input of the tool call that sends the message."""
        return {"to": "receiver", "message": message, "summary": message}

    def start(self, name):
        """A new session, its first request, and the milliseconds from its launch to that."""
        prompt = f"hello {name}."
        began = time.time()
        terminal = Terminal(self.sandbox, self.argv(name, prompt))
        request = self.claude.model.wait_for(prompt, 90)
        return terminal, request, (request.time - began) * 1000

    def open_both(self):
        self.sender, self.first_request, _ = self.start("sender")
        _, request, _ = self.start("receiver")
        self.receiver_id = request.session_id

    def send(self):
        """Milliseconds from the tool call to the receiver's request, and what is new in that."""
        model = self.claude.model
        number = next(_numbers)
        prompt = f"send number {number}."
        message = f"LGTM {number}"  # Claude Code drops a message that repeats the last.
        before = len(self.claude.turns(self.receiver_id))
        call = Call(self.tool, self.call(message), delay=THINKING_SECONDS)
        model.on(prompt, call, Text("sent", delay=THINKING_SECONDS))
        self.sender.submit(prompt)
        called_at = model.wait_for(prompt).time + THINKING_SECONDS
        time.sleep(2 * THINKING_SECONDS)  # Polling would compete with what is measured.

        def arrivals():
            requests = self.claude.turns(self.receiver_id)[before:]
            return [request for request in requests if message in request.new_text]

        arrival = eventually(arrivals)[0]
        time.sleep(REST_SECONDS)
        return (arrival.time - called_at) * 1000, len(arrival.new_text)

    def time_start(self):
        terminal, _, milliseconds = self.start(f"extra{next(_numbers)}")
        terminal.wait_for_screen("ok")
        terminal.exit()
        time.sleep(REST_SECONDS)
        return milliseconds

    def characters_at_start(self):
        body = self.first_request.body
        return len(json.dumps([body["system"], body["tools"], body["messages"]]))

    def memory(self):
        """MiB that is private to the processes beside Claude Code and its terminal."""
        total = 0
        for process in self.sandbox.processes():
            with contextlib.suppress(psutil.Error):
                if not process.name().startswith(("claude", "tmux")):
                    total += process.memory_full_info().uss
        return total / 2**20


class Ours(Contender):
    """The same call, which the mod carries."""

    plugin = ROOT


class OurTool(Ours):
    tool = TOOL + "envoy_send"

    def call(self, message):
        return {"to": "receiver", "message": message}


class Hcom(Contender):
    tool = "Bash"

    def __init__(self, sandbox):
        super().__init__(sandbox)
        (sandbox.bin / "hcom").symlink_to(hcom_program())

    def argv(self, name, *arguments):
        return [
            str(self.sandbox.bin / "hcom"),
            "claude",
            "--permission-mode",
            "default",
            *arguments,
        ]

    def open_both(self):
        super().open_both()
        listed = json.loads(self.sandbox.run(["hcom", "list", "--json"]).stdout)
        self._names = {row["session_id"]: row["name"] for row in listed}

    def call(self, message):
        sender = self._names[self.first_request.session_id]
        receiver = self._names[self.receiver_id]
        return {"command": f"hcom send @{receiver} --name {sender} -- {message}"}


def hcom_program():
    """Its makers' wheel from PyPI, installed on first use."""
    folder = ROOT / ".cache" / HCOM.replace("==", "-")
    if not (folder / "bin" / "hcom").exists():
        install = ["pip", "install", "--quiet", "--python", sys.executable, "--target", folder]
        subprocess.run([sys.executable, "-m", "uv", *install, HCOM], check=True)
    return folder / "bin" / "hcom"


def run(bench):
    with contextlib.ExitStack() as stack:
        kinds = {"ours": Ours, "envoy_send": OurTool, "built-in": Contender, "hcom": Hcom}
        peers = {name: kind(stack.enter_context(bench.sandbox())) for name, kind in kinds.items()}
        for peer in peers.values():
            peer.open_both()
        time.sleep(3)
        unused = {name: peer.memory() for name, peer in peers.items()}
        first = {name: peer.send()[0] for name, peer in peers.items()}
        sends = bench.interleave({name: peer.send for name, peer in peers.items()}, rounds=20)
        used = {name: peer.memory() for name, peer in peers.items()}
        starts = bench.interleave({n: peer.time_start for n, peer in peers.items()}, rounds=10)

    times = {name: [sent[0] for sent in sends[name]] for name in peers}
    characters = {name: [sent[1] for sent in sends[name]] for name in peers}
    context = {name: peer.characters_at_start() for name, peer in peers.items()}
    started = {name: statistics.median(starts[name]) for name in peers}

    def compare(label, unit, figures, bounds):
        for peer, bound in bounds.items():
            bench.row(
                f"{label}, beside {peer}", unit, figures["ours"], figures[peer], at_most=bound
            )

    def added(figures):
        return {name: figure - figures["built-in"] for name, figure in figures.items()}

    label = "Tool call to the receiver's model request"
    compare(label, "ms", times, {"built-in": 1.25, "hcom": 0.6})
    for peer, bound in (("built-in", 1.25), ("hcom", 0.6)):
        row = f"The same through envoy_send, beside {peer}"
        bench.row(row, "ms", times["envoy_send"], times[peer], at_most=bound)
    compare("The same for a first message", "ms", first, {"built-in": None, "hcom": None})
    compare("The receiver reads", "characters", characters, {"built-in": 0.6, "hcom": None})
    compare("Added to a first request", "characters", added(context), {"hcom": 1})
    compare("Added to a session's start", "ms", added(started), {"hcom": None})
    compare("Private memory added for two sessions", "MiB", added(unused), {"hcom": None})
    compare("The same once they have talked", "MiB", added(used), {"hcom": None})
