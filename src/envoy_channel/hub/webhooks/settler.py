"""Announces a commit's checks once they have settled.

Everything it knows is in buckets that all hubs share, and it trusts no clock: a hub announces a
result after it has itself seen the record stay unchanged for a while. A mark stays beside each
record until that is done, so that any hub can finish what a dead one began.
"""

import json
import logging
from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskGroup
from pydantic import ValidationError

from envoy_channel.hub.services import Entry, Refusal, Services
from envoy_channel.hub.webhooks.checks import MAX_RUNS, Checks
from envoy_channel.hub.webhooks.events import Event
from envoy_channel.hub.webhooks.github import Delivery

SWEEP_SECONDS = 10.0
POLL_SECONDS = 1.0
WRITE_ATTEMPTS = 50

log = logging.getLogger(__name__)


class Settler:
    def __init__(
        self,
        services: Services,
        tasks: TaskGroup,
        publish: Callable[[str, Event], Awaitable[None]],
    ) -> None:
        self._records = services.bucket("checks")
        self._marks = services.bucket("settling")
        self._forks = services.bucket("forks")
        self._tasks = tasks
        self._publish = publish
        self._watched: set[str] = set()
        # A matrix reports hundreds of runs at once, and they would otherwise defeat each other.
        self._writing = [anyio.Lock() for _ in range(16)]

    async def note_head(self, delivery: Delivery) -> None:
        """Remember a fork's pull request, as GitHub's check events do not name it."""
        pull = delivery.body.at("pull_request")
        if pull.text("head.sha") and pull.text("head.repo.full_name") != delivery.repo:
            outsider = delivery.policy.is_outsider(pull)
            known = json.dumps(
                {"version": 1, "number": pull.number("number"), "outsider": outsider}
            )
            await self._forks.put(f"{delivery.repo}/{pull.text('head.sha')}", known.encode())

    async def observe(self, delivery: Delivery) -> None:
        """Store a `check_run` or `check_suite` event."""
        subject = delivery.body.at(delivery.name)
        sha = subject.text("head_sha")
        # The list also has pull requests from this repository to others, with their numbers.
        here = (0, delivery.body.number("repository.id"))
        pulls = [p for p in subject.rows("pull_requests") if p.number("base.repo.id") in here]
        numbers = {pull.number("number"): False for pull in pulls}
        if not numbers and (entry := await self._forks.get(f"{delivery.repo}/{sha}")):
            fork = json.loads(entry.value)
            numbers = {fork["number"]: fork["outsider"]}
        for number, outsider in numbers.items():
            blank = Checks(repo=delivery.repo, number=number, sha=sha, from_outsider=outsider)
            checks = await self._update(blank, lambda checks: checks.observe(delivery.body))
            # After the record, so that a watcher which read too early fails to remove the mark.
            if checks.wait() is not None:
                await self._marks.put(checks.key, b"1")
                self._watch(checks.key)

    async def sweep(self) -> None:
        """Take up the marks that this hub left before a restart, or that another hub leaves."""
        while True:
            try:
                for key in await self._marks.keys():
                    self._watch(key)
            except Refusal as refusal:
                log.debug("cannot look for settled checks: %s", refusal)
            await anyio.sleep(SWEEP_SECONDS)

    def _watch(self, key: str) -> None:
        if key not in self._watched:
            self._watched.add(key)
            self._tasks.start_soon(self._settle, key)

    async def _settle(self, key: str) -> None:
        revision, since = 0, 0.0
        try:
            while mark := await self._marks.get(key):
                entry = await self._records.get(key)
                checks = _decoded(entry)
                if entry is None or checks is None or (wait := checks.wait()) is None:
                    await self._marks.delete(key, revision=mark.revision)
                    continue
                if entry.revision != revision:
                    revision, since = entry.revision, anyio.current_time()
                if (left := since + wait - anyio.current_time()) > 0:
                    await anyio.sleep(min(left, POLL_SECONDS))
                else:
                    await self._announce(checks)
        except Refusal as refusal:
            log.warning("the checks of %s are not announced yet: %s", key, refusal)
        finally:
            self._watched.discard(key)

    async def _announce(self, checks: Checks) -> None:
        def note(latest: Checks) -> None:
            if latest.announcements == checks.announcements:
                latest.announcements += 1
                latest.announced = checks.snapshot()

        await self._publish(checks.delivery(), checks.event())
        await self._update(checks, note)

    async def _update(self, blank: Checks, change: Callable[[Checks], None]) -> Checks:
        async with self._writing[hash(blank.key) % len(self._writing)]:
            for _ in range(WRITE_ATTEMPTS):
                entry = await self._records.get(blank.key)
                checks = _decoded(entry) or blank.model_copy(deep=True)
                change(checks)
                if len(checks.runs) > MAX_RUNS:
                    raise Refusal(413, f"a commit can have at most {MAX_RUNS} check runs")
                value, revision = checks.model_dump_json().encode(), entry.revision if entry else 0
                if entry and entry.value == value:
                    return checks
                if await self._records.put(blank.key, value, revision=revision):
                    return checks
        raise Refusal(503, "other hubs keep changing this commit's checks")


def _decoded(entry: Entry | None) -> Checks | None:
    """None also for a record of another version, which the next event replaces."""
    try:
        return Checks.model_validate_json(entry.value) if entry else None
    except ValidationError:
        return None
