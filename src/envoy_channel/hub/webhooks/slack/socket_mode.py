"""Slack's events over Socket Mode, through Slack's SDK, for a hub with no public address."""

import importlib.util
import logging
import sys
import threading
from functools import partial
from typing import TYPE_CHECKING

import anyio

from envoy_channel.environment import build
from envoy_channel.environment.layout import Layout
from envoy_channel.hub.services import Services
from envoy_channel.hub.tasks import persist
from envoy_channel.hub.webhooks import events, requests
from envoy_channel.hub.webhooks.slack import receiver
from envoy_channel.protocol import sources
from envoy_channel.protocol.http import Json
from envoy_channel.settings.integrations import SlackAccess
from envoy_channel.util import jsontext
from envoy_channel.util.backoff import Backoff
from envoy_channel.util.errors import EnvoyError

if TYPE_CHECKING:
    from slack_sdk.socket_mode import SocketModeClient
    from slack_sdk.socket_mode.client import BaseSocketModeClient
    from slack_sdk.socket_mode.request import SocketModeRequest

GREETING_SECONDS = 10

# Of the errors that Slack documents for `apps.connections.open`, those that a person must mend.
_LASTING = (
    *("invalid_auth", "not_authed", "not_allowed_token_type", "missing_scope", "no_permission"),
    *("account_inactive", "token_expired", "token_revoked", "forbidden_team", "access_denied"),
)

log = logging.getLogger(__name__)


class _Refused(EnvoyError):
    """Trying again will not help until a person does something."""


class SocketMode:
    """Owns one connection to Slack, and makes it again whenever it is lost."""

    def __init__(self, services: Services, access: SlackAccess) -> None:
        self.access = access
        self.failure = ""
        self.connections = 0
        """How many the app had, with ours, when this one was made."""
        self.tried = anyio.Event()
        """Set once the first attempt to connect has ended, either way."""
        self._services = services
        self._told: set[str] = set()
        self._backoff = Backoff(1, 30)
        self._failing_seconds = 0.0
        self._scope = anyio.CancelScope()

    def stop(self) -> None:
        self._scope.cancel()

    def note_told(self, session_id: str) -> None:
        self._told.add(session_id)

    async def run(self) -> None:
        with self._scope:
            await persist("listening to Slack", self._connect_or_pause)
        self.tried.set()  # Nobody is left waiting for an attempt that was stopped.

    async def _connect_or_pause(self) -> None:
        try:
            await self._hold_connection()
        except EnvoyError as error:
            await self._note_failure(error)
        pause = self._backoff.next_pause()
        self._failing_seconds += pause
        await anyio.sleep(pause)

    async def _hold_connection(self) -> None:
        """Returns when a connection that was made is lost."""
        await anyio.to_thread.run_sync(self._install, abandon_on_cancel=True)
        client = self._client()
        try:
            connect = partial(_connect, client)
            self.connections = await anyio.to_thread.run_sync(connect, abandon_on_cancel=True)
            self._note_success()
            # When Slack asks for a new connection, the SDK makes it under this lock.
            while client.is_connected() or client.connect_operation_lock.locked():
                await anyio.sleep(1)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(client.close)

    def _install(self) -> None:
        env = self._services.site.env
        if Layout(env).running_in_it():
            build.ensure_extra(env, "slack", log.info)
            importlib.invalidate_caches()
        if importlib.util.find_spec("slack_sdk") is None:
            raise _Refused(f"{sys.executable} lacks the `slack` extra: pip install '.[slack]'")

    def _client(self) -> "SocketModeClient":
        from slack_sdk import WebClient
        from slack_sdk.socket_mode import SocketModeClient

        event_loop = anyio.lowlevel.current_token()

        def take(client: "BaseSocketModeClient", request: "SocketModeRequest") -> None:
            if request.type == "events_api":
                document = requests.parse_body(jsontext.compact_ascii(request.payload).encode())
                anyio.from_thread.run(receiver.receive, self._services, document, token=event_loop)
            # Only once it is stored: Slack sends again what is not acknowledged.
            client.send_socket_mode_response({"envelope_id": request.envelope_id})

        # The SDK's log quotes Slack's answers, and the socket's address, which is a credential.
        silent = logging.getLogger("slack_sdk")
        silent.setLevel(logging.CRITICAL + 1)
        client = SocketModeClient(
            self.access.token or "",
            logger=silent,
            web_client=WebClient(base_url=f"{self.access.url}/", logger=silent),
            auto_reconnect_enabled=False,
            concurrency=1,  # Events keep their order.
        )
        client.socket_mode_request_listeners.append(take)
        return client

    def _note_success(self) -> None:
        self.failure = ""
        self._told.clear()
        self._backoff.reset()
        self._failing_seconds = 0
        self.tried.set()

    async def _note_failure(self, error: EnvoyError) -> None:
        if not self.failure:
            log.warning("Socket Mode: %s", error)
        self.failure = str(error)
        if not self.tried.is_set():  # Whoever is waiting for this attempt is told in its answer.
            self.tried.set()
        elif isinstance(error, _Refused) or self._failing_seconds >= events.PATIENCE_SECONDS:
            follows = self._services.follows(sources.SLACK_TOPICS)
            for session_id in {f.session_id for f in follows if f.running} - self._told:
                await events.tell_of_failure(self._services, session_id, "Slack", error)
                self._told.add(session_id)


def _connect(client: "SocketModeClient") -> int:
    """Returns the count of the app's connections in Slack's greeting."""
    from slack_sdk.errors import SlackApiError

    greeting: Json = {}
    greeted = threading.Event()

    def hear(client: "BaseSocketModeClient", message: Json, raw: str | None) -> None:
        if message.get("type") == "hello":
            greeting.update(message)
            greeted.set()

    client.message_listeners.append(hear)
    try:
        client.connect()
    except SlackApiError as error:
        code = error.response.get("error")
        if code in _LASTING:
            raise _Refused(
                f"Slack refuses slack.appToken ({code}); it takes an app-level token, xapp-…, "
                "with the scope connections:write"
            ) from None
    except Exception as error:  # The SDK passes on whatever its sockets raise.
        raise EnvoyError(f"the hub cannot connect to Slack ({type(error).__name__})") from None
    if not (client.is_connected() and greeted.wait(GREETING_SECONDS)):
        raise EnvoyError("the hub cannot connect to Slack")
    return int(greeting.get("num_connections", 1))
