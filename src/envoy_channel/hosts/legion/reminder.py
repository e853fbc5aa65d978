"""Runs the rules in `stall`: follows the turns, keeps the timer and sends what is due.

Every wait here (for the daemon, the bridge or the listener) gives Claude Code time to start or end
a turn. So each such event starts a new *moment*, and work begun in an earlier moment gives up when
it resumes. It is not cancelled: a reminder's own turn starts while its write awaits the answer.
"""

import math
import uuid
from collections import deque
from dataclasses import replace
from typing import NamedTuple, Protocol

import anyio

from envoy_channel.hosts.legion import notices
from envoy_channel.hosts.legion.claim import Claim
from envoy_channel.hosts.legion.environment import PaneLimits
from envoy_channel.hosts.legion.log import log
from envoy_channel.hosts.legion.stall import Input, Next, Stall, StallState
from envoy_channel.hosts.legion.stall_file import StallFile
from envoy_channel.protocol.http import Json
from envoy_channel.protocol.hub_api import HubError
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.tasks import Flag

LINES_KEPT = 32
_NO_HOLDER = ("unclaimed", "holder_lapsed")


class ReminderParts(Protocol):
    """What the reminder reaches. Each call may raise `EnvoyError`."""

    async def own_record(self) -> Json | None: ...

    async def tell_worker(self, text: str) -> bool:
        """Returns once the model has `text`; False if this pane has no inbox."""

    async def tell_architect(self, record: Json | None, stall: Stall) -> None: ...


class _Timer(NamedTuple):
    deadline: float
    text: str


class Reminder:
    """Owns a worker's `Stall` and the one timer that may be running for it."""

    def __init__(self, file: StallFile, limits: PaneLimits, surroundings: ReminderParts) -> None:
        self._claim: Claim | None = None
        self.stall = file.load()
        self._file = file
        self._limits = limits
        self._surroundings = surroundings
        self._moment = 0
        self._timer: _Timer | None = None
        self._timer_changed = Flag()
        self._turn_running = False
        self._blocked = False
        self._last_reminder: str | None = None
        self._our_lines: deque[str] = deque(maxlen=LINES_KEPT)

    async def run(self) -> None:
        """Send timed reminders until cancelled."""
        async with anyio.create_task_group() as tasks:
            while True:
                self._timer_changed.clear()
                timer = self._timer
                with anyio.CancelScope(deadline=timer.deadline if timer else math.inf):
                    await self._timer_changed.wait()
                if timer and timer is self._timer:
                    self._timer = None
                    tasks.start_soon(self._remind, self._moment, timer.text)

    def watch(self, claim: Claim) -> None:
        """Turns count only from now on, and never an architect's."""
        self._claim = claim

    def note_line(self, text: str) -> None:
        """Call before writing `text` to the inbox, so that it is not taken for an assignment."""
        self._our_lines.append(text)

    def prompt_submitted(self, prompt: str) -> None:
        if not self._watching:
            return
        self._new_moment()
        self._turn_running = True
        if prompt == self._last_reminder:
            return
        if prompt in self._our_lines:
            self._our_lines.remove(prompt)
            self.apply(Input.INBOUND_EVENT)
        else:
            self.apply(Input.ASSIGNMENT)

    def apply(self, happened: Input) -> None:
        if not self._watching:
            return
        if happened is Input.PHASE_CLOSED:
            self._new_moment()
        self._set(self.stall.after(happened))

    async def turn_ended(self, message: str, *, failed: bool) -> str | None:
        """The reminder to continue the turn with, if one is due at once."""
        if not self._watching:
            return None
        moment = self._new_moment()
        self._turn_running = False
        self._set(self.stall.settled(message))
        # One block a run at most: the daemon learns nothing until the run ends.
        step = self.stall.next_step(may_block=not (failed or self._blocked))
        self._blocked = False
        text = notices.reminder(message)
        if step is Next.WAITING_TIMER:
            self._arm(self._limits.waiting, text)
        elif step is Next.REMINDER_TIMER:
            self._arm(self._limits.reminder, text)
        elif step is Next.REMIND_NOW and self._ours(await self._record()) and self._still(moment):
            self._blocked = True
            self.apply(Input.REMINDED)
            return text
        return None

    async def booted(self, recreated_notice: str | None) -> None:
        """Pick up where the last launch left off, and give the notice if this launch has not."""
        # A turn that has begun since the claim will set the right timer when it ends.
        if self._watching and self._still(0):
            self._arm(self._limits.resume, notices.REMINDER)
        already_sent = self.stall.recreated_notice_sent
        # Saved first: a notice lost in a crash does less harm than one that comes twice.
        self._set(replace(self.stall, recreated_notice_sent=recreated_notice is not None))
        if recreated_notice is not None and not already_sent:
            self.note_line(recreated_notice)
            await self._write(recreated_notice, "the notice about the workspace")

    @property
    def _watching(self) -> bool:
        return self._claim is not None and not self._claim.is_architect

    def _set(self, stall: Stall) -> None:
        if stall != self.stall:
            self.stall = stall
            self._file.save(stall)

    def _new_moment(self) -> int:
        self._timer = None
        self._timer_changed.set()
        self._moment += 1
        return self._moment

    def _still(self, moment: int) -> bool:
        """Whether the worker has been idle with its phase open ever since `moment`."""
        return (
            moment == self._moment
            and not self._turn_running
            and self.stall.state is not StallState.CLOSED
        )

    def _arm(self, seconds: float, text: str) -> None:
        self._new_moment()
        self._timer = _Timer(anyio.current_time() + seconds, text)

    async def _remind(self, moment: int, text: str) -> None:
        if not self._still(moment):
            return
        record = await self._record()
        if not (self._ours(record) and self._still(moment)):
            return
        moment = self._new_moment()
        self.apply(Input.REMINDED)
        counted = self.stall
        self._last_reminder = text
        written = await self._write(text, "the phase reminder")
        if written is False:
            if (self.stall.state, self.stall.count) == (counted.state, counted.count):
                self._set(self.stall.counting(counted.count - 1))
            if self._still(moment):
                self._arm(self._limits.reminder, text)
        elif written and self.stall.count >= self._limits.architect_after:
            await self._report(record)

    async def _write(self, text: str, what: str) -> bool | None:
        """Whether the model took `text`; None if there is no inbox to try again."""
        try:
            if await self._surroundings.tell_worker(text):
                return True
        except EnvoyError as error:
            log.warning("could not deliver %s: %s", what, error)
            return False
        log.warning("could not deliver %s: LEGION_CLAUDE_INBOX is not set", what)
        return None

    async def _record(self) -> Json | None:
        try:
            return await self._surroundings.own_record()
        except EnvoyError as error:
            log.debug("reminding without the issue's record: %s", error)
            return None

    def _ours(self, record: Json | None) -> bool:
        """Only a record that shows the phase to be another's holds a reminder back."""
        return record is None or (self._claim is not None and self._claim.works(record))

    async def _report(self, record: Json | None) -> None:
        if self.stall.reported:
            return
        key = self.stall.report_key or str(uuid.uuid4())
        self._set(replace(self.stall, report_key=key))
        try:
            await self._surroundings.tell_architect(record, self.stall)
        except EnvoyError as error:
            absent = isinstance(error, HubError) and error.body.get("reason") in _NO_HOLDER
            (log.debug if absent else log.warning)("could not tell the architect: %s", error)
            return
        if self.stall.report_key == key:
            self._set(replace(self.stall, reported=True))
