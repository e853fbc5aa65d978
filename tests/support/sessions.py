"""A `Session` in a thread of the test's own process, for tests that play the route themselves."""

import contextlib

import anyio
import anyio.from_thread
import pytest

from envoy_channel.session.session import Session
from support import tool_results
from support.hub import Hub
from support.sandbox import eventually

ON_BOTH = pytest.mark.parametrize("listener", ["legion", "hub"], indirect=True)


class HubAsListener:
    """The local hub, with as much of the Legion stand-in's interface as a real server can have."""

    __slots__ = ("_hub", "env")  # So that no test sets one of the stand-in's switches in vain.

    def __init__(self, sandbox):
        self.env = {}
        self._hub = Hub(sandbox)

    def send(self, session_id, text, **fields):
        return self._hub.send(session_id, text, **fields)["event_id"]

    def publish(self, topic, text, **fields):
        self._hub.publish(topic, text, **fields)

    def wait_held(self, event_id):
        """To a sender, held mail is still stored."""
        assert self._hub.receipt(event_id)["state"] == "stored"

    def wait_done(self, event_id):
        eventually(lambda: self._hub.receipt(event_id, wait=1)["state"] == "delivered")

    @property
    def entries(self):
        rows = self._hub.sessions().items()
        return {name: row for name, row in rows if row.get("activity") != "stopped"}

    @property
    def topics(self):
        return {name: set(row["topics"]) for name, row in self.entries.items()}

    @property
    def roles(self):
        rows = self._hub.sessions().values()
        return {role: row["session_id"] for row in rows for role in row["roles"]}


class Hosted:
    """With `deliver`, a route shows and confirms everything; otherwise the test takes the mail."""

    def __init__(self, sandbox, session_id, env, *, paced=False, deliver=True, name=None):
        self.shown = []
        self._paced = paced
        self._stack = sandbox.keep(contextlib.ExitStack())
        self._portal = self._stack.enter_context(anyio.from_thread.start_blocking_portal())
        self._stack.callback(self._portal.call, self._portal.stop, True)
        self.session = self.do(
            lambda: Session(
                sandbox.environment(env),
                session_id=session_id,
                title=name or "test",
                given=bool(name),
                directory=str(sandbox.project),
                data_dir=str(sandbox.data),
                paced=paced,
            )
        )
        self.mailbox = self.session.mailbox
        self._running = self._portal.start_task_soon(self.session.run)
        if deliver:
            self.start_delivering()

    def do(self, function, *arguments, **options):
        """Call `function`, plain or async, on the session's thread."""
        return self._portal.call(lambda: function(*arguments, **options))

    def ready(self):
        self.do(self.session.started)
        return self

    def start_delivering(self):
        async def deliver():
            while True:
                await self.mailbox.wait_for_waking_mail()
                batch = self.mailbox.take(9000) if self._paced else self.mailbox.take(most=1)
                if batch:
                    self.shown.append(batch.text)
                    await self.mailbox.confirm(batch)

        self._portal.start_task_soon(deliver)

    def call(self, name, /, **arguments):
        return tool_results.parse(name, self.call_for_text(name, **arguments))

    def call_for_text(self, name, /, **arguments):
        from envoy_channel.mcp_server.tools import TOOLS

        tool = next(tool for tool in TOOLS if tool.name == name)
        text, batch = self.do(tool.call, self.session, arguments)
        if batch:
            self.do(self.mailbox.confirm, batch)
        return text

    def take_one(self):
        return self.do(self.mailbox.take, most=1)

    def statistics(self):
        return self.do(self.mailbox.statistics)

    def cards(self, text=""):
        return [card for card in list(self.shown) if text in card]

    def wait_for(self, text):
        return eventually(lambda: self.cards(text))[0]

    def wait_pending(self, count):
        """For as long as messages keep coming: a flood takes its time on a busy machine."""
        while (pending := self.statistics().pending) != count:
            eventually(lambda before=pending: self.statistics().pending != before, 60)

    def heartbeat(self, listener):
        """Have it register now, and wait until it has."""
        before = len(listener.registrations)
        for count in (1, 2):  # The second starts only when the first is wholly done.
            self.do(self.session.connection.register_soon)
            eventually(lambda count=count: len(listener.registrations) >= before + count)

    def stop(self):
        assert not self._running.done(), self._running.exception()
        self._stack.close()
