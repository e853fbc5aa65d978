"""What the two runs on default settings share: mail flows, one thing happens, and so on."""

import contextlib
import os
import random
import signal
import time
from collections import Counter

import httpx

from support.faults.mailer import Mailer
from support.faults.receipt_checker import check
from support.hub import Hub
from support.sandbox import eventually


class DefaultRun:
    """A subclass has `sessions`, `readings`, `speak`, and a method for each of its `KINDS`."""

    KINDS = ()

    def __init__(self, sandbox, seed):
        self.chance = random.Random(seed)
        self.faults = Counter()
        self.hub = Hub(sandbox)
        self.mailer = Mailer(sandbox, self.hub, seed)
        self.sessions = []
        self.diary = []
        """When each thing happened, to print beside a message that breaks the promise."""

    def plan(self, count):
        """`count` faults, with every kind as often as any other, in a random order."""
        return self.chance.sample([self.KINDS[n % len(self.KINDS)] for n in range(count)], count)

    def strike(self, kind, messages):
        """Send that many more, and cause the fault while they flow."""
        sending = self.mailer.start_sending(self.sessions, messages, seconds=1)
        self.pause(0.6)
        session = self.chance.choice(self.sessions)
        self.diary.append((time.time(), f"{kind} on {session.name}, route {session.route}"))
        getattr(self, kind)(session)
        sending.result()
        self.faults[kind] += 1

    def settle(self, patience=45):
        """The verdict, once all is in order or nothing has improved for `patience` seconds.

        Quiet mail waits for a turn, so the person says a word now and then. The patience outlasts
        the pause between two digests.
        """
        fewest = None
        while True:
            verdict = self.verdict()
            owed = verdict.lost + verdict.unconfirmed
            if fewest is None or owed < fewest:
                fewest = owed
                deadline = time.monotonic() + patience
            if not owed or time.monotonic() >= deadline:
                return verdict
            for session in self.sessions:
                self.speak(session)
            time.sleep(1)

    def verdict(self):
        delivered_at = self.mailer.delivered_at()  # First, so that no reading can be missed.
        return check(self.mailer.stored, self.readings(), delivered_at)

    def culprits(self):
        """A line for each of the first messages that break the promise."""
        delivered_at = self.mailer.delivered_at()
        readings = self.readings()
        given = {number for reading in readings for number in reading.numbers}
        lines = []
        for message in self.mailer.stored:
            own = [r for r in readings if message.number in given and message.number in r.numbers]
            own = [reading._replace(numbers={message.number}) for reading in own]
            if not check([message], own, delivered_at).kept_the_promise:
                receipt = message.event_id and self.hub.receipt(message.event_id)
                lines.append(f"{message}\n  receipt: {receipt}\n  given: {own}")
                if receipt:
                    lines += self._around(receipt.get("settled_at", receipt["stored_at"]) / 1000)
            if len(lines) > 100:
                break
        return lines

    def _around(self, moment):
        near = sorted((at, what) for at, what in list(self.diary) if abs(at - moment) < 3)
        return [f"  {at - moment:+.3f} s  {what}" for at, what in near]

    def logs(self):
        hub_log = (self.hub.sandbox.state / "hub" / "hub.log").read_text()[-4000:]
        own_logs = [f"{session.name}:\n{session.log()}" for session in self.sessions]
        return "\n".join([*self.culprits(), str(self.hub.sessions()), *own_logs, hub_log])

    def wait_until_running(self, session_id):
        def running():
            with contextlib.suppress(AssertionError, httpx.TransportError):
                row = self.hub.sessions().get(session_id)
                return row and row.get("activity") != "stopped"

        eventually(running, 90)

    def pause(self, at_most):
        time.sleep(self.chance.uniform(0, at_most))

    # Faults of the hub. Like all faults they take a session, which they need not use.

    def kill_hub(self, _):
        self.hub.kill("pid")

    def kill_broker(self, _):
        self.hub.kill("broker_pid")

    def kill_keeper(self, _):
        keeper = self.hub.status["keeper_pid"]
        os.kill(keeper, signal.SIGKILL)
        eventually(lambda: (self.hub.status or {}).get("keeper_pid", keeper) != keeper, 90)
        eventually(self.hub.healthy, 60)
