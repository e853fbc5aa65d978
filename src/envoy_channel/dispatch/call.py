"""One run of a command: its server, its session, and what it has to tell besides its result."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from envoy_channel.dispatch import machine
from envoy_channel.dispatch.client import Dispatch, actor
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.state import SessionFolder, Shown
from envoy_channel.net.blocking import Connections
from envoy_channel.protocol.http import Exchange, Json, T
from envoy_channel.settings.outcomes import DispatchServer

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records

NO_HOST = "terminal"
"""The host, and the session, of a person's own shell."""


class Call:
    """What a command runs against: Dispatch's API, as one session.

    It also collects what must be printed or recorded once the command has its result.
    """

    def __init__(
        self,
        env: Mapping[str, str],
        server: DispatchServer,
        connections: Connections,
        *,
        our_hub: bool,
        host: str,
        session_id: str,
    ) -> None:
        self.env = env
        self.our_hub = our_hub
        self.local = server.local
        self.host = host
        self.session_id = session_id
        self.folder = SessionFolder(env, session_id)
        self.shown = Shown(self.folder)
        self.client = Dispatch(server.url, server.token, patient=not server.local)
        self.dashboard = server.public_url or server.url
        self._connections = connections
        self.details: Json = {}
        """The ids that the call concerned, for the session's log."""
        self.pictures: list[str] = []
        self.notices: list[str] = []
        """Printed last, and whole however long the result is."""
        self.wrote = False
        """Whether the server took a write, which a later failure must not invite repeating."""

    @cached_property
    def actor(self) -> records.Actor:
        title = self.env.get("DISPATCH_SESSION_TITLE") or self.folder.title()
        origin = machine.origin(self.env)
        return actor(self.session_id, host=self.host, session_title=title, **origin)

    def run(self, exchange: Exchange[T]) -> T:
        return self._connections.run(exchange)

    def get(self, *path: str, **query: Any) -> Any:
        return self.run(self.client.get(*path, **query))

    def get_if_possible(self, *path: str, **query: Any) -> Any:
        """For a read that only adds to a result: None if it fails, and no wait for its route."""
        try:
            return self.get(*path, patient=False, **query)
        except DispatchError:
            return None

    def write(self, method: str, path: Sequence[str], body: Json, **query: Any) -> Any:
        """Send `body` as this session."""
        return self.write_with_status(method, path, body, query)[1]

    def write_with_status(
        self, method: str, path: Sequence[str], body: Json, query: Json | None = None
    ) -> tuple[int, Any]:
        signed = {**body, "actor": self.actor}
        answer = self.run(self.client.write_with_status(method, path, signed, query))
        self.wrote = True
        return answer

    def upload(self, path: Sequence[str], fields: Json, mime: str, data: bytes) -> records.Upload:
        """Send a file, with `fields` that hold its `name`."""
        from envoy_channel.dispatch.multipart import form

        content_type, body = form({**fields, "actor": self.actor}, fields["name"], mime, data)
        stored: records.Upload = self.run(self.client.upload(path, content_type, body))
        return stored

    def issue_key(self, issue: str) -> str:
        """The key of an issue that may be given as `owner/repo#n`."""
        if "#" in issue:
            try:
                issue = self.get("issues", "resolve", ref=issue)["key"]
            except DispatchError as error:
                if error.not_found:
                    error.args = (f"no Dispatch issue is linked to {issue}",)
                    error.adding(f"Create one with dispatch issue --external '{issue}'.")
                raise
        self.details.setdefault("issue", issue)
        return issue


def meanwhile(job: Callable[[], T]) -> Callable[[], T]:
    """Start `job` now, so that its round trip overlaps others. Call the result to wait for it."""
    results: list[T] = []
    errors: list[Exception] = []

    def work() -> None:
        try:
            results.append(job())
        except Exception as error:
            errors.append(error)

    def wait() -> T:
        thread.join()
        if errors:
            raise errors[0]
        return results[0]

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return wait
