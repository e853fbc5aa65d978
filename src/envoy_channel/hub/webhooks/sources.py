"""The hub's sources of outside events, and what it tells sessions and `doctor` about them."""

from functools import cached_property
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from envoy_channel.hub.services import Services
from envoy_channel.hub.tasks import persist
from envoy_channel.hub.webhooks.config import Config
from envoy_channel.hub.webhooks.polling import targets
from envoy_channel.hub.webhooks.polling.access import Follower
from envoy_channel.hub.webhooks.polling.gh import PUBLIC_HOST, Gh, Unreadable
from envoy_channel.hub.webhooks.slack.source import SlackSource
from envoy_channel.protocol import sources, subjects
from envoy_channel.protocol.sources import SourceHealth, SourcesState
from envoy_channel.util.errors import Refusal

if TYPE_CHECKING:
    from envoy_channel.hub.webhooks.github.receiver import GitHubReceiver
    from envoy_channel.hub.webhooks.polling.poller import Poller

ANSWER_SECONDS = sources.SECONDS - 5

_MALFORMED = (
    "after github.<owner>.<repo>, with _ for a dot in either, comes pr.<n>.>, issue.<n>.>, "
    "branch.<name>.>, workflow.<file>.>, push.branch.<name> or mention"
)
_NOT_POLLED = (
    "only one pull request, one issue or workflow runs can be polled. Follow one of those, or have "
    "the person set up a webhook"
)
_SLOW = "its source is slow to answer; subscribe again to see how it stands"


class Sources:
    """Owns GitHub's receiver and poller, and passes questions about Slack to its source.

    The first two are loaded on first use, since their models would slow the start of every hub.
    """

    def __init__(self, services: Services, tasks: TaskGroup, config: Config) -> None:
        self._services = services
        self._tasks = tasks
        self._config = config
        self._slack = SlackSource(services, tasks, config)

    def start(self) -> None:
        if self._config.secrets("github"):
            _ = self.receiver  # Checks may have been left unannounced.
        if self._services.site.serves_asks:  # Of a team's hubs, only one does.
            self._tasks.start_soon(persist, "polling GitHub", self._poll)
        self._tasks.start_soon(self._slack.run)

    @cached_property
    def receiver(self) -> "GitHubReceiver":
        from envoy_channel.hub.webhooks.github.receiver import GitHubReceiver

        return GitHubReceiver(self._services, self._tasks, self._config.policy, self._end_of_log)

    @cached_property
    def _poller(self) -> "Poller":
        from envoy_channel.hub.webhooks.polling.poller import Poller

        return Poller(self._services, self.receiver)

    async def resolve(self, follower: Follower, written: list[str]) -> list[str]:
        """The topic for each URL, number or topic. A session calls this before it follows them."""
        with anyio.move_on_after(ANSWER_SECONDS):
            topics = [await self._topic_for(text, follower) for text in written]
            if polled := list(filter(None, map(_target_of, topics))):
                await self._poller.catch_up(polled, follower)
            return topics
        raise Refusal(504, "GitHub is too slow to answer; nothing was followed")

    async def state(self, follower: Follower, topics: list[str]) -> SourcesState:
        """How the topics that a session has just followed stand, and which nothing can feed."""
        states: dict[str, dict[str, object]] = {}
        failures: dict[targets.Target, Unreadable] = {}
        examined: dict[str, str] = {}  # What is wrong with each topic, if anything.
        with anyio.move_on_after(ANSWER_SECONDS):
            for topic in topics:
                target = _target_of(topic)
                if target is None:
                    examined[topic] = await self._examine(topic, follower.id)
                    continue
                try:
                    states[topic] = await self._poller.state(target, follower)
                    examined[topic] = ""
                except Unreadable as failure:
                    failures[target] = failure
                    examined[topic] = self._effect_of(failure)
        if failures:
            await self._poller.note_told(failures, follower.id)
        troubles = {topic: examined.get(topic, _SLOW) for topic in topics}
        return SourcesState(state=states, warnings=_warnings(troubles))

    async def health(self) -> list[SourceHealth]:
        """A source that is not set up is a fault only while a session waits for it."""
        return [*await self._github_health(), *await self._slack.health(ANSWER_SECONDS)]

    async def _poll(self) -> None:
        seen = 0
        while True:
            await anyio.sleep(1)  # At the start too, when sessions are waiting for the hub.
            pause = None
            if any(follow.running for follow in self._services.follows(sources.GITHUB_TOPICS)):
                # With a webhook, following goes on although polling fails.
                await self._poller.poll_due(tell=not self._config.secrets("github"))
                pause = self._poller.seconds_until_due
            with anyio.move_on_after(pause):
                seen = await self._services.wait_for_change(seen)

    async def _end_of_log(self, repo: str, job: int) -> str:
        return await self._poller.end_of_log(repo, job)

    async def _topic_for(self, text: str, follower: Follower) -> str:
        reference = sources.reference(text)
        if reference is None:
            return subjects.rooted(text)
        try:
            return await self._poller.topic_for(reference, follower)
        except Unreadable as failure:
            raise Refusal(400, f"cannot follow {text!r}: {failure}") from failure

    async def _examine(self, topic: str, session_id: str) -> str:
        """What is wrong, if anything, with a topic that is not polled."""
        if topic.startswith(sources.OTHER_TOPICS):
            return "this hub has no source for it"
        if topic.startswith(sources.SLACK_TOPICS):
            return await self._slack.examine(topic, session_id)
        return self._why_unfed(topic) if topic.startswith(sources.GITHUB_TOPICS) else ""

    def _effect_of(self, failure: Unreadable) -> str:
        if self._config.secrets("github"):
            return f"only the webhook feeds it, as {failure}"
        return f"nothing arrives for now, as {failure}"

    def _why_unfed(self, topic: str) -> str:
        """For a GitHub topic that is not polled."""
        if targets.is_malformed(topic):
            return f"no event can match it: {_MALFORMED}"
        return "" if self._config.secrets("github") else f"nothing will arrive: {_NOT_POLLED}"

    async def _github_health(self) -> list[SourceHealth]:
        has_webhook = bool(self._config.secrets("github"))
        followed = {f.topic for f in self._services.follows(sources.GITHUB_TOPICS) if f.running}
        # Following `a.b.>` also registers `a.b`, which need not match anything itself.
        unpolled = [t for t in followed if f"{t}.>" not in followed and not targets.target_of(t)]
        faults = {topic: self._why_unfed(topic) for topic in unpolled}
        if followed and not has_webhook:
            faults |= {str(target): str(why) for target, why in self._poller.failures().items()}
        found = [_health("fault", f"{what}: {why}") for what, why in faults.items() if why]
        if found:
            return found
        if has_webhook:
            return [_health("ok", "the hub takes webhooks")]
        env = self._services.site.env
        try:
            await Gh(env).require_sign_in(env.get("GH_HOST") or PUBLIC_HOST)
        except Unreadable as failure:
            return [_health("note", f"sessions cannot follow it, as {failure}")]
        return [_health("ok", "the hub polls what sessions follow, through gh")]


def _target_of(topic: str) -> targets.Target | None:
    return targets.target_of(topic) if topic.startswith(sources.GITHUB_TOPICS) else None


def _warnings(troubles: dict[str, str]) -> list[str]:
    """Each trouble once, after the topics that have it. A model reads every character."""
    topics_by_trouble: dict[str, list[str]] = {}
    for topic, trouble in troubles.items():
        if trouble:
            topics_by_trouble.setdefault(trouble, []).append(topic)
    return [f"{', '.join(topics)}: {trouble}" for trouble, topics in topics_by_trouble.items()]


def _health(level: sources.Level, detail: str) -> SourceHealth:
    return SourceHealth(source="GitHub", level=level, detail=detail)
