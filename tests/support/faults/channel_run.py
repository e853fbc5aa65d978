"""The run on a trusted channel: bursts of traffic, with one fault in the middle of each."""

import contextlib
import random
import time
from collections import Counter

from support.faults.channel_actors import Receiver, Sender
from support.faults.channel_checker import check
from support.faults.common import fill_disk
from support.hub import Hub
from support.sandbox import eventually


class ChannelRun:
    KINDS = (
        "kill_server",
        "kill_hub",
        "kill_broker",
        "freeze_path",
        "block_stdout",
        "fill_session_disk",
        "fill_broker_disk",
        "skew_clock",
        "second_server",
        "recreate_stream",
        "clear",
    )

    def __init__(self, sandbox, seed):
        self.chance = random.Random(seed)
        self.faults = Counter()
        self.longest_freeze = 0.0
        self.hub = Hub(sandbox)
        self.receivers = [
            Receiver(sandbox, self.hub, name, remote=name == "far") for name in ("near", "far")
        ]
        self.senders = [
            Sender(self.hub, receiver, to_topic=to_topic)
            for receiver in self.receivers
            for to_topic in (False, True)
        ]
        for sender in self.senders:
            sandbox.keep(contextlib.closing(sender)).start()

    def plan(self, count):
        """`count` faults of every kind in a random order. Freezes are few: each takes 25 s."""
        quick = [kind for kind in self.KINDS if kind != "freeze_path"]
        freezes = ["freeze_path"] * max(count // 25, 1)
        kinds = freezes + [quick[n % len(quick)] for n in range(count - len(freezes))]
        return self.chance.sample(kinds, count)

    def strike(self, kind, messages):
        """Send about `messages` more, and cause the fault once some of them are stored."""
        receiver = self.chance.choice(self.receivers)
        onset = self._stored() + self.chance.randrange(1, messages // 2)
        if kind == "recreate_stream":  # What a deleted stream still held is gone by definition.
            self.settle()
            self.recreate_stream(receiver)
        for sender in self.senders:
            sender.allow(-(-messages // len(self.senders)))
        if kind != "recreate_stream":
            self._wait(lambda: self._stored() >= onset)
            getattr(self, kind)(receiver)
        self._wait(lambda: all(len(sender.stored) == sender.quota for sender in self.senders))
        self.faults[kind] += 1

    def settle(self, patience=60):
        """The verdict, once nothing is missing or nothing more has come for `patience` seconds."""
        verdict, deadline = self.verdict(), time.monotonic() + patience
        while verdict.lost and time.monotonic() < deadline:
            time.sleep(0.2)
            before, verdict = verdict, self.verdict()
            if verdict.lost < before.lost:
                deadline = time.monotonic() + patience
        return verdict

    def evidence(self):
        stored = {receiver.name: [] for receiver in self.receivers}
        for sender in self.senders:
            stored[sender.receiver.name] += sender.stored
        return stored, {receiver.name: receiver.outputs() for receiver in self.receivers}

    def verdict(self):
        return check(*self.evidence())

    def logs(self):
        logs = {receiver.name: receiver.logs() for receiver in self.receivers}
        logs["hub"] = (self.hub.sandbox.state / "hub" / "hub.log").read_text()[-4000:]
        return "\n".join(f"{name}:\n{text}" for name, text in logs.items())

    # The faults. Each takes a receiver, which it need not use.

    def kill_server(self, receiver):
        receiver.kill(receiver.server)
        self._pause(0.3)
        receiver.start()

    def kill_hub(self, _):
        self.hub.kill("pid")

    def kill_broker(self, _):
        self.hub.kill("broker_pid")

    def freeze_path(self, _):
        receiver = next(receiver for receiver in self.receivers if receiver.path)
        eventually(lambda: receiver.server.call("envoy_status")["connected"], 60)
        dialled, began = receiver.path.accepted, time.monotonic()
        receiver.path.freeze()
        eventually(lambda: receiver.path.accepted > dialled, 30)
        self.longest_freeze = max(self.longest_freeze, time.monotonic() - began)

    def block_stdout(self, receiver):
        receiver.server.reading.clear()
        self._pause(4)  # Sometimes past the 3 s in which the relay wants an answer.
        if self.chance.random() < 0.5:
            self.kill_server(receiver)
        receiver.server.reading.set()

    def fill_session_disk(self, receiver):
        fill_disk(receiver.server.process.pid, self.chance.uniform(0, 1.5))

    def fill_broker_disk(self, _):
        fill_disk(eventually(lambda: self.hub.status)["broker_pid"], self.chance.uniform(0, 1.5))

    def skew_clock(self, receiver):
        receiver.kill(receiver.server)
        receiver.start(skew=self.chance.choice([-3600, -30, 30, 3600]))

    def second_server(self, receiver):
        owner = receiver.server
        eventually(lambda: owner.call("envoy_status")["connected"], 60)
        assert "another process" in receiver.start().call("envoy_status")["problem"]
        receiver.kill(owner)

    def recreate_stream(self, _):
        with contextlib.closing(self.hub.admin()) as admin:
            assert admin.api("STREAM.DELETE.ENVOY_NOTIFICATIONS")["success"]

    def clear(self, receiver):
        eventually(lambda: receiver.server.call("envoy_status")["connected"], 60)
        new = receiver.clear()
        self._pause(0.5)  # Senders go on using the old id for a while.
        eventually(lambda: new in self.hub.sessions(), 60)
        receiver.id = new

    def _pause(self, at_most):
        time.sleep(self.chance.uniform(0, at_most))

    def _stored(self):
        return sum(len(sender.stored) for sender in self.senders)

    def _wait(self, condition):
        def failures():
            return [sender.failure for sender in self.senders if sender.failure]

        eventually(lambda: condition() or failures(), 300)
        assert not failures(), failures()
