"""Announces a commit's checks once they have settled.

Everything it knows is in a bucket that all hubs share, and it compares no clocks: a hub announces
a result after it has itself seen the record stay unchanged for a while. The record stays marked
until that is done, so that any hub can finish what a dead one began.
"""

import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

import anyio
from anyio.abc import TaskGroup
from pydantic import BaseModel

from envoy_channel.hub.services import Services
from envoy_channel.hub.tasks import persist
from envoy_channel.hub.webhooks.events import Event
from envoy_channel.hub.webhooks.github.checks import MAX_RUNS, Checks
from envoy_channel.hub.webhooks.github.translate import Delivery
from envoy_channel.hub.webhooks.records import Records
from envoy_channel.util.errors import Refusal

SWEEP_SECONDS = 5.0
POLL_SECONDS = 1.0
MARKS = "marks"
LOGS = 3
"""How many failed jobs have the end of their log on the card."""
LOG_SECONDS = 5.0
"""How long an announcement waits for them."""

LogReader = Callable[[str, int], Awaitable[str]]
"""From a repository and a job's id to the end of its log, or to nothing."""

log = logging.getLogger(__name__)


class MarkedRecords(BaseModel):
    """The records that may have something to announce: few, and so all under one key."""

    version: Literal[1] = 1
    stamps: dict[str, str] = {}
    """By record. Marking it again gives it a new one."""

    def remove(self, key: str, stamp: str) -> None:
        if self.stamps.get(key) == stamp:
            del self.stamps[key]


class Settler:
    """Owns the stored checks of every commit, and watches those with something to announce."""

    def __init__(
        self,
        services: Services,
        tasks: TaskGroup,
        publish: Callable[[str, Event], Awaitable[None]],
        read_log: LogReader,
    ) -> None:
        self._checks = Records(services.bucket("checks"), Checks)
        self._marks = Records(services.bucket("settling"), MarkedRecords)
        self._tasks = tasks
        self._publish = publish
        self._read_log = read_log
        self._watched: set[str] = set()
        tasks.start_soon(persist, "looking for settled checks", self._sweep)

    async def observe(self, deliveries: Sequence[Delivery], *, announce_now: bool = False) -> None:
        """Store what some events say about the checks of one commit, their `checked_commit`."""

        def change(checks: Checks) -> None:
            for delivery in deliveries:
                checks.observe(delivery)
            if len(checks.runs) + len(checks.statuses) > MAX_RUNS:
                raise Refusal(413, f"a commit can have at most {MAX_RUNS} checks")

        blank = Checks(repo=deliveries[0].repo, sha=deliveries[0].checked_commit)
        checks = await self._checks.update(blank.key, blank, change)
        if announce_now:
            for number in checks.due():
                await self._announce(checks, number)
        elif checks.wait() is not None:
            await self._mark(blank.key)

    async def _mark(self, key: str) -> None:
        # After the record is written, so a watcher that read it too early cannot remove the mark.
        stamp = {key: uuid.uuid4().hex}
        await self._marks.update(MARKS, MarkedRecords(), lambda marks: marks.stamps.update(stamp))
        self._watch(key)

    async def _stamps(self) -> dict[str, str]:
        marks, _ = await self._marks.get(MARKS)
        return marks.stamps if marks else {}

    async def _sweep(self) -> None:
        """Take up the marks that this hub left before a restart, or that another hub leaves."""
        for key in await self._stamps():
            self._watch(key)
        await anyio.sleep(SWEEP_SECONDS)

    def _watch(self, key: str) -> None:
        if key not in self._watched:
            self._watched.add(key)
            self._tasks.start_soon(self._settle, key)

    async def _settle(self, key: str) -> None:
        seen_revision = 0
        unchanged_since = 0.0
        try:
            while stamp := (await self._stamps()).get(key):
                checks, revision = await self._checks.get(key)
                if revision != seen_revision:
                    seen_revision = revision
                    unchanged_since = time.monotonic()
                wait = checks.wait() if checks else None
                if checks is None or wait is None:
                    await self._marks.update(
                        MARKS, MarkedRecords(), lambda it: it.remove(key, stamp)
                    )
                    continue
                left = unchanged_since + wait - time.monotonic()
                if left > 0:
                    await anyio.sleep(min(left, POLL_SECONDS))
                else:
                    await self._announce(checks, checks.due()[0])
        except Refusal as refusal:
            log.warning("the checks of %s are not announced yet: %s", key, refusal)
        finally:
            self._watched.remove(key)

    async def _announce(self, checks: Checks, number: int) -> None:
        def note(latest: Checks) -> None:
            pull = latest.pulls.get(number)
            if pull and pull.announcements == checks.pulls[number].announcements:
                pull.announcements += 1
                pull.announced = checks.snapshot()

        logs = {}
        with anyio.move_on_after(LOG_SECONDS):
            for job in checks.failed_jobs()[:LOGS]:
                logs[job] = await self._read_log(checks.repo, job)
        await self._publish(checks.delivery(number), checks.event(number, logs))
        await self._checks.update(checks.key, checks, note)
