"""Gives a session, and each subagent, what people wrote to it in the last 72 hours.

The model's first request waits for this hook. So it prints by a deadline whatever Dispatch does,
and leaves a slow `!command` to the refresher.
"""

from __future__ import annotations

import os
import time

from envoy_channel.hosts.claude_code.hooks import dispatch_access
from envoy_channel.hosts.claude_code.hooks.event import HookEvent, log, print_context
from envoy_channel.settings import dispatch
from envoy_channel.settings.outcomes import DispatchServer, Local, Off
from envoy_channel.util.errors import EnvoyError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from envoy_channel.hosts.claude_code.hooks.answers_list import AnswersReport

DEADLINE = 0.8
"""Seconds from the start of the process."""
LEAST_WAIT = 0.15
GRACE = 0.05
"""After printing, a late answer may still fill the cache for the next hook."""


class _Clock:
    """Seconds since this process started, which on a busy machine is long before it ran."""

    def __init__(self) -> None:
        self.began = _process_age()
        self._zero = time.monotonic() - self.began
        self.deadline = max(DEADLINE, self.began + LEAST_WAIT)

    def now(self) -> float:
        return time.monotonic() - self._zero

    def left(self) -> float:
        return self.deadline - self.now()


def main(argv: list[str]) -> int:
    clock = _Clock()
    try:
        _run(HookEvent.read(), clock)
    except (EnvoyError, OSError) as error:
        log(error)
    return 0


def _run(event: HookEvent, clock: _Clock) -> None:
    env = event.env
    name = event.require("hook_event_name")
    session_id = event.require("session_id")
    found = dispatch.resolve(env, event.project, run_commands=False)
    hub = dispatch_access.running_hub(env) if isinstance(found, Local) else None
    if (isinstance(found, Local) and hub is None) or (isinstance(found, Off) and not found.error):
        return
    from envoy_channel.hosts.claude_code.hooks.answers_list import AnswersList, AnswersReport

    answers = AnswersList(env, session_id)
    reading = None
    if isinstance(found, Off):
        report = None
        if found.awaiting_token:
            from envoy_channel.hosts.claude_code.hooks import answers_refresh

            report = answers_refresh.await_report(answers, event.project, found.url, clock.left())
        why = "the command for its token is still running" if found.awaiting_token else found.why
        report = report or answers.after_failure(found.url, why)
    elif isinstance(found, DispatchServer):
        reading = _Reading(answers.read, found)
        late = f"Dispatch at {found.url} did not answer in time"
        report = reading.wait(clock.left()) or answers.after_failure(found.url, late)
    else:
        assert hub is not None
        late = "the local hub did not answer in time"
        report = _Reading(answers.read_local, hub).wait(clock.left()) or AnswersReport(notice=late)

    if report.text:
        print_context(name, report.text)
    if report.notice:
        log(report.notice)
    printed = clock.now()
    if reading:
        reading.wait(clock.left() + GRACE)
    if path := env.get("ENVOY_ANSWERS_TIMING_FILE"):
        _record_timing(path, began=clock.began, printed=printed, ended=clock.now())


class _Reading:
    """A read that goes on after its caller has stopped waiting."""

    def __init__(
        self, read: Callable[[DispatchServer], AnswersReport], server: DispatchServer
    ) -> None:
        import threading

        self._reports: list[AnswersReport] = []
        self._thread = threading.Thread(
            target=lambda: self._reports.append(read(server)), daemon=True
        )
        self._thread.start()

    def wait(self, seconds: float) -> AnswersReport | None:
        self._thread.join(max(0.0, seconds))
        return self._reports[0] if self._reports else None


def _process_age() -> float:
    try:
        with open("/proc/self/stat", "rb") as file:
            ticks = int(file.read().rpartition(b")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    except (OSError, AttributeError, IndexError, ValueError):
        age = -1.0
    # Without a believable figure, the processor time used so far is the nearest one.
    return age if 0 <= age < 5 else time.process_time()


def _record_timing(path: str, **seconds: float) -> None:
    import json

    with open(path, "w") as file:
        json.dump({name: round(value * 1000) for name, value in seconds.items()}, file)
