"""Whether a worker owes the daemon a completion, and what the end of a turn calls for.

An assignment opens the phase, and only a successful `legion` call closes it. In between the worker
may say that it is waiting, or hand its pod over for an update. `count` is the number of reminders
since the worker last showed a sign of work. No I/O and no clock: `reminder` runs these rules.
"""

import re
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

from envoy_channel.util.text import head

LAST_MESSAGE_LENGTH = 500

# Punctuation before the word stops at a line break, or a run of blank lines would take square time.
_WAITING = re.compile(r"(?<![^\n\r\u2028\u2029])[^\w\n\r\u2028\u2029]*WAITING\b", re.ASCII)


class StallState(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    WAITING = "waiting"
    AWAITING_UPDATE = "awaiting-update"


class Input(Enum):
    ASSIGNMENT = auto()
    INBOUND_EVENT = auto()
    TOOL_CALL = auto()
    PHASE_CLOSED = auto()
    UPDATE_ANSWERED = auto()
    REMINDED = auto()
    SAID_WAITING = auto()


class CountRule(Enum):
    ZERO = auto()
    KEEP = auto()
    ADD_ONE = auto()


_UNFINISHED = (StallState.OPEN, StallState.WAITING, StallState.AWAITING_UPDATE)

# A pair of input and state that is not listed changes nothing.
TRANSITIONS: dict[Input, dict[StallState, tuple[StallState, CountRule]]] = {
    Input.ASSIGNMENT: dict.fromkeys(StallState, (StallState.OPEN, CountRule.ZERO)),
    Input.INBOUND_EVENT: dict.fromkeys(_UNFINISHED, (StallState.OPEN, CountRule.ZERO)),
    Input.TOOL_CALL: {state: (state, CountRule.ZERO) for state in StallState},
    Input.PHASE_CLOSED: dict.fromkeys(StallState, (StallState.CLOSED, CountRule.ZERO)),
    Input.UPDATE_ANSWERED: dict.fromkeys(
        (StallState.OPEN, StallState.WAITING), (StallState.AWAITING_UPDATE, CountRule.ZERO)
    ),
    Input.REMINDED: dict.fromkeys(_UNFINISHED, (StallState.OPEN, CountRule.ADD_ONE)),
    Input.SAID_WAITING: {StallState.OPEN: (StallState.WAITING, CountRule.KEEP)},
}


class Next(Enum):
    """What follows the end of a turn."""

    NOTHING = auto()
    WAITING_TIMER = auto()
    REMINDER_TIMER = auto()
    REMIND_NOW = auto()


@dataclass(frozen=True)
class Stall:
    state: StallState = StallState.CLOSED
    count: int = 0
    reported: bool = False
    """Whether the architect has been told of this run of reminders."""
    report_key: str = ""
    """Makes every attempt to tell the architect the same message."""
    last_message: str = ""
    recreated_notice_sent: bool = False

    def after(self, happened: Input) -> "Stall":
        if self.state not in TRANSITIONS[happened]:
            return self
        state, rule = TRANSITIONS[happened][self.state]
        count = {CountRule.ZERO: 0, CountRule.KEEP: self.count, CountRule.ADD_ONE: self.count + 1}[
            rule
        ]
        return replace(self, state=state).counting(count)

    def counting(self, count: int) -> "Stall":
        if count:
            return replace(self, count=count)
        return replace(self, count=0, reported=False, report_key="")

    def settled(self, message: str) -> "Stall":
        """After a turn that ended with `message`."""
        if self.state is StallState.CLOSED:
            return self
        stall = replace(self, last_message=head(message, LAST_MESSAGE_LENGTH, ""))
        return stall.after(Input.SAID_WAITING) if _WAITING.search(message) else stall

    def next_step(self, *, may_block: bool) -> Next:
        if self.state in (StallState.CLOSED, StallState.AWAITING_UPDATE):
            return Next.NOTHING
        if self.state is StallState.WAITING:
            return Next.WAITING_TIMER
        return Next.REMIND_NOW if may_block and not self.count else Next.REMINDER_TIMER
