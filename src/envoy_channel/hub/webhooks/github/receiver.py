"""Takes in GitHub's events, from a webhook or a poll, and publishes them."""

from collections.abc import Sequence
from dataclasses import replace

import anyio
from anyio.abc import TaskGroup

from envoy_channel.hub.services import Services
from envoy_channel.hub.webhooks import events
from envoy_channel.hub.webhooks.config import Policy
from envoy_channel.hub.webhooks.events import Event
from envoy_channel.hub.webhooks.github import twins
from envoy_channel.hub.webhooks.github.checks import Checks
from envoy_channel.hub.webhooks.github.payloads import Body
from envoy_channel.hub.webhooks.github.settler import LogReader, Settler
from envoy_channel.hub.webhooks.github.translate import Delivery, repo_topic, translate
from envoy_channel.hub.webhooks.records import Records
from envoy_channel.protocol import sources, subjects
from envoy_channel.protocol.http import Json

_PUSHER_VERSION = b"1"


class GitHubReceiver:
    """Owns the settler of checks, the ids of recent events, and who has pushed to each repository.

    Repeating any call is safe: its events get the same ids.
    """

    def __init__(
        self, services: Services, tasks: TaskGroup, policy: Policy, read_log: LogReader
    ) -> None:
        self._services = services
        self._policy = policy
        self._pushers = services.bucket("pushers")
        self._arrivals = Records(services.bucket("arrivals"), twins.Arrivals)
        self._settler = Settler(services, tasks, self._publish, read_log)
        self._renamed: dict[str, str] = {}

    async def receive_webhook(self, name: str, delivery_id: str, document: Json) -> Event | None:
        """Returns the event that was published, if any."""
        body = await anyio.to_thread.run_sync(Body.model_validate, document)
        return await self._receive(await self._delivery(name, body), "webhook", delivery_id)

    async def receive_polled(self, name: str, body: Body, occurrence: str) -> None:
        await self._receive(await self._delivery(name, body), "poll", occurrence)

    async def receive_checks(self, parts: Sequence[tuple[str, Body]], *, are_past: bool) -> None:
        """Take in the check events of one commit together. Past ones are announced at once."""
        deliveries = [await self._delivery(name, body) for name, body in parts]
        await self._settler.observe(deliveries, announce_now=are_past)

    async def describe_checks(self, parts: Sequence[tuple[str, Body]]) -> dict[str, object]:
        """What these check events of one commit come to. Nothing is stored or published."""
        checks = Checks(repo="", sha="")
        for name, body in parts:
            checks.observe(await self._delivery(name, body))
        return checks.present()

    def note_name(self, followed: str, present: str) -> None:
        """A git remote keeps working under the old name of a repository that has moved."""
        self._renamed[repo_topic(followed).lower()] = repo_topic(present).lower()

    async def _delivery(self, name: str, body: Body) -> Delivery:
        delivery = Delivery(name, body, self._policy)
        pushers = [
            login
            for login in delivery.outsiders()
            if await self._pushers.get(f"{delivery.repo}/{login}")
        ]
        branch = delivery.topic("branch", body.workflow_run.head_branch, "workflow")
        is_followed = name == "workflow_run" and self._is_followed_by_name(branch)
        return replace(delivery, pushers=frozenset(pushers), branch_followed=is_followed)

    async def _receive(self, delivery: Delivery, way: twins.Way, own_id: str) -> Event | None:
        event = translate(delivery)
        if event:
            await self._publish(await self._shared_id(delivery, way, own_id), event)
        if delivery.checked_commit:
            await self._settler.observe([delivery])
        if delivery.pusher:
            await self._pushers.put(f"{delivery.repo}/{delivery.pusher}", _PUSHER_VERSION)
        return event

    async def _shared_id(self, delivery: Delivery, way: twins.Way, own_id: str) -> str:
        described = twins.describe(delivery)
        if described is None:
            return own_id
        what, at = described
        arrival = twins.Sighting(way=way, id=own_id if way == "webhook" else what + own_id, at=at)
        arrivals = await self._arrivals.update(what, twins.Arrivals(), lambda it: it.add(arrival))
        return arrivals.id_for(arrival.id)

    async def _publish(self, delivery_id: str, event: Event) -> None:
        """GitHub ignores the case of a name and NATS does not, so each spelling gets a copy."""
        patterns = self._patterns()
        topics: dict[str, None] = {}
        for topic in event.topics:
            topics[topic] = None
            for pattern in patterns:
                respelled = self._as_spelled_in(pattern, topic)
                if subjects.overlap(pattern, respelled):
                    topics[respelled] = None
        await events.publish(
            self._services, "github", delivery_id, replace(event, topics=[*topics])
        )

    def _is_followed_by_name(self, branch_topic: str) -> bool:
        return any(
            subjects.overlap(pattern, self._as_spelled_in(pattern, branch_topic))
            for pattern in self._patterns()
            if pattern.split(".")[4:5] == ["branch"]
        )

    def _patterns(self) -> set[str]:
        return {follow.topic for follow in self._services.follows(sources.GITHUB_TOPICS)}

    def _as_spelled_in(self, pattern: str, topic: str) -> str:
        """`topic`, with its owner and its repository as `pattern` writes them, if it names them."""
        words = topic.split(".")
        written = pattern.split(".")[:4]
        has_moved = self._renamed.get(".".join(written).lower()) == ".".join(words[:4]).lower()
        for place, word in enumerate(written):
            if has_moved or word.lower() == words[place].lower():
                words[place] = word
        return ".".join(words)
