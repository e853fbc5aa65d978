"""The waits of `send`, `publish` and `wait`. Each says meanwhile what is holding it up."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

from envoy_channel.cli import connect, output, targets
from envoy_channel.net.blocking import run
from envoy_channel.protocol.envelope import Envelope, whole_text
from envoy_channel.protocol.hub_api import HubApi, HubError
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import counted

if TYPE_CHECKING:  # Building the records would slow every command's start.
    from envoy_channel.protocol.records import Origin, Receipt, ResolveRequest, SessionRow

T = TypeVar("T")

FIRST_POLL = 2.0
"""Longer than an idle session takes, so that the usual wait prints nothing."""
LONGEST_POLL = 10.0
IDLE_POLL = 0.25
SECOND_LOOK = 0.1
TIMED_OUT = 3
"""The exit status of a wait that ran out."""

FAILURES = {
    "expired": "the message expired before the session took it",
    "cancelled": "the message was cancelled",
    "lost": "the message was lost from the hub's store; send it again",
    "refused": "the message was refused",
}


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise click.BadParameter(f"give a number of seconds, such as 600, not {text!r}")


timeout_option = click.option(
    "--timeout", type=_seconds, metavar="SECONDS", help="Give up after so long."
)


def failure(receipt: Receipt) -> str | None:
    """Why the message will never reach a model, if that is so."""
    why = FAILURES.get(receipt["state"])
    return f"{why}: {receipt['reason']}" if why and "reason" in receipt else why


class Waiter:
    """Waits of one command, which share a deadline and outlast a restart of the hub."""

    def __init__(self, hub: HubApi, seconds: float) -> None:
        self._hub = hub
        self._deadline = time.monotonic() + seconds
        self._last_said: str | None = None

    def for_receipt(self, sent: Envelope) -> Receipt | None:
        """None if the time runs out."""

        def look(seconds: float) -> Receipt | None:
            receipt = run(self._hub.receipt(sent["event_id"], wait=seconds))
            if receipt["state"] != "stored":
                return receipt
            self._explain(receipt, sent)
            return None

        return self._until(look)

    def for_reply(self, sent: Envelope) -> Envelope | None:
        """None if the time runs out. Raises `EnvoyError` if no reply can come."""
        after = 0

        def look(seconds: float) -> Envelope | None:
            nonlocal after
            page = run(self._hub.replies(sent["event_id"], after=after, wait=seconds))
            receipt = run(self._hub.receipt(sent["event_id"]))
            why = failure(receipt)
            if why:
                raise EnvoyError(why)
            after = page["next_after"]
            for reply in page["replies"]:
                notice = reply.get("notice")
                if notice == "no_reply":
                    raise EnvoyError("the session ended its turn, and said nothing")
                if notice == "last_words":
                    output.note("It sent no reply. These are the last words of its turn:")
                if notice == "last_words" or reply.get("source") != "envoy":
                    return reply
                output.note(whole_text(reply))
            if receipt["state"] == "stored":
                self._explain(receipt, sent)
            return None

        return self._until(look)

    def for_idle(self, address: str, origin: Origin) -> SessionRow | None:
        """None if the time runs out. Raises `EnvoyError` for a session that has closed."""
        question: ResolveRequest = {**origin, "address": address}
        was_idle = False
        speak_at = time.monotonic() + FIRST_POLL

        def look(seconds: float) -> SessionRow | None:
            nonlocal was_idle
            session = run(self._hub.resolve(question)).get("session")
            if session is None or (targets.stopped(session) and not session.get("pending")):
                raise EnvoyError(f"{address} is not running, and no mail waits for it")
            is_idle = session.get("activity", "idle") == "idle" and not session.get("pending")
            # Twice, as a session may confirm its mail a moment before it says that it is busy.
            if is_idle and (was_idle or not seconds):
                return session
            was_idle = is_idle
            if session.get("activity") not in ("idle", "busy") or session.get("wakeable") is False:
                self._say(obstacle(session, {}))
            elif not is_idle and time.monotonic() > speak_at:
                self._say(_work_left(session))
            time.sleep(min(seconds, SECOND_LOOK if is_idle else IDLE_POLL))
            return None

        return self._until(look)

    def _until(self, look: Callable[[float], T | None]) -> T | None:
        """The first result of `look`, which is told for how many seconds it may wait."""
        polls = Backoff(FIRST_POLL, LONGEST_POLL)
        while True:
            left = max(0.0, self._deadline - time.monotonic())
            try:
                found = look(round(min(left, polls.next_pause()), 3))
            except HubError as error:
                if error.refused:
                    raise
                self._say("the hub does not answer")
                time.sleep(min(left, 1.0))
                self._hub = connect.speaker().hub  # After a restart it may have another port.
                found = None
            if found is not None or time.monotonic() >= self._deadline:
                return found

    def _explain(self, receipt: Receipt, sent: Envelope) -> None:
        if receipt["recipient"].startswith("person:"):
            self._say("the person has not read it yet")
        else:
            self._say(obstacle(targets.find(self._hub, receipt["recipient"]), sent))

    def _say(self, why: str) -> None:
        if why != self._last_said:
            output.note(f"Waiting: {why}.")
            self._last_said = why


def _work_left(session: SessionRow) -> str:
    if session.get("activity") == "busy":
        return "the session is busy"
    pending = counted(session.get("pending", 0), "pending message")
    return f"the session is idle, with {pending}; low urgency or a brake can keep mail waiting"


def obstacle(session: SessionRow | None, sent: Envelope) -> str:
    if session is None:
        return "no session holds the role"
    if session.get("signed_off") is False:
        return "the session's server has died; it gets the message once reconnected or resumed"
    if session.get("resumable") is False and targets.stopped(session):
        return "the session is stopped, and has no stored conversation to resume"
    if targets.stopped(session):
        return "the session is stopped, and the message waits for it"
    if session.get("activity") == "dialog":
        return "the session shows a dialog, which someone has to answer"
    if session.get("wakeable") is False:
        return f"the session cannot be woken: {session.get('note') or 'no route works'}"
    if session.get("activity") == "busy":
        return "the session is busy"
    if sent.get("urgency") == "low":
        return "low urgency wakes nobody, so the message comes with the session's next turn"
    return str(session.get("note") or "the session's model has not answered yet")
