"""Whether Slack's events can reach this hub, and keeping its socket open while they are wanted."""

import contextlib
import re
from functools import partial
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from envoy_channel.hub.services import Services
from envoy_channel.hub.webhooks.config import Config
from envoy_channel.protocol import subjects
from envoy_channel.protocol.sources import SLACK_TOPICS, SourceHealth
from envoy_channel.settings import integrations
from envoy_channel.util.errors import EnvoyError

if TYPE_CHECKING:
    from envoy_channel.hub.webhooks.slack.socket_mode import SocketMode

_SHAPES = ("message", "mention", "thread.*.message", "thread.*.mention")
_MALFORMED = "no event can match it: write slack.<team id>.<channel id>.>, as in slack.T12.C34.>"
_NOT_SET_UP = (
    "the hub has no way in from Slack. The person sets slack.appToken, or sets up a webhook"
)
_SHARED_APP = (
    "some events may go elsewhere: the Slack app had another connection when this hub connected, "
    "and Slack gives each event to one. Each machine needs an app of its own"
)


class SlackSource:
    """Owns the Socket Mode connection, whose code is loaded on first use.

    Slack gives each event to one of an app's connections. So the local hub connects only while a
    session follows Slack, or it would take events from the person's other machine. A team's hubs
    share what they take, and stay connected.
    """

    def __init__(self, services: Services, tasks: TaskGroup, config: Config) -> None:
        self._services = services
        self._tasks = tasks
        self._config = config
        self._socket: SocketMode | None = None
        self._turn = anyio.Lock()

    async def run(self) -> None:
        seen = 0
        was_wanted = False
        while True:
            is_wanted = self._is_wanted
            if is_wanted and not was_wanted:
                self._tasks.start_soon(self._failure)
            elif was_wanted and not is_wanted:
                self._disconnect()
            was_wanted = is_wanted
            seen = await self._services.wait_for_change(seen)
            await anyio.sleep(1)

    async def examine(self, topic: str, session_id: str) -> str:
        """What is wrong, if anything, with a topic that the session has just followed."""
        if _is_malformed(topic):
            return _MALFORMED
        failure = await self._failure()
        if not failure:
            return _SHARED_APP if self._is_shared else ""
        if self._socket:
            self._socket.note_told(session_id)
        return f"nothing arrives for now, as {failure}"

    async def health(self, seconds: float) -> list[SourceHealth]:
        """Nothing if Slack is neither set up nor followed."""
        failure = "the hub is still connecting"
        with contextlib.suppress(TimeoutError), anyio.fail_after(seconds):
            failure = await self._failure()
        found = []
        if not failure and self._is_shared:
            found.append(SourceHealth(source="Slack", level="note", detail=_SHARED_APP))
        elif not failure:
            found.append(
                SourceHealth(source="Slack", level="ok", detail="the hub takes its events")
            )
        elif self._socket or any(follow.running for follow in self._services.follows(SLACK_TOPICS)):
            found.append(SourceHealth(source="Slack", level="fault", detail=failure))
        if not self._is_wanted:  # The connection was made only to try the token.
            self._disconnect()
        return found

    @property
    def _is_wanted(self) -> bool:
        return not self._services.site.local or bool(self._services.follows(SLACK_TOPICS))

    @property
    def _is_shared(self) -> bool:
        connections = self._socket.connections if self._socket else 0
        return self._services.site.local and connections > 1

    async def _failure(self) -> str:
        """Why no event can arrive, if so. It first connects as the settings now say."""
        try:
            socket = await self._connect()
            failure = socket.failure if socket else _NOT_SET_UP
        except EnvoyError as error:
            failure = str(error)
        return "" if self._config.secrets("slack") else failure

    async def _connect(self) -> "SocketMode | None":
        """Returns once the first attempt has ended. None if there is no token."""
        site = self._services.site
        # A team shares its topics, so its hub leaves the file of whoever started it alone.
        read_settings = partial(integrations.slack, site.env, "appToken", read_file=site.local)
        async with self._turn:
            access = await anyio.to_thread.run_sync(read_settings)
            if self._socket and self._socket.access != access:
                self._disconnect()
            if access.token and self._socket is None:
                from envoy_channel.hub.webhooks.slack.socket_mode import SocketMode

                self._socket = SocketMode(self._services, access)
                self._tasks.start_soon(self._socket.run)
            socket = self._socket
        if socket:
            await socket.tried.wait()
        return socket

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.stop()
            self._socket = None


def _is_malformed(topic: str) -> bool:
    has_ids = all(re.fullmatch("[A-Z0-9]+|[*>]", word) for word in topic.split(".")[2:4])
    shapes = (f"{SLACK_TOPICS}*.*.{shape}" for shape in _SHAPES)
    return not (has_ids and any(subjects.overlap(topic, shape) for shape in shapes))
