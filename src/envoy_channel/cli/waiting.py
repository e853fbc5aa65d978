"""Waits for a message's receipt, and says meanwhile what holds the message up."""

import time

from envoy_channel.cli import connect, output, sessions, targets
from envoy_channel.net.blocking import run
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubApi, HubError

FIRST_POLL = 2.0
"""Longer than an idle session takes, so that the usual wait prints nothing."""
LONGEST_POLL = 30.0


def for_receipt(listener: HubApi, sent: Json, seconds: float) -> Json:
    """Still `stored` if the time runs out."""
    deadline, poll, said = time.monotonic() + seconds, FIRST_POLL, None
    receipt: Json = {"event_id": sent["event_id"], "state": "stored"}
    while True:
        wait = round(min(max(0.0, deadline - time.monotonic()), poll), 3)
        try:
            receipt = run(listener.receipt(sent["event_id"], wait=wait))
            if receipt["state"] != "stored":
                return receipt
            rows = (r for r in sessions.fetch(listener) if r["session_id"] == receipt["recipient"])
            why, poll = obstacle(next(rows, None), sent), min(2 * poll, LONGEST_POLL)
        except HubError as error:
            if 0 < error.status < 500:
                raise
            time.sleep(min(wait, 1.0))
            listener = connect.listener()  # A hub that has restarted may be on another port.
            why = "the hub does not answer"
        if why != said:
            output.note(f"Waiting: {why}.")
            said = why
        if time.monotonic() >= deadline:
            return receipt


def obstacle(session: Json | None, sent: Json) -> str:
    if session is None:
        return "no session holds the role"
    if session.get("signed_off") is False:
        return "the session's server has died; it gets the message once reconnected or resumed"
    if session.get("resumable") is False and targets.stopped(session):
        return "the session is stopped, and has no stored conversation to resume"
    if targets.stopped(session):
        return "the session is stopped, and gets the message when it is resumed"
    if session.get("activity") == "dialog":
        return "the session shows a dialog, which someone has to answer"
    if session.get("wakeable") is False:
        return f"the session cannot be woken: {session.get('note') or 'no route works'}"
    if session.get("activity") == "busy":
        return "the session is busy"
    if sent.get("urgency") == "low":
        return "low urgency wakes nobody, so the message comes with the session's next turn"
    return str(session.get("note") or "the session's model has not answered yet")
