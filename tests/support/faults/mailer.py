"""Sends the mixed mail of a run on default settings, and remembers what it was told."""

import contextlib
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

from support.faults.common import InsistentClient
from support.faults.reader import body
from support.faults.receipt_checker import Stored

KINDS = {"plain": 55, "flood": 12, "quiet": 6, "urgent": 6, "role": 5, "event": 15, "long": 1}
"""How often each kind of message is sent."""
LONG = 12_000
"""Characters: more than a hook can carry."""


def topic_of(session):
    return f"notifications.team.{session.name}"


def role_of(session):
    return f"{session.name}-role"


class Mailer:
    """Writes to a session by id, name, role and topic; if it `shares_name`, by that name only."""

    def __init__(self, sandbox, hub, seed):
        self.stored = []
        self._hub = hub
        self._chance = random.Random(seed)
        self._numbers = itertools.count()
        self._delivered_at = {}
        self._thread = sandbox.keep(ThreadPoolExecutor(1))
        self._client = sandbox.keep(contextlib.closing(InsistentClient(hub)))

    def start_sending(self, sessions, count, seconds):
        """Spread `count` messages over about `seconds`. Returns a future."""

        def send_all():
            for _ in range(count):
                [kind] = self._chance.choices(list(KINDS), KINDS.values())
                self.send(self._chance.choice(sessions), kind)
                time.sleep(self._chance.uniform(0, 2 * seconds / count))

        return self._thread.submit(send_all)

    def send(self, session, kind="plain"):
        number = next(self._numbers)
        sender = "noisy" if kind == "flood" else f"peer-{self._chance.randrange(50)}"
        fields = {"source": "agent", "source_session": sender}
        fields["message"] = body(number, LONG if kind == "long" else 60)
        if kind == "quiet":
            fields["urgency"] = "low"
        elif kind == "urgent":
            fields["urgency"] = self._chance.choice(["high", "blocking"])
        topics = {"event": topic_of(session), "role": f"notifications.role.{role_of(session)}"}
        if kind in topics and not session.shares_name:
            answer = self._client.post("publish", {**fields, "topic": topics[kind]})
        else:
            by_name = session.shares_name or self._chance.random() < 0.5
            target = session.name if by_name else session.id
            answer = self._client.post("send", {**fields, "target_session": target})
        event_id = None if kind == "event" and not session.shares_name else answer["event_id"]
        self.stored.append(Stored(number, frozenset([session.name]), event_id, kind))
        return self.stored[-1]

    def delivered_at(self):
        """When the hub called each message `delivered`, by event id."""
        for message in list(self.stored):
            if message.event_id and message.event_id not in self._delivered_at:
                receipt = self._hub.receipt(message.event_id)
                if receipt["state"] == "delivered":
                    self._delivered_at[message.event_id] = receipt["settled_at"] / 1000
        return self._delivered_at
