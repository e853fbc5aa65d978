"""What a pane says on its own: to its worker, and about its worker to the architect."""

import json
import re
from typing import NamedTuple

from envoy_channel.hosts.legion.claim import Claim
from envoy_channel.hosts.legion.stall import Stall
from envoy_channel.protocol import subjects
from envoy_channel.protocol.http import Json

REMINDER = (
    "Your Legion phase is still open: handoff_complete has not succeeded since your assignment. "
    "If the work is done, call mcp__legion__legion with op handoff_complete now. If you are "
    "waiting for something, reply with a line that starts with WAITING and names it, and you will "
    "be left alone for a while. Otherwise carry on. This reminder follows every turn until the "
    "phase is closed."
)
_CALL_AS_TEXT = re.compile(
    r"<(?:[\w-]+:)?(?:function_calls\b|invoke\s+name\s*=|parameter\s+name\s*=)", re.ASCII
)


class Report(NamedTuple):
    topic: str
    message: str
    payload: str
    key: str


def reminder(last_message: str) -> str:
    if _CALL_AS_TEXT.search(last_message):
        return f"Your last message holds a tool call written as text, which did not run. {REMINDER}"
    return REMINDER


def workspace_recreated(issue: str, *, restored: bool) -> str:
    loss = (
        "Your unpushed changes to tracked files were put back, but scratch files, ignored files "
        "and running processes are gone."
        if restored
        else "Work that you had not pushed is gone."
    )
    return (
        f"Your workspace was rebuilt from what was pushed to legion/{issue}, or from the default "
        f"branch if nothing was. {loss} Check the workspace and reread the last handoff before "
        "you go on."
    )


def stalled(project: str, claim: Claim, record: Json | None, stall: Stall) -> Report:
    phase = (record or {}).get("phase") or "unknown"
    payload = {
        "issue": claim.issue,
        "role": claim.role,
        "phase": phase,
        "reminders": stall.count,
        "lastMessage": stall.last_message,
    }
    message = (
        f"The {claim.role} of {claim.issue} has left {stall.count} reminders unanswered, with the "
        f"phase {phase} still open. Its last message: "
        + json.dumps(stall.last_message, ensure_ascii=False)
    )
    topic = subjects.role(claim.architect_role(project, record))
    return Report(topic, message, json.dumps(payload, ensure_ascii=False), stall.report_key)
