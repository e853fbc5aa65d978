"""`claude-envoy tail`: a bystander on the bus. It answers nothing, so it takes nobody's mail."""

import logging
import os
import time
from functools import partial

import anyio
import click
from nats.aio.msg import Msg

from envoy_channel.cli import connect, output
from envoy_channel.protocol import envelope, subjects
from envoy_channel.session.bus import SessionBus
from envoy_channel.session.hub_client import HubClient
from envoy_channel.settings.outcomes import Deployment
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import first_to_end
from envoy_channel.util.text import head, one_line


@click.command()
@click.argument("topics", nargs=-1)
@click.option("--count", "-n", type=click.IntRange(1), help="Stop after this many messages.")
@output.json_option
def tail(topics: tuple[str, ...], count: int | None, as_json: bool) -> None:
    """Print messages as they pass, one a line: all of them, or those on TOPICS.

    In a topic, * stands for one word and > for all the rest, as in 'github.acme.app.pr.7.>'.
    """
    named = [subjects.rooted(topic) for topic in topics]
    everything = subjects.ROOT + ">"
    patterns = [everything] if not named or everything in named else subjects.expand(named)
    logging.basicConfig(format="claude-envoy: %(message)s")
    anyio.run(_Watch(patterns, count, as_json).run)


class _CommandLink(HubClient):
    """A command may read another settings file than a session does."""

    async def deployment(self, *, failed: Deployment | None = None) -> Deployment:
        found = await anyio.to_thread.run_sync(partial(connect.deployment, inbound=True))
        if found.inbound_off:
            raise EnvoyError(found.inbound_off)
        if found.has_gate:  # To hear any topic, in return for hearing no mail.
            return found._replace(nats_urls=(f"{found.nats_urls[0]}?watch",))
        return found


class _Watch:
    """Prints what passes on `patterns`, until it has printed `count` messages."""

    def __init__(self, patterns: list[str], count: int | None, as_json: bool) -> None:
        self._patterns = patterns
        self._left = count
        self._as_json = as_json
        self._finished = anyio.Event()
        self._failure: Exception | None = None

    async def run(self) -> None:
        has_connected = False

        def bus_changed() -> None:
            nonlocal has_connected
            if bus.connected:
                has_connected = True
                logging.disable(logging.NOTSET)
                output.note(f"Watching {' '.join(self._patterns)}")
            elif not has_connected:  # Afterwards the bus says so, and tries again.
                self._finish(EnvoyError(bus.problem))

        logging.disable()
        bus = SessionBus(_CommandLink(os.environ), "claude-envoy-tail", bus_changed)
        for pattern in self._patterns:
            await bus.subscribe(pattern, partial(self._show, pattern))
        await first_to_end(bus.run, self._finished.wait)
        if self._failure:
            raise self._failure

    async def _show(self, pattern: str, message: Msg) -> None:
        subject = message.subject
        # Each pattern that matches brings a copy, and the relay repeats what has passed already.
        first = next(p for p in self._patterns if subjects.overlap(p, subject))
        if pattern != first or subject.startswith(subjects.RELAYS) or self._finished.is_set():
            return
        reading = envelope.read(message.data)
        try:
            if self._as_json:
                output.show_json({"subject": subject, "envelope": reading.envelope}, indent=False)
            else:
                output.say(_line(subject, reading))
        except OSError as error:
            self._finish(error)
        if self._left is not None:
            self._left -= 1
            if not self._left:
                self._finish()

    def _finish(self, error: Exception | None = None) -> None:
        if not self._finished.is_set():
            self._failure = error
            self._finished.set()


def _line(subject: str, reading: envelope.Reading) -> str:
    message = reading.envelope
    known_as = message.get("from_address") or message.get("source_session")
    sender = known_as or message.get("source") or "unknown"
    summary = "(not an envelope)" if reading.unreadable else message.get("payload_summary", "")
    fields = (time.strftime("%X"), subject.removeprefix(subjects.ROOT), f"{sender}:", summary)
    return "  ".join(head(one_line(field), 400) for field in fields)
