"""Reads what people wrote to a session, and keeps the last good list for when a read fails."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.state import SessionFolder, now_iso
from envoy_channel.dispatch.summaries import answers_context, answers_failure
from envoy_channel.hosts.claude_code.hooks import dispatch_access
from envoy_channel.hosts.claude_code.hooks.event import defused, log
from envoy_channel.protocol.http import Json
from envoy_channel.settings.outcomes import DispatchServer
from envoy_channel.util import jsontext

if TYPE_CHECKING:
    from envoy_channel.protocol.dispatch_records import AnswersListing

CACHE = "answers.json"
SECONDS = 10.0
CHARACTERS = 8000
LOCAL_CHARACTERS = 1200


class AnswersReport(NamedTuple):
    text: str | None = None
    """For the model."""
    notice: str | None = None
    """For stderr."""


class AnswersList:
    def __init__(self, env: Mapping[str, str], session_id: str) -> None:
        self.env = env
        self.session_id = session_id
        self.folder = SessionFolder(env, session_id)

    def read(self, server: DispatchServer) -> AnswersReport:
        try:
            listing = self._fetch(server, CHARACTERS)
            text = _rendered(listing)
        except DispatchError as error:
            if not error.no_route:
                return self.after_failure(server.url, str(error))
            notice = f"Dispatch at {server.url} is too old to list answers"
            return AnswersReport(self._from_cache(server.url, notice), notice)
        kept = {"total": listing["total"], "items": listing["items"]}
        self.store(CACHE, {"dispatch_url": server.url, "read_at": now_iso(), **kept})
        return AnswersReport(text)

    def read_local(self, hub: DispatchServer) -> AnswersReport:
        """The newest few. The hub is its own cache, and its trouble is no news for the model."""
        try:
            listing = self._fetch(hub, LOCAL_CHARACTERS)
            newest = listing["items"][: dispatch_access.LOCAL_ROWS]
            return AnswersReport(_rendered({**listing, "items": newest}))
        except DispatchError as error:
            return AnswersReport(notice=str(error))

    def after_failure(self, url: str | None, reason: str) -> AnswersReport:
        return AnswersReport(self._from_cache(url, reason) or defused(answers_failure(reason)))

    def load(self, name: str) -> Json:
        """One of the session's files; empty if it is missing or damaged."""
        try:
            with open(self.folder.path(name), "rb") as file:
                return jsontext.parse_object(file.read()) or {}
        except OSError:
            return {}

    def store(self, name: str, content: dict[str, Any]) -> None:
        try:
            self.folder.write(name, json.dumps(content).encode())
        except OSError as error:
            log(f"cannot write {self.folder.path(name)}: {error.strerror}")

    def _fetch(self, server: DispatchServer, characters: int) -> AnswersListing:
        return dispatch_access.read(
            self.env,
            server,
            SECONDS,
            lambda api: api.answers(self.session_id, max_chars=characters),
        )

    def _from_cache(self, url: str | None, reason: str) -> str | None:
        """The list last read from `url`, if it still has an item."""
        cached = cast("AnswersListing", self.load(CACHE))
        try:
            if url and cached.get("dispatch_url") == url and _rendered(cached):
                return _rendered(cached, reason)
        except DispatchError:
            pass
        return None


def _rendered(listing: AnswersListing, failure: str | None = None) -> str | None:
    try:
        return answers_context(listing, now=time.time(), failure=failure, disarm=defused)
    except dispatch_access.MALFORMED as error:
        raise DispatchError(dispatch_access.UNREADABLE) from error
