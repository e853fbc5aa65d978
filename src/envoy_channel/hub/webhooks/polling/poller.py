"""Decides what is polled and when, and keeps followers told of how that goes."""

import contextlib
import logging
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import anyio
from pydantic import BaseModel

from envoy_channel.hub.services import Follow, Services
from envoy_channel.hub.webhooks import events
from envoy_channel.hub.webhooks.github.receiver import GitHubReceiver
from envoy_channel.hub.webhooks.polling import lookup
from envoy_channel.hub.webhooks.polling.access import Follower, NotAllowed, Repo
from envoy_channel.hub.webhooks.polling.changes import Seen
from envoy_channel.hub.webhooks.polling.gh import Unreadable
from envoy_channel.hub.webhooks.polling.reader import GitHubApi, Reader
from envoy_channel.hub.webhooks.polling.targets import Target, target_of
from envoy_channel.hub.webhooks.polling.watch import IDLE_SECONDS, Watch
from envoy_channel.hub.webhooks.records import Records
from envoy_channel.protocol import sources

LONGEST_REFUSAL_SECONDS = 120.0
"""Between two looks at a repository that its followers have long been refused. Each runs git."""

log = logging.getLogger(__name__)


class Told(BaseModel):
    """The sessions that know that a target cannot be read. Stored, so a restart repeats nothing."""

    version: Literal[1] = 1
    sessions: set[str] = set()


@dataclass
class _Schedule:
    """When a target is polled next, and how its last polls went."""

    watch: Watch | None = None
    due_at: float = 0
    failure: Unreadable | None = None
    failing_seconds: float = 0
    turn: anyio.Lock = field(default_factory=anyio.Lock)

    def fail(self, failure: Unreadable) -> None:
        pause = failure.pause
        if isinstance(failure, NotAllowed):
            pause = min(max(pause, self.failing_seconds), LONGEST_REFUSAL_SECONDS)
        self.failure = failure
        self.failing_seconds += pause
        self.due_at = time.time() + pause


class Poller:
    """Owns one schedule for each followed target, however many sessions follow it."""

    def __init__(self, services: Services, receiver: GitHubReceiver) -> None:
        self._api = GitHubApi(services)
        self._services = services
        self._receiver = receiver
        self._seen = Records(services.bucket("polled"), Seen)
        self._told = Records(services.bucket("unreadable"), Told)
        self._schedules: dict[Target, _Schedule] = defaultdict(_Schedule)

    @property
    def seconds_until_due(self) -> float:
        """At most `IDLE_SECONDS`, since the wait would not count the time that a laptop sleeps."""
        now = time.time()
        return min([IDLE_SECONDS, *(each.due_at - now for each in self._schedules.values())])

    def failures(self) -> dict[Target, Unreadable]:
        """Of the targets that running sessions follow, those that cannot be read."""
        failures = {target: self._schedules[target].failure for target in self._followers()}
        return {target: failure for target, failure in failures.items() if failure}

    async def poll_due(self, *, tell: bool) -> None:
        """Poll each target whose time has come. With `tell`, followers hear of a failure.

        A stopped session's targets are left alone. It gets what it missed when it is back.
        """
        followers = self._followers()
        for target in self._schedules.keys() - followers.keys():
            schedule = self._schedules[target]
            if time.time() > schedule.due_at and not schedule.turn.locked():
                del self._schedules[target]
        for target in sorted(followers, key=lambda target: self._schedules[target].due_at):
            if time.time() >= self._schedules[target].due_at:
                await self._poll_for(target, followers[target], tell)

    async def catch_up(self, targets: list[Target], follower: Follower) -> None:
        """Publish what earlier followers have missed, before a new one could take it for news."""
        followed = self._followers()
        new = [target for target in targets if target not in followed]
        for target in new:
            # The session asks for the state next, and hears of any failure in that answer.
            self._schedules[target].due_at = time.time() + IDLE_SECONDS
        for target in await self._read_before(new):
            with contextlib.suppress(Unreadable):
                await self._poll(target, [follower])

    async def state(self, target: Target, follower: Follower) -> dict[str, object]:
        """How `target` stands now. All that happens later is published. Raises `Unreadable`."""
        watch = await self._poll(target, [follower], thorough=True)
        self._services.announce_change()  # Its next poll may be due sooner than the loop thinks.
        return await watch.state()

    async def note_told(self, failures: dict[Target, Unreadable], session_id: str) -> None:
        """The session has heard of these failures from `state`, and needs no notice of them."""
        followers = self._followers()
        for target, failure in failures.items():
            is_alone = all(follow.session_id == session_id for follow in followers.get(target, ()))
            if is_alone and isinstance(failure, NotAllowed):
                self._schedules[target].fail(failure)
        for target in await self._read_before(list(failures)):
            await self._first_to_hear(target, session_id)

    async def topic_for(self, reference: sources.Reference, follower: Follower) -> str:
        """What to follow for a URL, a number or the session's branch. Raises `Unreadable`."""
        return await lookup.topic_for(reference, follower, self._api)

    async def end_of_log(self, repo: str, job: int) -> str:
        """Empty unless the repository is being polled, and so may be read."""
        for schedule in list(self._schedules.values()):
            watch = schedule.watch
            if watch and watch.repository.full_name == repo and not schedule.failure:
                with contextlib.suppress(Unreadable):
                    return await watch.reader.end_of_log(job)
        return ""

    def _followers(self) -> dict[Target, list[Follow]]:
        followers = defaultdict(list)
        for follow in self._services.follows(sources.GITHUB_TOPICS):
            target = target_of(follow.topic) if follow.running else None
            if target:
                followers[target].append(follow)
        return followers

    async def _read_before(self, targets: list[Target]) -> list[Target]:
        """Those that some poll has read, found with one request however many there are."""
        known = set(await self._seen.used_keys()) if targets else set()
        return [target for target in targets if str(target) in known]

    async def _poll_for(self, target: Target, follows: list[Follow], tell: bool) -> None:
        ids = {follow.session_id for follow in follows}
        rows = filter(None, [await self._services.session(session_id) for session_id in ids])
        running = [row for row in rows if row.get("activity") != "stopped"]
        schedule = self._schedules[target]
        if not running:  # They were killed a moment ago.
            schedule.due_at = time.time() + IDLE_SECONDS
            return
        try:
            watch = await self._poll(target, [Follower(r, self._services.site) for r in running])
        except Unreadable as failure:
            if isinstance(failure, NotAllowed):
                self._note_failure(target, failure)
            if tell and (failure.lasting or schedule.failing_seconds >= events.PATIENCE_SECONDS):
                await self._tell_of_failure(target, ids, failure)
            return
        if watch.is_over:
            schedule.due_at = time.time() + 3600  # Only an older session would still follow it.
            await self._end(target)

    async def _poll(
        self, target: Target, followers: list[Follower], *, thorough: bool = False
    ) -> Watch:
        repo, branch = await _authorised(target, followers)
        schedule = self._schedules[target]
        async with schedule.turn:
            if schedule.watch is None or schedule.watch.reader.repo != repo:
                reader = Reader(self._api, repo)
                schedule.watch = Watch(target, reader, branch, self._receiver, self._seen)
            schedule.due_at = time.time() + IDLE_SECONDS
            try:
                await schedule.watch.poll(thorough=thorough)
            except Unreadable as failure:
                self._note_failure(target, failure)
                raise
            schedule.due_at = time.time() + max(schedule.watch.interval, self._api.rest(repo.host))
            schedule.failure = None
            schedule.failing_seconds = 0
            await self._told.update(str(target), Told(), lambda told: told.sessions.clear())
            return schedule.watch

    def _note_failure(self, target: Target, failure: Unreadable) -> None:
        if self._schedules[target].failure is None:
            log.warning("cannot poll %s: %s", target, failure)
        self._schedules[target].fail(failure)

    async def _tell_of_failure(self, target: Target, ids: set[str], failure: Unreadable) -> None:
        seen, _ = await self._seen.get(str(target))
        if seen is None:
            return  # It was never read. Subscribing said so, and something else may feed it.
        for session_id in ids:
            if await self._first_to_hear(target, session_id):
                await events.tell_of_failure(self._services, session_id, target, failure)

    async def _first_to_hear(self, target: Target, session_id: str) -> bool:
        told, _ = await self._told.get(str(target))
        if told and session_id in told.sessions:
            return False
        await self._told.update(str(target), Told(), lambda it: it.sessions.add(session_id))
        return True

    async def _end(self, target: Target) -> None:
        topics = defaultdict(list)
        for follow in self._services.follows(sources.GITHUB_TOPICS):
            if target_of(follow.topic) == target:
                topics[follow.session_id].append(follow.topic)
        for session_id, followed in topics.items():
            text = f"You no longer follow {target}: it was closed over an hour ago."
            await events.end_following(self._services, session_id, followed, text)


async def _authorised(target: Target, followers: list[Follower]) -> tuple[Repo, str]:
    """The repository, if any of the followers may have it read, and the branch's real name."""
    for follower in followers:
        try:
            repo = await follower.readable(target.repo)
        except NotAllowed as failure:
            refusal = failure
            continue
        return repo, await follower.real_branch(target.name) if target.kind == "branch" else ""
    raise refusal
